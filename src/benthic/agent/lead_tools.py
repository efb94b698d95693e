"""The tools that only the lead agent has: the task list, subagents and questions to the user."""

import difflib
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, Self

from langchain_core.messages import HumanMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.pregel import Pregel
from langgraph.types import interrupt
from pydantic import Field, model_validator
from pydantic_core import to_json

from benthic.agent.context.compaction import changed_by
from benthic.agent.events import Question
from benthic.agent.messages import last_exchange, marks_of
from benthic.agent.spec import PARENT_KEY, TurnStopped, given_control
from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.base.text import counted
from benthic.policy.actions import Action, Delegate, Harmless
from benthic.settings.async_subagents import AsyncSubAgent
from benthic.tools.async_subagents import async_subagent_tools
from benthic.tools.base import Arguments, CallContext, Note, Tool, ToolResult
from benthic.tools.display import TodoItem, summary

GENERAL_PURPOSE = "general-purpose"
_NAMES_TOLD = 10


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


@frozen
class Subagent:
    name: str
    description: str  # empty where the prompt has no room for it
    build: Callable[[], Runnable[Any, Any]]
    is_compiled: bool = False

    @cached_property
    def graph(self) -> Runnable[Any, Any]:
        return self.build()


def lead_tools(
    subagents: Sequence[Subagent], remote: Sequence[AsyncSubAgent], variables: Mapping[str, str]
) -> list[Tool[Any]]:
    return [WriteTodos(), Task(subagents), *async_subagent_tools(remote, variables)]


class TaskArguments(Arguments):
    description: str
    subagent_type: str = GENERAL_PURPOSE


class Task(Tool[TaskArguments]):
    name = "task"
    arguments = TaskArguments

    def __init__(self, subagents: Sequence[Subagent]) -> None:
        self._subagents = {subagent.name: subagent for subagent in subagents}
        described = [(name, subagent) for name, subagent in self._subagents.items() if subagent.description]
        types = "".join(f"\n- {name}: {subagent.description}" for name, subagent in described)
        self.description = (
            "Give a large, self-contained job to a subagent and get its report. It sees only `description`, "
            f"so include all it needs. Several calls in one reply run in parallel. Types:{types}"
        )

    def subject(self, args: TaskArguments) -> str:
        return args.description

    def action(self, args: TaskArguments, context: CallContext) -> Action:
        subagent = self._find(args.subagent_type)
        return Delegate(local=subagent.name, is_compiled=subagent.is_compiled)

    def run(self, args: TaskArguments, context: CallContext) -> ToolResult:
        graph = self._find(args.subagent_type).graph
        return _report(graph.invoke(*_brief(graph, args, context)))

    async def arun(self, args: TaskArguments, context: CallContext) -> ToolResult:
        graph = self._find(args.subagent_type).graph
        return _report(await graph.ainvoke(*_brief(graph, args, context)))

    def _find(self, name: str) -> Subagent:
        """Find a subagent by name. A plugin's own commands often leave the plugin's name off."""
        known = self._subagents
        names = [name] if name in known else [each for each in known if each.endswith(f":{name}")]
        if len(names) == 1:
            return known[names[0]]
        names = names or list(known)
        if len(names) > _NAMES_TOLD:
            names = [GENERAL_PURPOSE, *difflib.get_close_matches(name, names, _NAMES_TOLD, 0)]
        raise BenthicError(f"There is no subagent {name!r}. Use: {', '.join(dict.fromkeys(names))}.")


def _brief(graph: object, args: TaskArguments, context: CallContext) -> tuple[dict[str, Any], RunnableConfig]:
    # A graph adds this to the running one's config. Any other runnable would take it in place of that.
    config: RunnableConfig = (
        {"configurable": {PARENT_KEY: context.call_id}, "metadata": {"task_call_id": context.call_id}}
        if isinstance(graph, Pregel)
        else {}
    )
    return {"messages": [HumanMessage(args.description)]}, config


def _report(state: Any) -> ToolResult:
    reply, _ = last_exchange(state["messages"])
    calls = sum(message.type == "tool" for message in state["messages"])
    text = reply.text.strip() if reply else ""
    if (structured := state.get("structured_response")) is not None:
        text = to_json(structured, fallback=str).decode()
    changed = {
        Note.CHANGED_BY_SUBAGENT.key(path): ""
        for message in state["messages"]
        for path in changed_by(message)
    }
    halt = next(filter(None, (marks_of(message).get("halt") for message in state["messages"])), None)
    text = text or "The subagent finished without a report."
    return ToolResult(text, summary(counted(calls, "tool call")), notes=changed, halt=halt)


class _Choice(Arguments):
    value: str

    @model_validator(mode="before")
    @classmethod
    def _accept_bare_text(cls, given: Any) -> Any:
        return {"value": given} if isinstance(given, str) else given


class _Question(Arguments):
    question: str
    type: Literal["text", "multiple_choice", "multi_select"] = "text"
    choices: list[_Choice] = Field(default_factory=list)
    required: bool = True

    @model_validator(mode="after")
    def _has_choices(self) -> Self:
        if self.type != "text" and not self.choices:
            raise ValueError(f"a {self.type} question needs choices")
        return self


class AskUserArguments(Arguments):
    questions: list[_Question] = Field(min_length=1, max_length=10)


class AskUser(Tool[AskUserArguments]):
    name = "ask_user"
    description = "Ask the user when a wrong guess would be costly and the answer isn't in the files."
    arguments = AskUserArguments

    def subject(self, args: AskUserArguments) -> str:
        return args.questions[0].question

    def action(self, args: AskUserArguments, context: CallContext) -> Action:
        return Harmless()

    def run(self, args: AskUserArguments, context: CallContext) -> ToolResult:
        questions = [question.model_dump() for question in args.questions]
        resumed = interrupt({"type": "ask_user", "questions": questions, "tool_call_id": context.call_id})
        answers = resumed.get("answers") if isinstance(resumed, dict) else None
        if not isinstance(answers, list):
            raise BenthicError('No answer came: the program must resume with {"answers": [...]}.')
        return _answered(args, list(map(_as_text, answers)))

    async def arun(self, args: AskUserArguments, context: CallContext) -> ToolResult:
        control = given_control()
        if not (control and control.responder):
            return self.run(args, context)
        answers = []
        async with control.one_question:
            for each in args.questions:
                choices = [choice.value for choice in each.choices]
                question = Question(each.question, choices, each.type == "multi_select", each.required)
                answers.append(await control.responder.answer(question))
                if control.stopped.is_set():
                    raise TurnStopped
        return _answered(args, answers)


def _as_text(answer: object) -> str:
    if isinstance(answer, list):
        return ", ".join(map(str, answer))
    return "" if answer is None else str(answer)


def _answered(args: AskUserArguments, given: Sequence[str]) -> ToolResult:
    answers = [(given[i] if i < len(given) else "") or "(no answer)" for i in range(len(args.questions))]
    pairs = (f"Q: {q.question}\nA: {answer}" for q, answer in zip(args.questions, answers, strict=True))
    return ToolResult("\n\n".join(pairs), summary("; ".join(answers)))
