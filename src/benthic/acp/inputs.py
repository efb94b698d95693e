"""What an editor hands us: the parts of a message, and MCP servers."""

import base64
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from acp import schema

from benthic.base.errors import BenthicError
from benthic.mcp.config import McpServer
from benthic.session.command import MAX_MESSAGE_CHARS, Prompt
from benthic.session.mentions import MAX_CHARS, MAX_FILES, Attached, attach_mentions, why_withheld
from benthic.tools.base import Image
from benthic.tools.images import prepare_image

if TYPE_CHECKING:
    from benthic.session.session import Session

Block = (
    schema.TextContentBlock
    | schema.ImageContentBlock
    | schema.AudioContentBlock
    | schema.ResourceContentBlock
    | schema.EmbeddedResourceContentBlock
)
EditorServer = schema.McpServerStdio | schema.HttpMcpServer | schema.SseMcpServer | schema.AcpMcpServer
_EDITOR = Path("the editor")  # stands where other servers name their file


def to_mcp_servers(servers: Sequence[EditorServer], cwd: str) -> tuple[McpServer, ...]:
    return tuple(_mcp_server(server, cwd) for server in servers)


def _mcp_server(server: EditorServer, cwd: str) -> McpServer:
    if isinstance(server, schema.McpServerStdio):
        env = {variable.name: variable.value for variable in server.env}
        return McpServer(server.name, _EDITOR, command=(server.command, *server.args), cwd=cwd, env=env)
    if isinstance(server, schema.AcpMcpServer):
        return McpServer(server.name, _EDITOR, problem="Only stdio, http and sse servers can be used.")
    headers = {header.name: header.value for header in server.headers}
    return McpServer(server.name, _EDITOR, server.type, url=server.url, headers=headers)


def typed_text(blocks: Sequence[Block], cwd: str) -> str:
    """The message as the user saw it, with a name in place of each attachment."""
    text = ""
    for block in blocks:
        if isinstance(block, schema.TextContentBlock):
            text += block.text
        elif isinstance(block, schema.ResourceContentBlock):
            text += (" " if text[-1:].strip() else "") + _mention(block.uri, cwd)
        elif isinstance(block, schema.EmbeddedResourceContentBlock):
            text += (" " if text[-1:].strip() else "") + f"`{_name(block.resource.uri, cwd)}`"
    if len(text) > MAX_MESSAGE_CHARS:
        raise BenthicError(f"That is over {MAX_MESSAGE_CHARS:,} characters. Save it and name the file.")
    return text.rstrip()


def attach(text: str, blocks: Sequence[Block], session: "Session") -> Attached:
    """Linked files are read as the terminal's @ mentions are. Embedded ones come from the editor."""
    files, rules = session.files, session.gate.permissions
    mentioned = attach_mentions(text, files, session.accepts_images, rules)
    context, images, notes = list(mentioned.prompt.context), list(mentioned.prompt.images), mentioned.notes
    for block in blocks:
        if isinstance(block, schema.TextContentBlock | schema.ResourceContentBlock):
            continue
        part = block.resource if isinstance(block, schema.EmbeddedResourceContentBlock) else block
        uri = getattr(part, "uri", None)
        name = _name(uri, session.files.cwd) if uri else f"The {block.type}"
        try:
            if len(context) + len(images) >= MAX_FILES:
                raise BenthicError(f"A message takes up to {MAX_FILES} files.")
            path = uri and _path(uri)  # some editors attach the open file unasked
            if path and (reason := why_withheld(files.resolve(path), path, rules)):
                raise BenthicError(reason)
            if not isinstance(part, schema.TextResourceContents):
                images.append(_image(part, session))
            elif len(part.text) + sum(map(len, context)) > MAX_CHARS:
                raise BenthicError(f"A message takes up to {MAX_CHARS:,} characters of files.")
            else:
                context.append(f'<file path="{name}">\n{part.text}\n</file>')
        except BenthicError as error:
            notes.append(f"{name} is not attached. {error}")
    return Attached(Prompt(text, context, images), notes)


def _image(
    part: schema.ImageContentBlock | schema.AudioContentBlock | schema.BlobResourceContents,
    session: "Session",
) -> Image:
    if not session.accepts_images:
        raise BenthicError("This model takes only text.")
    try:
        data = base64.b64decode(part.blob if isinstance(part, schema.BlobResourceContents) else part.data)
    except ValueError:
        data = b""
    return prepare_image(data, "It")


def _path(uri: str) -> str | None:
    return unquote(urlsplit(uri).path) if uri.startswith("file:///") else None


def _name(uri: str, cwd: str) -> str:
    """A selection's lines follow the path, after a #."""
    path, lines = _path(uri), "".join(uri.partition("#")[1:])
    return uri if path is None else path.removeprefix(cwd + "/") + lines


def _mention(uri: str, cwd: str) -> str:
    if (path := _path(uri)) is None:
        return uri
    quoted = re.sub(r'["\\]', r"\\\g<0>", path.removeprefix(cwd + "/"))
    return f'@"{quoted}"' + "".join(uri.partition("#")[1:])
