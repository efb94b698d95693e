"""A request as tests see it, whichever format it came in."""

from dataclasses import dataclass, field
from email.message import Message

from .catalogue import Model

MAX_IMAGE_TOKENS = 1600


@dataclass
class Request:
    wire: str
    vendor: str  # As `ModelServer.env` names it.
    path: str
    headers: Message = field(repr=False)  # Looked up without regard to letter case.
    raw: bytes = field(repr=False)
    body: dict = field(default_factory=dict, repr=False)
    model: str = ""
    served: Model = field(default_factory=Model, repr=False)
    stream: bool = False
    tools: list[str] = field(default_factory=list)
    images: list[str] = field(default_factory=list)
    uncounted_bytes: int = field(default=0, repr=False)
    # (kind, text) in order; the kinds are system, user, assistant, call and result.
    transcript: list[tuple[str, str]] = field(default_factory=list)

    def add(self, kind, *texts):
        self.transcript.extend((kind, text) for text in texts)

    def add_image(self, media_type, encoded):
        """An image costs tokens by its area, up to a limit, and not by its bytes."""
        self.images.append(media_type)
        self.uncounted_bytes += max(len(encoded) - MAX_IMAGE_TOKENS * 4, 0)

    @property
    def system(self):
        return "\n".join(self._texts("system"))

    @property
    def user_texts(self):
        return self._texts("user")

    @property
    def results(self):
        return self._texts("result")

    @property
    def text(self):
        return "\n".join(text for _, text in self.transcript)

    @property
    def input_tokens(self):
        return (len(self.raw) - self.uncounted_bytes) // 4

    def _texts(self, wanted):
        return [text for kind, text in self.transcript if kind == wanted]


class Rejection(Exception):
    def __init__(self, message, status=400, code=None, *, body=None, reply=None):
        super().__init__(message)
        self.message = message
        self.status = status
        self.code = code
        self.body = body  # In place of the vendor's usual form.
        self.reply = reply  # For a fault that the API answers with a bad reply, not an error.
        self.request = None


def require(condition, message, status=400, code=None):
    if not condition:
        raise Rejection(message, status, code)
