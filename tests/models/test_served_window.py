import pytest

from benthic.models.choice import ModelChoice
from benthic.models.listing import served_window
from support.json_service import JsonService

OTHER = {"name": "other:latest", "id": "other", "context_length": 1, "max_model_len": 1}


class Server(JsonService):
    def __init__(self, pages):
        self.pages = pages

    def handle(self, request):
        return (200, self.pages[request.path]) if request.path in self.pages else (404, {"error": "no"})


@pytest.mark.parametrize(
    ("pages", "window"),
    [
        ({"/api/ps": {"models": [OTHER, {"name": "coder:latest", "context_length": 4096}]}}, 4096),
        ({"/props": {"default_generation_settings": {"n_ctx": 8192}}}, 8192),
        ({"/v1/models": {"data": [OTHER, {"id": "coder", "max_model_len": 32768}]}}, 32768),
        ({"/api/ps": ["odd"], "/props": None, "/v1/models": {"data": [OTHER]}}, None),
    ],
    ids=["ollama", "llama.cpp", "vllm", "unknown"],
)
def test_a_local_server_is_asked_for_the_window_that_it_serves(pages, window):
    with Server(pages) as server:
        assert served_window(ModelChoice("lab", "coder", "chat", base_url=f"{server.url}/v1")) == window
