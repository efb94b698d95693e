"""Images from the clipboard and from --image. Each stands in the draft as a label, until it is sent."""

import io
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from benthic.base.errors import BenthicError
from benthic.session.command import Prompt
from benthic.tools.display import outcome_line

if TYPE_CHECKING:
    from benthic.session.mentions import Attached
    from benthic.tools.base import ToolResult

LABEL = re.compile(r"\[Image \d+: [^\]\n]{1,60}\]")
LEADING_LABELS = re.compile(rf"(?:{LABEL.pattern}\s*)+")


def command_start(text: str) -> int | None:
    """Where the ! or / is that could make the text a command. Labels may come before it."""
    labels = LEADING_LABELS.match(text)
    start = labels.end() if labels else 0
    return start if text.startswith(("!", "/"), start) else None


class HeldImages:
    """Its methods block."""

    def __init__(self) -> None:
        self._held: dict[str, ToolResult] = {}

    def add_files(self, paths: Sequence[Path]) -> list[str]:
        from benthic.session.mentions import read_images

        return [self._add(path.name, read) for path, read in zip(paths, read_images(paths), strict=True)]

    def add_clipboard(self) -> str:
        from PIL import Image, ImageGrab, UnidentifiedImageError

        from benthic.tools.base import ToolResult
        from benthic.tools.files.documents import Request, read_image
        from benthic.workspace.files import Deadline

        try:
            picture = ImageGrab.grabclipboard()
        except (NotImplementedError, ChildProcessError):
            raise BenthicError(
                "The clipboard can't be read here. On Linux that takes a desktop, and wl-paste or xclip. "
                "Save the image, and drop its file or name it with @."
            ) from None
        except UnidentifiedImageError:  # xclip gives text when it has nothing else
            picture = None
        if not isinstance(picture, Image.Image):
            raise BenthicError("The clipboard holds no image. For text, use your terminal's own paste key.")
        data = io.BytesIO()
        picture.save(data, "PNG")
        part = read_image(data.getvalue(), Request("from the clipboard", 0, 1000, True, Deadline(60)))
        return self._add(f"{picture.width}x{picture.height}", ToolResult(part.text, images=part.images))

    def attach(self, prompt: Prompt, accepts_images: bool) -> "Attached":
        """Add the images whose labels are in the prompt's text."""
        from benthic.session.mentions import MAX_FILES, NO_IMAGES, Attached

        context, images, notes = list(prompt.context), list(prompt.images), []
        for label in dict.fromkeys(LABEL.findall(prompt.text)):
            if label not in self._held:
                notes.append(f"{label} is not attached. It is from an earlier run, so add it again.")
            elif not accepts_images:
                notes.append(f"{label} is not attached. {NO_IMAGES}")
            elif len(images) >= MAX_FILES:
                notes.append(f"{label} is not attached. A message takes up to {MAX_FILES} images.")
            else:
                context.append(f"{label} is attached. {self._held[label].text}")
                images += self._held[label].images
                notes.append(f"{label} · {outcome_line(self._held[label].display, 'image')}")
        return Attached(replace(prompt, context=context, images=images), notes)

    def _add(self, name: str, read: "ToolResult") -> str:
        plain = re.sub(r"[^\w.-]+", " ", name)[-60:]
        label = f"[Image {len(self._held) + 1}: {plain}]"
        self._held[label] = read
        return label
