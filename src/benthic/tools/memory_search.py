"""`search_memory`."""

from collections.abc import Callable, Sequence

from benthic.base.text import counted
from benthic.knowledge.memories import Memories
from benthic.policy.actions import Action, Harmless
from benthic.tools.base import Arguments, CallContext, Tool, ToolResult
from benthic.tools.display import summary

# From a query to passages of earlier conversations, best first.
ThreadSearch = Callable[[str], Sequence[str]]

_MEMORIES_SHOWN = 6


class SearchMemoryArguments(Arguments):
    query: str


class SearchMemory(Tool[SearchMemoryArguments]):
    name = "search_memory"
    arguments = SearchMemoryArguments

    def __init__(self, memories: Memories, search_threads: ThreadSearch | None) -> None:
        self._memories = memories
        self._search_threads = search_threads
        threads = " and this project's earlier conversations" if search_threads else ""
        self.description = f"Search your saved memories{threads} by keywords. Best matches come first."

    def subject(self, args: SearchMemoryArguments) -> str:
        return args.query

    def action(self, args: SearchMemoryArguments, context: CallContext) -> Action:
        return Harmless()

    def run(self, args: SearchMemoryArguments, context: CallContext) -> ToolResult:
        memories = [
            f"Memory {file}:\n{text}" for file, text in self._memories.search(args.query, _MEMORIES_SHOWN)
        ]
        threads = self._search_threads(args.query) if self._search_threads else []
        found = f"{counted(len(memories), 'memory', 'memories')}, {counted(len(threads), 'thread')}"
        return ToolResult("\n\n".join([*memories, *threads]) or "Nothing holds those words.", summary(found))
