"""Auth that gives each user their own things, and custom routes."""

from contextlib import asynccontextmanager

from langgraph_sdk import Auth, get_client
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.responses import JSONResponse
from starlette.routing import Route

auth = Auth()


@auth.authenticate
async def authenticate(authorization):
    name = (authorization or "").removeprefix("Bearer secret-of-")
    if name == authorization or not name:
        raise Auth.exceptions.HTTPException(401, "Who are you?", {"WWW-Authenticate": "Bearer"})
    return {"identity": name, "team": "blue", "token": authorization}


@auth.on
async def own_things(ctx, value):
    if ctx.user.identity == "banned":
        return False
    if ctx.user.identity != "unstamped":
        value.setdefault("metadata", {})["owner"] = ctx.user.identity
    return {"owner": ctx.user.identity}


@auth.on.store
async def own_namespace(ctx, value):
    if ctx.user.identity == "unstamped":
        return {"owner": ctx.user.identity}
    assert ctx.user.identity != "banned"
    value["namespace"] = (ctx.user.identity, *value["namespace"])
    return None


async def count_threads(request):
    client = get_client(api_key=None, headers={"authorization": request.headers["authorization"]})
    count = await client.threads.count()
    return JSONResponse({"user": request.user.identity, "threads": count, "motto": request.state.motto})


@asynccontextmanager
async def lifespan(app):
    yield {"motto": "hello"}


app = Starlette(routes=[Route("/mine", count_threads)], lifespan=lifespan)
HOOKS = []


async def hook(request):
    if request.method == "POST":
        HOOKS.append(await request.json())
    return JSONResponse(HOOKS)


class Stamp(BaseHTTPMiddleware):
    async def dispatch(self, request, call_next):
        response = await call_next(request)
        response.headers["x-stamp"] = "passed"
        return response


@auth.on.assistants.update
async def admins_only(ctx, value):
    return True if ctx.user.identity == "admin" else await own_things(ctx, value)


hooked = Starlette(routes=[Route("/hook", hook, methods=["GET", "POST"])], middleware=[Middleware(Stamp)])
