"""Routes for the store. Items have no metadata, so auth handlers scope them by namespace."""

from collections.abc import Awaitable
from typing import Any, TypeVar

from starlette.responses import Response

from benthic.server import bodies
from benthic.server.api.routing import ApiCall, ApiRoutes
from benthic.web.errors import Forbidden, Invalid
from benthic.web.routing import Json, no_content

routes = ApiRoutes()
T = TypeVar("T")


async def _allowed(call: ApiCall, action: str, namespace: list[str] | None, **rest: Any) -> Json:
    """The request, as the handler left it."""
    given = tuple(namespace or ())
    value = {"namespace": given, **rest}
    scope = await call.caller.authorize("store", action, value)
    value["namespace"] = tuple(value["namespace"] or ())
    if scope.filter and value["namespace"] == given:
        raise Forbidden(
            "The app's auth handler answered with a metadata filter, which can't protect the store. "
            "It needs an @auth.on.store handler that checks or rewrites the namespace."
        )
    return value


async def _checked(operation: Awaitable[T]) -> T:
    """Answer 422 for a namespace, filter or number that the store refuses."""
    try:
        return await operation
    except (ValueError, TypeError, OverflowError) as error:
        raise Invalid(str(error)) from error


@routes.on("PUT", "/store/items")
async def put_item(call: ApiCall, body: bodies.ItemPut) -> Response:
    item = await _allowed(call, "put", body.namespace, key=body.key, value=body.value, index=body.index)
    ttl: Json = {"ttl": body.ttl} if body.ttl else {}
    await _checked(
        call.services.store.aput(item["namespace"], item["key"], item["value"], item["index"], **ttl)
    )
    return no_content()


@routes.on("GET", "/store/items")
async def get_item(call: ApiCall, body: bodies.ItemKey) -> Json | None:
    item = await _allowed(call, "get", body.namespace, key=body.key)
    found = await _checked(
        call.services.store.aget(item["namespace"], item["key"], refresh_ttl=body.refresh_ttl)
    )
    return found.dict() if found else None


@routes.on("DELETE", "/store/items")
async def delete_item(call: ApiCall, body: bodies.ItemKey) -> Response:
    item = await _allowed(call, "delete", body.namespace, key=body.key)
    await _checked(call.services.store.adelete(item["namespace"], item["key"]))
    return no_content()


@routes.on("POST", "/store/items/search")
async def search_items(call: ApiCall, body: bodies.ItemSearch) -> Json:
    options = body.model_dump(include={"filter", "query", "limit", "offset"})
    search = await _allowed(call, "search", body.namespace_prefix, **options)
    options = {name: search[name] for name in options}
    found = await _checked(
        call.services.store.asearch(search["namespace"], refresh_ttl=body.refresh_ttl, **options)
    )
    return {"items": [item.dict() for item in found]}


@routes.on("POST", "/store/namespaces")
async def list_namespaces(call: ApiCall, body: bodies.NamespaceSearch) -> Json:
    options: Json = body.model_dump(exclude={"prefix"}) | {
        "suffix": tuple(body.suffix) if body.suffix else None
    }
    search = await _allowed(call, "list_namespaces", body.prefix, **options)
    options = {name: search[name] for name in options}
    return {
        "namespaces": await _checked(
            call.services.store.alist_namespaces(prefix=search["namespace"], **options)
        )
    }
