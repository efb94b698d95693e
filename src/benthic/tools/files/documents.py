"""What `read_file` shows of files that are not plain text: images, PDFs and notebooks, a part at a time."""

import base64
import importlib
import io
import json
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import field
from typing import Any

from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.base.text import counted, well_formed
from benthic.tools.base import Image
from benthic.tools.files.text import MAX_OUTPUT_BYTES
from benthic.tools.images import MAX_SIDE, prepare_image, slices_of
from benthic.workspace.files import Deadline
from benthic.workspace.local_command import clean

MAX_IMAGES = 6  # in one result
MAX_CELL_OUTPUT_CHARACTERS = 1500
_SCAN_PIXELS = 1600  # along the longer side of a page
_NOTEBOOK_HINT = (
    "[edit_file takes a cell's text as it is shown here. In new_string, a line `--- Cell, code ---` or "
    "`--- Cell, markdown ---` starts a new cell.]"
)
_NOT_TEXT = dict.fromkeys(map(ord, "\r\x02\ufffe"))  # the last two mark a hyphen at the end of a line
_pdfium = threading.Lock()  # it is not safe between threads


@frozen
class Part:
    """One page, cell or slice."""

    text: str
    images: list[Image] = field(default_factory=list)


@frozen
class Request:
    name: str
    offset: int  # parts to skip
    limit: int
    accepts_images: bool
    deadline: Deadline


def read_image(data: bytes, request: Request) -> Part:
    """An image that would be too narrow to read once shrunk comes in slices."""
    (width, height), count, slice_at = slices_of(data, request.name)
    heading = f"Image {request.name} ({width}x{height})"
    if count == 1:
        shrunk = f", shrunk to {MAX_SIDE / max(width, height):.0%}" if max(width, height) > MAX_SIDE else ""
        return Part(f"{heading}{shrunk}.", [slice_at(0)])
    slices = _some("slice", count, lambda index: Part("", [slice_at(index)]), request)
    return Part(f"{heading}, in {count} slices from the top down.\n{slices.text}".strip(), slices.images)


def read_pdf(data: bytes, request: Request) -> Part:
    """A page with no text, as a scanner makes, is shown as an image."""
    pypdfium2: Any = importlib.import_module("pypdfium2")  # it has no types

    def page_at(index: int) -> Part:
        heading = f"--- Page {index + 1} of {len(document)} ---"
        with closing(document[index]) as page:
            if text := page.get_textpage().get_text_bounded().translate(_NOT_TEXT).strip():
                return Part(f"{heading}\n{text}")
            if not request.accepts_images:
                return Part(f"{heading}\n[It has no text, and this model can't view images.]")
            picture = io.BytesIO()
            page.render(scale=_SCAN_PIXELS / max(*page.get_size(), 1)).to_pil().save(picture, "PNG")
        return Part(
            f"{heading}\n[It has no text. Its image is attached.]", [prepare_image(picture.getvalue(), "It")]
        )

    try:
        with _pdfium, closing(pypdfium2.PdfDocument(data)) as document:
            return _some("page", len(document), page_at, request)
    except pypdfium2.PdfiumError as error:
        raise BenthicError(f"{request.name} is damaged, or needs a password. {error}") from None


def read_notebook(data: bytes, request: Request) -> Part | None:
    """None for a file that isn't a notebook of version 4, which is then best read as text."""

    def cell_at(index: int) -> Part:
        cell = cells[index]
        outputs = [part for output in cell.get("outputs", ()) for part in _output(output, request)]
        text = "\n".join(part.text.rstrip() for part in outputs)
        if (cut := len(text) - MAX_CELL_OUTPUT_CHARACTERS) > 0:
            half = MAX_CELL_OUTPUT_CHARACTERS // 2
            text = f"{text[:half]}\n[... {counted(cut, 'character')} left out ...]\n{text[-half:]}"
        lines = [f"--- Cell {index + 1} of {len(cells)}, {cell['cell_type']} ---", _joined(cell["source"])]
        lines += ["--- Output ---", text] if outputs else []
        return Part("\n".join(lines), [image for part in outputs for image in part.images])

    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        cells = json.loads(data)["cells"]
        shown = _some("cell", len(cells), cell_at, request)
        return Part(f"{_NOTEBOOK_HINT}\n{shown.text}", shown.images)
    return None


def _output(output: Mapping[str, Any], request: Request) -> Iterator[Part]:
    forms = output.get("data", {})
    picture = forms.get("image/png") or forms.get("image/jpeg")
    if picture and request.accepts_images:
        try:
            yield Part(
                "[An image, attached.]", [prepare_image(base64.b64decode(_joined(picture)), "An image")]
            )
        except (BenthicError, ValueError):
            yield Part("[A damaged image.]")
    elif picture:
        yield Part("[An image, which this model can't view.]")
    else:
        text = _joined(output.get("text") or forms.get("text/plain") or "")
        text = text or "\n".join(output.get("traceback", ())) or f"[{', '.join(forms)}]"
        yield Part(clean(well_formed(text).encode()))


def _joined(text: str | list[str]) -> str:
    return "".join(text)


def _some(noun: str, count: int, part_at: Callable[[int], Part], request: Request) -> Part:
    """As many of the parts asked for as one result may hold, and how to go on."""
    if request.offset >= count:
        return Part(f"[{request.name} has only {counted(count, noun)}; offset counts {noun}s to skip.]")
    texts, images, room = list[str](), list[Image](), MAX_OUTPUT_BYTES
    for index in range(request.offset, min(count, request.offset + request.limit)):
        request.deadline.check()
        part = part_at(index)
        data = well_formed(part.text).encode()
        if texts and (len(data) > room or len(images) + len(part.images) > MAX_IMAGES):
            break
        cut = f"\n[The rest of this {noun} is too long to show.]" if len(data) > room else ""
        extra = (
            f"\n[Only its first {MAX_IMAGES} images are attached.]" if len(part.images) > MAX_IMAGES else ""
        )
        texts.append(data[:room].decode(errors="ignore") + cut + extra)
        images += part.images[:MAX_IMAGES]
        room -= len(data) + 1
    if (end := request.offset + len(texts)) < count:
        texts.append(f"[{noun.title()}s {request.offset + 1}-{end} of {count}. Continue with offset={end}.]")
    return Part("\n".join(filter(None, texts)), images)
