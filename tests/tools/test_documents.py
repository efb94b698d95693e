"""`read_file` on PDFs, notebooks and tall images, and names that only look different."""

import base64
import io
import json

import PIL.Image
import pytest

from benthic.base.errors import BenthicError
from support.file_conversation import FileConversation, make_files


@pytest.fixture
def chat(project):
    return FileConversation(project, accepts_images=True)


def picture(size, kind="PNG"):
    buffer = io.BytesIO()
    PIL.Image.new("RGB", size, "teal").save(buffer, kind)
    return buffer.getvalue()


def pdf(*pages):
    font = "<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    kids = " ".join(f"{3 + 2 * index} 0 R" for index in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
    for text in pages:
        stream = f"BT /F 12 Tf 20 100 Td ({text}) Tj ET"
        place = f"/Parent 2 0 R/MediaBox[0 0 300 200]/Contents {len(objects) + 2} 0 R"
        objects += [
            f"<</Type/Page{place}/Resources{font}>>",
            f"<</Length {len(stream)}>>stream\n{stream}\nendstream",
        ]
    body = "".join(f"{number} 0 obj\n{each}\nendobj\n" for number, each in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>\n%%EOF".encode()


def test_a_pdf_comes_by_page(chat, project):
    make_files(project, {"spec.pdf": pdf("First", "Second", "Third")})
    assert chat.read("spec.pdf", offset=1, limit=1).text == (
        "--- Page 2 of 3 ---\nSecond\n[Pages 2-2 of 3. Continue with offset=2.]"
    )
    assert "has only 3 pages" in chat.read("spec.pdf", offset=500).text


def test_a_scan_comes_as_an_image_and_damage_is_named(chat, project):
    make_files(project, {"scan.pdf": picture((300, 400), "PDF"), "broken.pdf": b"%PDF-1.4\nnothing"})
    assert PIL.Image.open(io.BytesIO(chat.read("scan.pdf").images[0].data)).size == (1200, 1600)
    assert "can't view images" in FileConversation(project).read("scan.pdf").text
    with pytest.raises(BenthicError, match="is damaged"):
        chat.read("broken.pdf")


def test_a_notebook_comes_as_cells_with_short_outputs_and_its_plots(chat, project):
    plot = {"data": {"image/png": base64.b64encode(picture((40, 30))).decode(), "text/plain": ["<Figure>"]}}
    outputs = [{"text": ["row\n"] * 5000}, {"traceback": ["\x1b[31mKeyError\x1b[0m: 'a'"]}, plot]
    cells = [{"cell_type": "code", "source": ["x = 1\n", f"plot({n})"], "outputs": outputs} for n in range(8)]
    text = json.dumps({"nbformat": 4, "cells": cells}, indent=1)
    make_files(project, {"a.IPYNB": "\ufeff" + text.replace("\n", "\r\n"), "cut.ipynb": text[:40]})
    result = chat.read("a.IPYNB")
    assert "--- Cell 2 of 8, code ---\nx = 1\nplot(1)\n--- Output ---\nrow\n" in result.text
    assert "KeyError: 'a'\n[An image, attached.]" in result.text and len(result.text) < 11_000
    assert len(result.images) == 6 and result.text.endswith("Continue with offset=6.]")
    chat.edit("a.IPYNB", "plot(7)", "plot(70)")
    assert "plot(70)" in chat.read("a.IPYNB", offset=6).text
    assert chat.read("cut.ipynb").text.startswith("1|{")


def test_a_tall_image_keeps_its_width_and_a_shrunk_one_says_so(chat, project):
    make_files(project, {"page.png": picture((1280, 16_000)), "wide.png": picture((4000, 1000))})
    first, rest = chat.read("page.png"), chat.read("page.png", offset=6)
    sizes = [PIL.Image.open(io.BytesIO(image.data)).size for image in (*first.images, *rest.images)]
    assert sizes == [(1280, 1500)] * 11 and "Continue with offset=6" in first.text
    assert "shrunk to 50%" in chat.read("wide.png").text


@pytest.mark.parametrize(
    ("stored", "typed"),
    [("Shot at 9.41\u202fAM.txt", "Shot at 9.41 AM.txt"), ("Re\u0301sume\u0301/a.txt", "R\xe9sum\xe9/a.txt")],
)
def test_a_name_that_looks_the_same_finds_its_file_and_makes_no_twin(chat, project, stored, typed):
    make_files(project, {stored: "old"})
    assert chat.read(typed).text == "1|old"
    chat.write(typed, "new")
    assert [file.read_text() for file in project.rglob("*.txt")] == ["new"]


def notebook(*sources, **style):
    cells = [
        {"cell_type": "code", "id": f"c{n}", "outputs": [{"text": ["x = 1\n"]}], "source": source}
        for n, source in enumerate(sources)
    ]
    return json.dumps({"metadata": {"cells": "]"}, "cells": cells}, **style)


@pytest.mark.parametrize("style", [{"indent": 1, "ensure_ascii": False}, {"indent": "\t"}, {}])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_cell_is_edited_as_it_is_shown(chat, project, style, ending):
    before = notebook(["x = 1\n", 'print("é")'], "y = 2\nz", **style)
    after = notebook(["x = 3\n", "\n", 'print("é\\n")'], 'y = "2"\nz', **style)
    (project / "a.ipynb").write_bytes(before.replace("\n", ending).encode())
    chat.edit("a.ipynb", 'x = 1\nprint("é")', 'x = 3\n\nprint("é\\n")')
    chat.edit("a.ipynb", "y = 2", 'y = "2"')
    assert (project / "a.ipynb").read_bytes() == after.replace("\n", ending).encode()


def test_a_heading_in_an_edit_starts_a_cell(chat, project):
    make_files(project, {"a.ipynb": notebook(["a"], ["b"], indent=1)})
    chat.edit("a.ipynb", "a", "a\n--- Cell, markdown ---\n# Why\nSo.\n\n--- Cell 3 of 4, code ---\nc")
    text = (project / "a.ipynb").read_text()
    cells = json.loads(text)["cells"]
    assert [cell["source"] for cell in cells] == [["a"], ["# Why\n", "So."], ["c"], ["b"]]
    assert [cell.get("outputs") for cell in cells[1:3]] == [None, []] and cells[0]["outputs"]
    assert len({cell["id"] for cell in cells}) == 4 and text == json.dumps(json.loads(text), indent=1)


def test_a_notebook_edit_needs_one_place_and_may_quote_the_json(chat, project):
    make_files(project, {"a.ipynb": notebook(["f(f)"], ["g"], ["f"], indent=1)})
    with pytest.raises(BenthicError, match="in cell 1, 3"):
        chat.edit("a.ipynb", "f", "h")
    assert "3 replacements" in chat.edit("a.ipynb", "f", "h", replace_all=True).text
    assert "not valid JSON" in chat.edit("a.ipynb", '"id": "c1",', '"id": "c1"').text
