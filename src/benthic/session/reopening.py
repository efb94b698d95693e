"""Reading the settings again takes a new session, and the old one's jobs end with it."""

from collections.abc import Awaitable, Callable

from benthic.base.errors import BenthicError
from benthic.base.text import counted
from benthic.session.command import FrontEnd


async def reopen(front: FrontEnd, how: Callable[[], Awaitable[None]] | None = None) -> None:
    old = front.session
    jobs = [job.command for job in old.shell.jobs() if job.status == "background"]
    question = f"Reading the settings again ends {counted(len(jobs), 'background job')}. Go ahead?"
    if jobs and not await front.confirm(question):
        raise BenthicError("The old settings stay in force until /reload.")
    await (how or front.reopen)()
    front.session.take_over(old, jobs)
