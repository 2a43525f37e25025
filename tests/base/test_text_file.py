import pytest

from memorywall._base.errors import InputError
from memorywall._base.text_file import read_text

SURROUNDINGS = {
    "alone": "{}",
    "a short table": "device;price\nt4;0,5 {}\n",
    "JSON": '{{"name":"{}"}}',
    "coloured output": "\x1b[0m{}\n",
    "a declaration": "# coding: cp1252\n{}\n",
    "deep in ASCII": "axpy,12\n" * 3000 + "{},1\n" + "axpy,12\n" * 777,
}
WESTERN = ["", "x", "é", "2048×12", "µs", "€", "Größe", "aÉb", "±°²", "naïve – “so”", "1\xa0024"]


@pytest.mark.parametrize("surrounding", SURROUNDINGS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_text_comes_back_as_it_was_written(tmp_path, surrounding, encoding):
    for word in WESTERN + ["日本語", "Привет", "😀"] * (encoding != "cp1252"):
        text = SURROUNDINGS[surrounding].format(word)
        (tmp_path / "f").write_bytes(text.encode(encoding))
        assert read_text(tmp_path / "f", 2**20) == text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_one_accent_at_the_end_of_a_large_file(tmp_path, encoding):
    text = "axpy,12\n" * 1_500_000 + "é"  # past the size at which the library decodes lazily
    (tmp_path / "f").write_bytes(text.encode(encoding))
    found = read_text(tmp_path / "f", 2**25)
    assert (found[:4], found[-2:], len(found)) == ("axpy", "\né", len(text))


def test_every_line_ending_is_one_newline(tmp_path):
    (tmp_path / "f").write_bytes("\ufeffa\r\nb\rc\n".encode("utf-16-be"))
    assert read_text(tmp_path / "f", 100) == "a\nb\nc\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"PK\x03\x04\x14\0\0\0", "is not text"),
        (b"\x81\x8d\x8f", "is not text"),
        ("op,n".encode("utf-16")[:-1], "is not text"),
        (b"x" * 1025, "is past the limit of 1 KiB"),
    ],
    ids=["a workbook", "no encoding fits", "cut in mid-character", "too large"],
)
def test_refusals(tmp_path, content, message):
    (tmp_path / "f.csv").write_bytes(content)
    with pytest.raises(InputError, match=f"f.csv {message}"):
        read_text(tmp_path / "f.csv", 1024)
