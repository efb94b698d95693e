"""In front of every route, custom ones too: keeps out foreign web pages and large bodies, and logs."""

import logging
import re
import time
from collections.abc import Sequence

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from benthic.server import limits
from benthic.server.manifest import Cors
from benthic.web.errors import Forbidden, HttpError
from benthic.web.logs import log
from benthic.web.routing import refusal, require_within
from benthic.web.serving import require_known_host

FROM_NAMED_ORIGIN = "benthic.from_named_origin"  # a key of the scope
_ROUTINE = re.compile("/ok|/metrics|/_host/.*")


class RequestGuard:
    def __init__(self, app: ASGIApp, hosts: Sequence[str], cors: Cors | None, prefix: str = "") -> None:
        self.app = app
        self._hosts = hosts
        self._prefix = prefix
        self._cors = cors or Cors()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        began, received, status = time.monotonic(), 0, None

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            require_within(received, limits.BODY_BYTES)
            return message

        async def send_noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            self._check(headers := Headers(scope=scope))
            scope[FROM_NAMED_ORIGIN] = headers.get("origin") in self._cors.allow_origins
            # The bare paths answer too, for health checks and for a proxy that drops the prefix.
            if self._prefix and f"{scope['path']}/".startswith(f"{self._prefix}/"):
                scope["path"] = scope["path"].removeprefix(self._prefix) or "/"
            await self.app(scope, receive_within_limit, send_noting_status)
        except HttpError as problem:
            if status is None:
                await refusal(problem)(scope, receive, send_noting_status)
        finally:
            log(
                "request",
                level=logging.DEBUG if _ROUTINE.fullmatch(scope["path"]) else logging.INFO,
                method=scope.get("method"),
                path=scope["path"],
                status=status,
                ms=round((time.monotonic() - began) * 1000),
            )

    def _check(self, headers: Headers) -> None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        require_known_host(host, self._hosts)
        if origin is not None:
            if origin.lower() not in (f"http://{host}", f"https://{host}") and not self._invites(origin):
                raise Forbidden(
                    f"Pages from {origin} may not call this server. "
                    "Name the origin with --allow-origin, or under http.cors in langgraph.json."
                )
        # A browser sends no Origin for an image, a script or a frame. Following a link is harmless.
        elif (
            headers.get("sec-fetch-site") in ("cross-site", "same-site")
            and headers.get("sec-fetch-dest") != "document"
        ):
            raise Forbidden("Other sites may not embed this server.")
        require_within(int(headers.get("content-length", 0)), limits.BODY_BYTES)

    def _invites(self, origin: str) -> bool:
        origins, pattern = self._cors.allow_origins, self._cors.allow_origin_regex
        return origin in origins or "*" in origins or bool(pattern and re.fullmatch(pattern, origin))
