"""How much the agent may do unasked."""

from enum import StrEnum


class Mode(StrEnum):
    ASK = "ask"
    HEADLESS = "headless"
    PLAN = "plan"
    CONFINED = "confined"
    AUTO = "auto"


# Those that a person can choose, with what each means.
MODES = {
    Mode.ASK: "Ask before each change or command",
    Mode.PLAN: "Change nothing, and end with a plan",
    Mode.CONFINED: "Edit the project, and run commands in a sandbox, unasked",
    Mode.AUTO: "Never ask",
}


class Access(StrEnum):
    """What a confined command can be granted, and otherwise stay confined."""

    NETWORK = "network"
    GIT = "git"  # the repository's own folder, apart from whatever tells git what to run
