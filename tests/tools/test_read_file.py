import io
import random
import re
import tracemalloc

import PIL.Image
import pytest

from benthic.base.errors import BenthicError
from benthic.tools.files.read import take_page
from benthic.tools.files.text import encoding_of, text_chunks
from benthic.tools.images import MAX_BYTES, prepare_image
from support.file_conversation import FileConversation


@pytest.fixture
def chat(project):
    return FileConversation(project, accepts_images=True)


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_file_reads_the_same_however_it_was_saved_and_shows_its_tabs(project, chat, codec, ending):
    (project / "f").write_bytes(f"café{ending}\tx{ending}{ending}".encode(codec))
    assert chat.read("f").text == "1|café\n2|\tx\n3|"


def test_following_the_hints_shows_every_line_once(project, chat):
    lines = [f"{n} " + "é" * 100 for n in range(2000)]
    (project / "f").write_text("\n".join(lines))
    seen, offset = [], 0
    while True:
        text = chat.read("f", offset=offset).text
        assert len(text.encode()) < 51_000
        seen += re.findall(r"(?m)^\d+\|(.*)", text)
        if not (hint := re.search(r"of 2000\. Continue with offset=(\d+)", text)):
            break
        offset = int(hint[1])
    assert seen == lines


def test_an_empty_file_and_a_far_offset_are_explained(project, chat):
    (project / "empty").touch()
    (project / "f").write_text("a\nb")
    assert chat.read("empty").text == "[The file is empty.]"
    assert "only 2 lines" in chat.read("f", offset=2).text


def test_memory_stays_small_across_one_huge_line(project, chat):
    with open(project / "f", "wb") as stream:
        stream.write(b"x" * 10_000)
        stream.seek(200_000_000)
        stream.write(b"\nlast\n")
    tracemalloc.start()
    first, second = chat.read("f", limit=1).text, chat.read("f", offset=1).text
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert first.endswith(
        "199,995,000 more characters]\n[Lines 1-1 of a 200.0 MB file. Continue with offset=1.]"
    )
    assert second == "2|last"
    assert peak < 5_000_000


def test_a_page_does_not_depend_on_where_chunks_end():
    rng = random.Random(0)
    for _ in range(2000):
        text = "".join(rng.choices(["a", "é", "😀", "\n", "\r\n", "\r"], k=rng.randrange(25)))
        data = text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))
        step, offset, limit = rng.randint(1, 5), rng.randrange(8), rng.randint(1, 4)
        rest = (data[n : n + step] for n in range(4, len(data), step))
        chunks = text_chunks(encoding_of(data), data[:4], rest)
        page = take_page(chunks, offset, limit, max_bytes=999, max_line=99, count_all=True)
        lines = re.findall(r"[^\n]*\n|[^\n]+", text.replace("\r\n", "\n"))
        assert page.lines == lines[offset : offset + limit]
        assert (page.total, page.more) == (len(lines), offset + limit < len(lines))


def test_a_binary_file_is_named_not_dumped(project, chat):
    (project / "a.zip").write_bytes(b"PK\3\4\0\0secret")
    assert chat.read("a.zip").text.startswith("a.zip is a binary file (application/zip, 12 bytes).")


def picture(kind, size=(20, 10), mode="RGB", **options):
    buffer = io.BytesIO()
    PIL.Image.new(mode, size).save(buffer, kind, **options)
    return buffer.getvalue()


def opened(image):
    return PIL.Image.open(io.BytesIO(image.data))


def test_an_image_goes_by_its_content_and_only_to_a_model_that_takes_it(project, chat):
    (project / "a.png").write_bytes(picture("JPEG"))
    image = chat.read("a.png").images[0]
    assert (image.media_type, image.data) == ("image/jpeg", picture("JPEG"))
    result = FileConversation(project).read("a.png")
    assert not result.images
    assert "can't view images" in result.text


def test_a_web_page_saved_as_png_is_not_sent_as_an_image(project, chat):
    (project / "x.png").write_text("<html>404</html>")
    result = chat.read("x.png")
    assert not result.images
    assert result.text == "[x.png holds text, not an image.]\n1|<html>404</html>"


@pytest.mark.parametrize("data", [b"", b"<html>", picture("PNG", (500, 500))[:200], picture("JPEG")[:300]])
def test_a_damaged_image_is_refused(data):
    with pytest.raises(BenthicError, match="x is damaged"):
        prepare_image(data, "x")


def test_an_image_of_too_many_pixels_is_refused(recwarn):
    with pytest.raises(BenthicError, match="million pixels"):
        prepare_image(picture("PNG", (10_000, 10_000), "1"), "x")
    assert not recwarn.list


@pytest.mark.parametrize(
    ("kind", "mode", "size", "expected"),
    [
        ("PNG", "RGBA", (4000, 100), ("PNG", (2000, 50))),
        ("PNG", "I;16", (20, 10), ("PNG", (20, 10))),
        ("GIF", "P", (20, 10), ("PNG", (20, 10))),
        ("BMP", "RGB", (20, 10), ("PNG", (20, 10))),
        ("JPEG", "CMYK", (20, 10), ("JPEG", (20, 10))),
    ],
)
def test_an_image_is_converted_to_what_every_provider_takes(kind, mode, size, expected):
    result = opened(prepare_image(picture(kind, size, mode), "x"))
    assert (result.format, result.size) == expected


def test_a_heavy_image_is_made_light():
    buffer = io.BytesIO()
    PIL.Image.frombytes("RGB", (1400, 1400), random.Random(0).randbytes(3 * 1400**2)).save(buffer, "BMP")
    assert len(buffer.getvalue()) > 5_000_000
    assert len(prepare_image(buffer.getvalue(), "x").data) <= MAX_BYTES


def test_a_photo_is_turned_upright():
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    assert opened(prepare_image(picture("JPEG", exif=exif), "x")).size == (10, 20)
