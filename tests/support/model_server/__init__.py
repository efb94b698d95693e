"""A scripted model on loopback that speaks four wire formats and rejects what the real APIs reject."""

from .request import Rejection, Request
from .script import Call, Failure, Reply, StreamError
from .server import GATEWAYS, WIRES, ModelServer

__all__ = [
    "GATEWAYS",
    "WIRES",
    "Call",
    "Failure",
    "ModelServer",
    "Rejection",
    "Reply",
    "Request",
    "StreamError",
]
