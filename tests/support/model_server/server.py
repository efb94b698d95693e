"""Takes each request to its vendor's rules, and answers from the script.

A vendor is a module or an object. It gives WIRE, PATH, env, check_key, models, error_body, unknown_model,
too_long, read (checks a request and fills in its view), whole (the unstreamed body), stream (the events, and
apart from them those that end the reply) and stream_error (the events that end it badly).
"""

import json
import re
import threading
from collections import deque

from . import anthropic, azure, gemini, listings, responses, xai
from .catalogue import Model
from .connection import Listener
from .gateways import XAI, DeepSeek, Fireworks, Groq, Mistral, Together
from .local import Local
from .openrouter import OpenRouter
from .request import Rejection, Request, require
from .script import Failure, expand
from .tokens import Signer

WIRES = ("responses", "chat", "anthropic", "gemini")
GATEWAYS = {
    gateway.name: gateway
    for gateway in (OpenRouter(), DeepSeek(), Groq(), XAI(), Mistral(), Together(), Fireworks())
}


class ModelServer:
    def __init__(self, context_window=None):
        self.context_window = context_window
        self.key = "test-model-key"
        self.require_key = True
        self.respond = None
        self.requests = []
        self.rejections = []
        self.local = Local()
        self._vendors = {"responses": responses, "chat": self.local, "anthropic": anthropic, "gemini": gemini}
        self._vendors |= {"azure": azure, "xai responses": xai, **GATEWAYS}
        self._added = {}
        self._retired = set()
        self._script = deque()
        self._script_errors = []
        self._signers = {vendor: Signer() for vendor in self._vendors}
        self._lock = threading.Lock()

    def __enter__(self):
        self._http = Listener(self._post, self._get)
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.stop()
        if self._script_errors:
            raise self._script_errors[0]

    def env(self, vendor):
        """For one of WIRES, one of GATEWAYS, or "azure"."""
        return self._vendors[vendor].env(self.url, self.key)

    def script(self, *steps):
        self._script.extend(steps)

    def serve(self, name, **facts):
        """Every vendor takes this name too. The facts are those of `Model`."""
        self._added[name] = Model(**facts)
        self._retired.discard(name)

    def sign_with(self, vendor, secret):
        """To accept the reasoning that an earlier server signed with this secret."""
        self._signers[vendor] = Signer(secret)

    def retire(self, *names):
        self._retired.update(names)

    def _served(self, vendor, name):
        model = self._added.get(name)
        if not model:
            model = Model() if vendor is self.local and vendor.owns(name) else vendor.models().get(name)
        if not model or name in self._retired:
            raise vendor.unknown_model(name)
        return model

    def _post(self, connection, raw):
        path = connection.path
        # An unknown path gets its 404 in OpenAI's form.
        name = next((name for name, vendor in self._vendors.items() if re.match(vendor.PATH, path)), "chat")
        self._answer(connection, self._vendors[name], name.split()[0], path, raw)

    def _get(self, connection):
        if connection.path == "/api/ps" and self.local.ollama_window:
            connection.send_body(200, listings.loaded_in_ollama(self.requests, self.local.ollama_window), {})
            return
        asked, model = listings.parse(connection.path, connection.headers)
        vendor = self._vendors.get(asked, self.local)
        try:
            require(asked in self._vendors, f"Invalid URL (GET {connection.path})", 404)
            if self.require_key:
                request = Request(vendor.WIRE, asked, connection.path, connection.headers, b"")
                vendor.check_key(request, self.key)
            connection.send_body(200, self._listing(asked, vendor, model), {})
        except Rejection as rejection:  # Not recorded: clients probe for pages that most servers lack.
            _send_failure(connection, vendor, _failure(rejection))

    def _listing(self, asked, vendor, name):
        everything = vendor.models() | self._added
        models = {each: model for each, model in everything.items() if each not in self._retired}
        if not name:
            return listings.page(asked, models)
        if name not in models:
            raise (self.local if vendor is responses else vendor).unknown_model(name)
        return listings.entry(asked, name, models[name])

    def _answer(self, connection, vendor, name, path, raw):
        request, signer = Request(vendor.WIRE, name, path, connection.headers, raw), self._signers[name]
        try:
            self._check(request, vendor, signer)
            reply = self._next_reply(request)
        except Rejection as rejection:
            rejection.request = request
            self.rejections.append(rejection)
            reply = rejection.reply or _failure(rejection)
        if isinstance(reply, Failure):
            _send_failure(connection, vendor, reply)
        elif request.stream:
            events, ending = vendor.stream(request, reply, signer)
            ending = vendor.stream_error(reply.error, events) if reply.error else ending
            connection.send_events(reply, events, ending)
        elif error := reply.error:
            _send_failure(connection, vendor, Failure(error.status, error.message, code=error.code))
        else:
            connection.send_whole(reply, vendor.whole(request, reply, signer))

    def _check(self, request, vendor, signer):
        route = re.fullmatch(vendor.PATH, request.path.partition("?")[0])
        require(route, f"Invalid URL (POST {request.path})", 404)
        if self.require_key:
            vendor.check_key(request, self.key)
        try:
            request.body = json.loads(request.raw)
            asked = route.groupdict() or request.body  # Gemini has both of these in the path.
            request.model, request.stream = asked["model"], bool(asked.get("stream"))
            request.served = self._served(vendor, request.model)
            vendor.read(request, signer)
            request.text.encode()  # JSON can spell half a surrogate pair, which the APIs refuse.
        except KeyError as error:
            raise Rejection(f"Missing or unknown field: {error}.") from error
        except (ValueError, TypeError, AttributeError) as error:
            raise Rejection(f"The request body is not valid: {error}") from error
        if self.context_window and request.input_tokens > self.context_window:
            raise vendor.too_long(request.input_tokens, self.context_window)

    def _next_reply(self, request):
        with self._lock:
            step = self._script.popleft() if self._script else self.respond
            require(step is not None, f"The script ran out after {len(self.requests)} requests.")
            self.requests.append(request)
        try:
            return expand(step, request)
        except Exception as error:  # A failed assertion in a step must fail its test, not just this thread.
            self._script_errors.append(error)
            raise Rejection(f"The script raised {error!r}") from error


def _failure(rejection):
    return Failure(rejection.status, rejection.message, code=rejection.code, body=rejection.body)


def _send_failure(connection, vendor, failure):
    usual = vendor.error_body(failure.status, failure.message, failure.code)
    connection.send_body(failure.status, usual if failure.body is None else failure.body, failure.headers)
