import json
import os

from starlette.responses import PlainTextResponse

from managed_deepagents import HttpChannelRequest, channels


async def verify(event: HttpChannelRequest):
    await event.request.body()
    return event.request.headers["x-signature"] == "genuine" or "a text that is not True"


async def parse(event: HttpChannelRequest):
    body = await event.request.json()
    if "challenge" in body:
        return {"type": "ignore", "response": PlainTextResponse(body["challenge"])}
    return {"type": "message", "message": body | {"target": {"to": body["user_id"]}}, "raw_event": {"id": 7}}


async def post(message):
    with open(os.environ["OUTBOX"], "a") as outbox:
        outbox.write(json.dumps(message) + "\n")
    return {"id": "1"}


channel = channels.http(provider="sms", verify=verify, parse=parse, post=post)
