"""A real Session in this process, for tests that would be too slow through the command."""

import os

from benthic.agent import events
from benthic.policy.modes import Mode
from benthic.session.command import Prompt
from benthic.session.launch import LaunchOptions, plan_launch
from benthic.session.session import Session

MODELS = {
    "responses": "gpt-5.2",
    "chat": "local-coder",
    "anthropic": "claude-sonnet-5-5",
    "gemini": "gemini-3.1-pro-preview",
}


class Person:
    """Answers approvals from a list, and approves once that is empty."""

    def __init__(self, *decisions):
        self.decisions = list(decisions)
        self.asked = []

    async def approve(self, request):
        self.asked.append(request)
        return self.decisions.pop(0) if self.decisions else events.Decision(approved=True)


class LiveSession:
    def __init__(self, runner, server, cwd, wire="chat", mode=Mode.AUTO, person=None, model=None, **options):
        env = dict(os.environ)
        for each in (*MODELS, wire):  # A gateway's name may stand for the wire.
            env |= server.env(each)
        self.events = []
        self.wait = runner.run
        self.on_event = lambda event: None
        launch = plan_launch(LaunchOptions(cwd, env, mode, model or MODELS[wire], **options), self._notify)
        self.session = Session(launch, self._emit, person)

    def say(self, text, status="done"):
        ended = self.wait(self.session.run(text if isinstance(text, Prompt) else Prompt(text)))
        assert ended.status == status, ended
        return ended

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def notices(self):
        return "\n".join(notice.text for notice in self.of(events.Notice))

    def _notify(self, text):
        self.events.append(events.Notice(text))

    def _emit(self, event):
        self.events.append(event)
        self.on_event(event)
