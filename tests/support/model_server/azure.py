"""Responses as Azure serves it. A model's name there is a deployment's."""

from . import responses
from .request import Rejection, require
from .responses import WIRE, error_body, models, stream, stream_error, too_long, whole

__all__ = ["WIRE", "error_body", "models", "stream", "stream_error", "too_long", "whole"]

PATH = r"/openai(?:/v1)?/responses"


def env(url, key):
    return {"AZURE_OPENAI_API_KEY": key, "AZURE_OPENAI_ENDPOINT": url}


def check_key(request, key):
    require(
        request.headers.get("api-key") == key or request.headers.get("authorization") == f"Bearer {key}",
        "Access denied due to invalid subscription key or wrong API endpoint.",
        401,
        "401",
    )


def unknown_model(name):
    return Rejection("The API deployment for this resource does not exist.", 404, "DeploymentNotFound")


def read(request, signer):
    require("/v1/" in request.path or "api-version=" in request.path, "Resource not found", 404, "404")
    responses.read(request, signer)
