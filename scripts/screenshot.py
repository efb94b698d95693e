"""Writes docs/use/screenshot.png: the real `dcode` in a pty, driven by a scripted model on loopback.

Needs the dev dependencies and the DejaVu Sans Mono font.
"""

import argparse
import os
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from support.model_server import Call, ModelServer, Reply  # noqa: E402
from support.terminal import Terminals  # noqa: E402

NAMES = ("background", "default", "red", "green", "brown", "blue", "magenta", "cyan")
THEMES = {
    "dark": ("14181f", "d8dee9", "f2777a", "8fd19e", "ebcb8b", "7fb4f5", "c99be8", "5fc9d3"),
    "light": ("ffffff", "24292f", "cf222e", "1a7f37", "9a6700", "0969da", "8250df", "1b7c83"),
}
FONT_SIZE, CELL_WIDTH, CELL_HEIGHT, MARGIN = 25, 15, 31, 30
TESTS = "python3 -m unittest"
SCRIPT = [
    Reply(
        calls=[Call("grep", pattern="tidal_range"), Call("read_file", file_path="tides.py")],
        reasoning="The test compares the range with a known day, so read the function first.",
    ),
    Reply(
        "`tidal_range` subtracts the **first** reading, not the lowest one. That only works when "
        "the day happens to start at low water.",
        calls=[Call("edit_file", file_path="tides.py", old_string="heights[0]", new_string="min(heights)")],
    ),
    Reply("Now the tests, to confirm it.", calls=[Call("execute", command=TESTS)]),
]
SOURCE = '''def tidal_range(heights: list[float]) -> float:
    """Metres between high and low water."""
    if not heights:
        raise ValueError("no readings")
    return round(max(heights) - heights[0], 2)
'''


def draw(emulator, rows, theme):
    colors = dict(zip(NAMES, THEMES[theme], strict=True))
    fonts = {
        (bold, italic): ImageFont.truetype(
            f"DejaVuSansMono{'-' * (bold or italic)}{'Bold' * bold}{'Oblique' * italic}.ttf", FONT_SIZE
        )
        for bold in (False, True)
        for italic in (False, True)
    }
    size = (emulator.columns * CELL_WIDTH + 2 * MARGIN, len(rows) * CELL_HEIGHT + 2 * MARGIN)
    image = Image.new("RGB", size, f"#{colors['background']}")
    canvas = ImageDraw.Draw(image)
    for y, row in enumerate(rows):
        for x, cell in sorted(row.items()):
            left, top = MARGIN + x * CELL_WIDTH, MARGIN + y * CELL_HEIGHT
            back = bytes.fromhex(
                colors["background"] if cell.bg == "default" else colors.get(cell.bg, cell.bg)
            )
            ink = bytes.fromhex(colors.get(cell.fg, cell.fg))
            if cell.blink:  # how the emulator stores faint text
                ink = [round(0.6 * a + 0.4 * b) for a, b in zip(ink, back, strict=True)]
            canvas.rectangle((left, top, left + CELL_WIDTH, top + CELL_HEIGHT), tuple(back))
            canvas.text((left, top + 1), cell.data, tuple(ink), fonts[cell.bold, cell.italics])
    return image


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--theme", choices=THEMES, default="dark")
    parser.add_argument("--columns", type=int, default=92)
    parser.add_argument("--out", type=Path, default=ROOT / "docs" / "use" / "screenshot.png")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ModelServer() as server:
        home = Path(scratch).resolve()
        project = shutil.copytree(ROOT / "src/benthic/cli/tour/project", home / "tides")
        (project / "tides.py").write_text(SOURCE)
        path = os.environ["PATH"]
        os.environ.clear()
        os.environ.update(HOME=str(home), PATH=path, COLORTERM="truecolor")
        server.script(*SCRIPT)
        with closing(Terminals(server, project)) as start:
            tty = start(columns=args.columns, rows=50, background=THEMES[args.theme][0])
            tty.submit("tidal_range is wrong on some days. Find out why and fix it")
            tty.answer("y")
            tty.wait_for(TESTS)
            tty.wait_for_question()
            rows = tty.emulator.all_rows[1 : tty.text.count("\n") + 1]
            draw(tty.emulator, rows, args.theme).quantize(255).save(args.out, optimize=True)
            tty.quit()


if __name__ == "__main__":
    main()
