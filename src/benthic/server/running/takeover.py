"""Notices dead replicas, which DBOS does not, and has it start their runs elsewhere."""

import logging

from benthic.server import metrics
from benthic.server.backends.backend import Replicas
from benthic.server.running.engine import Engine, workflow_id
from benthic.server.storage import claims, threads
from benthic.server.storage.database import Database
from benthic.web.logs import log


async def take_over(database: Database, replicas: Replicas, engine: Engine) -> bool:
    """Whether anything was freed. Any number of replicas may do this at once."""
    # Read before the liveness, or a replica that joined in between would seem to be missing.
    owners = await database.run(claims.owners)
    if not (liveness := await replicas.liveness()):
        return False
    metrics.REPLICAS.set(len(liveness.alive))
    dead = liveness.dead | (owners - liveness.alive)
    for replica in dead:
        # From this commit on it can save nothing, should it only have been frozen.
        orphans = await database.run(claims.disown, replica)
        await database.run(threads.release_all, replica)
        recovered = await engine.recover(replica)
        for run in orphans:
            if workflow_id(run["run_id"], run["claims"]) not in recovered:  # it died before telling DBOS
                await database.run(claims.requeue, run["run_id"], run["claims"], None)
        await replicas.forget(replica)
        if orphans:
            metrics.TAKEN_OVER.inc(len(orphans))
            log("replica lost", level=logging.WARNING, replica=replica, runs=len(orphans))
    return bool(await database.run(claims.requeue_unwanted) or dead)
