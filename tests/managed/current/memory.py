from typing import TypedDict

from managed_deepagents import ManagedChannelContext, MemoryLayer, define_memory


class Context(TypedDict):
    plan: str


def allow(context: Context | ManagedChannelContext) -> bool:
    return isinstance(context, ManagedChannelContext) or context["plan"] == "paid"


memory = define_memory(agent=MemoryLayer(), user=MemoryLayer(allow=allow))
