"""Responses as xAI serves it, with that vendor's models and its form of errors."""

from . import responses
from .gateways import XAI
from .responses import WIRE, stream, stream_error, whole

__all__ = ["WIRE", "stream", "stream_error", "whole"]

PATH = r"/xai/v1/responses"

_chat = XAI()
check_key, error_body, models = _chat.check_key, _chat.error_body, _chat.models
too_long, unknown_model, read = _chat.too_long, _chat.unknown_model, responses.read
