"""/jobs."""

import asyncio

from benthic.base.errors import BenthicError
from benthic.base.text import duration, one_line
from benthic.session.command import Choice, Command, FrontEnd
from benthic.workspace.shell import Job


def stoppable(front: FrontEnd) -> list[Choice]:
    running = [job for job in front.session.shell.jobs() if job.status == "background"]
    return [Choice(f"stop {job.id}", detail=one_line(job.command)) for job in running]


async def jobs(front: FrontEnd, argument: str) -> None:
    session = front.session
    known = {str(job.id): job for job in await asyncio.to_thread(session.shell.jobs)}
    match argument.split():
        case [] if known:
            rows = [
                (key, _state(job), duration(job.seconds), one_line(job.command)) for key, job in known.items()
            ]
            front.table(rows, ("Job", "State", "Time", "Command"))
        case []:
            front.say("There are no background jobs.")
        case ["stop", number] if number in known:
            await asyncio.to_thread(session.shell.stop_job, int(number))
            session.note(f"The user stopped job {number}.")
            front.say(f"Stopped job {number}.")
        case _:
            raise BenthicError("Use /jobs to list the jobs, or /jobs stop N with a number from that list.")


def _state(job: Job) -> str:
    if job.status == "exited":
        return "ended" if job.exit_code is None else f"exit {job.exit_code}"
    return "running" if job.status == "background" else "stopped"


COMMANDS = [Command("jobs", "List or stop background jobs", jobs, "[stop N]", stoppable, during_turn=True)]
