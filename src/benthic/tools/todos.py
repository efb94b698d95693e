"""The agent's task list."""

from typing import Literal

from benthic.base.text import counted
from benthic.policy.actions import Action, Harmless
from benthic.tools.base import Arguments, CallContext, Tool, ToolResult
from benthic.tools.display import TodoItem


class Todo(Arguments):
    content: str
    status: Literal["pending", "in_progress", "completed"] = "pending"


class WriteTodosArguments(Arguments):
    todos: list[Todo]


class WriteTodos(Tool[WriteTodosArguments]):
    name = "write_todos"
    description = "Replace your task list, which the user sees. Keep one for work of three or more steps."
    arguments = WriteTodosArguments

    def subject(self, args: WriteTodosArguments) -> str:
        return counted(len(args.todos), "item")

    def action(self, args: WriteTodosArguments, context: CallContext) -> Action:
        return Harmless()

    def run(self, args: WriteTodosArguments, context: CallContext) -> ToolResult:
        todos = [TodoItem(content=todo.content, status=todo.status) for todo in args.todos]
        done = sum(todo["status"] == "completed" for todo in todos)
        return ToolResult(
            f"Saved: {done} of {len(todos)} done.", {"kind": "todos", "todos": todos}, todos=todos
        )
