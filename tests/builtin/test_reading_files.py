import base64
import io
import random
import re
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from plugins_builtin.coding import reading
from plugins_builtin.coding.seen import END


def sent_image(home):
    kind, data = re.search(r"data:image/(\w+);base64,([\w+/=]+)", home.sent()).groups()
    assert len(data) < 5_000_000
    return kind, Image.open(io.BytesIO(base64.b64decode(data)))


def test_read_says_which_lines_of_how_many(home, use):
    (home.work / "f").write_text("".join(f"{n}\n" for n in range(1, 3001)))
    assert use("read", path="f").endswith("2000\n\n[Lines 1-2000 of 3000. There is more. Go on with offset=2001]")
    assert use("read", path="f", offset=2999) == "2999\n3000\n\n[Lines 2999-3000 of 3000]"
    assert "it has 3000 lines" in use("read", path="f", offset=3001)
    (home.work / "empty").touch()
    assert use("read", path="empty") == "[The file is empty]"


@given(st.text("ab\n", max_size=60), st.integers(1, 4))
def test_pages_make_up_the_text_and_count_its_lines(text, limit):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reading, "MAX_READ", 7)
        patch.setattr(reading, "_BLOCK", 5)
        got, position = "", (1, 1)
        while position != END:
            assert position == (got.count("\n") + 1, len(got.rpartition("\n")[2]) + 1)
            page = reading._page(SimpleNamespace(sleep=bool), io.StringIO(text), position, limit, count=True)
            assert page.total == len(text.splitlines()) and len(page.text.splitlines()) <= limit
            got, position = got + page.text, page.onward
    assert got == text


def test_a_missing_file_names_its_neighbours(home, use):
    (home.work / "Shot 9.41\u202fAM.txt").touch()
    assert "Did you mean 'Shot 9.41\\u202fAM.txt'?" in use("read", path="shot 9.41 AM.txt")
    (home.work / "tests/unit").mkdir(parents=True)
    (home.work / "tests/unit/test_a.py").touch()
    assert "Did you mean 'tests/unit/test_a.py'?" in use("read", path="tests/test_a.py")


@pytest.mark.parametrize(("saved", "sent"), [("JPEG", "jpeg"), ("WEBP", "webp"), ("GIF", "gif"), ("BMP", "png")])
@pytest.mark.parametrize("name", ["a.png", "a"])
def test_an_images_type_comes_from_its_bytes(home, use, name, saved, sent):
    Image.new("RGB", (3, 2)).save(home.work / name, saved)
    assert f"({saved}, 3x2)" in use("read", path=name)
    assert sent_image(home)[0] == sent


@pytest.mark.parametrize("size", [(9000, 30), (1500, 1500)], ids=["wide", "heavy"])
def test_an_image_that_a_service_would_refuse_is_shrunk(home, use, size):
    Image.frombytes("RGB", size, random.Random(0).randbytes(size[0] * size[1] * 3)).save(home.work / "a.png")
    use("read", path="a.png")
    assert 1000 <= sent_image(home)[1].width <= 2000


@pytest.mark.parametrize(
    ("data", "told"),
    [
        (b"<html>Not found</html>", "<html>Not found</html>"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "cannot be shown"),
        (b"%PDF-1.7\n", "is a PDF"),
        (bytes(range(256)), "binary file of 256 bytes"),
        (b"const separator = '\0'; // one NUL does not make a binary file", "const separator"),
    ],
)
def test_what_is_no_image_is_not_sent_as_one(home, use, data, told):
    (home.work / "a.png").write_bytes(data)
    assert told in use("read", path="a.png")
    assert "base64" not in home.sent()
