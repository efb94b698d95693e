"""`channels.http`: a messaging service's webhook, with the author's own adapter."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

from managed_deepagents import _checks as check

if TYPE_CHECKING:
    from starlette.requests import Request


@dataclass(frozen=True)
class HttpChannelRequest:
    request: "Request"
    raw_body: bytes


@dataclass(frozen=True)
class HttpChannel:
    provider: str
    verify: Callable[[HttpChannelRequest], Any]
    parse: Callable[[HttpChannelRequest], Any]
    post: Callable[[Any], Any] | None
    on_error: Callable[[Exception, Any], Any] | None


@dataclass(frozen=True)
class ChannelInfo:
    name: str
    provider: str
    event: dict[str, Any]
    raw_event: Any


@dataclass(frozen=True)
class RuntimeChannel(ChannelInfo):
    post: Callable[[Any], Awaitable[Any]] | None


@dataclass(frozen=True)
class ManagedChannelContext:
    """What a memory layer's `allow` is given in a channel's run, which has no context."""

    channel: dict[str, Any]


def http(
    *,
    provider: str,
    verify: Callable[[HttpChannelRequest], Any],
    parse: Callable[[HttpChannelRequest], Any],
    post: Callable[[Any], Any] | None = None,
    on_error: Callable[[Exception, Any], Any] | None = None,
) -> HttpChannel:
    """Serve /channels/NAME/events. Export the result as `channel` from channels/NAME.py."""
    optional = check.given(post=post, on_error=on_error)
    for field, value in {"verify": verify, "parse": parse, **optional}.items():
        if not callable(value):
            raise TypeError(f"{field} must be a function.")
    return HttpChannel(check.text("provider", provider), verify, parse, post, on_error)


def slack(**options: Any) -> NoReturn:
    raise ValueError(
        "channels.slack() goes through LangSmith's Slack app, which can't reach this server. "
        "Make a Slack app of your own and serve its events with channels.http(...), or remove this file."
    )
