"""Plain Chat Completions: OpenAI's own for OpenAI's names, and a local server for all others."""

import re

from . import openai_common as common
from .catalogue import openai_models, version
from .dialect import Dialect, check_role_order, forbid_extra
from .request import require

OPENAI_NAME = r"gpt-(?!oss)|o\d|chatgpt-|codex-"


class Local(Dialect):
    PATH = r"/v1/chat/completions"

    env = staticmethod(common.env)
    models = staticmethod(openai_models)

    def __init__(self):
        self.refuses_stream_options = None  # 400 or 422
        self.strict_roles = False
        self.ollama_window = None  # What /api/ps gives.

    def owns(self, name):
        return not re.match(OPENAI_NAME, name)

    def check(self, request, signer):
        if self.refuses_stream_options and "stream_options" in request.body:
            require(self.refuses_stream_options == 422, 'unknown field "stream_options"')
            forbid_extra("stream_options")
        if self.strict_roles:
            check_role_order(request.body["messages"])
        if not self.owns(request.model):
            _check_openai_reasoning(request)

    def reasons(self, request):
        """OpenAI itself shows no reasoning in this format."""
        return self.owns(request.model)


def _check_openai_reasoning(request):
    effort = request.body.get("reasoning_effort")
    common.check_effort(request, effort, "reasoning_effort")
    require(
        not request.body.get("tools") or effort == "none" or version(request.model) < (5, 6),
        f"Function tools with reasoning_effort are not supported for {request.model} in "
        "/v1/chat/completions. To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
    )
