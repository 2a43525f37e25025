import csv
import io
import tracemalloc

import pytest

from memorywall._base.errors import InputError
from memorywall.records.tables import table
from memorywall.records.tables.table import read_table, write_rows
from memorywall.records.tables.work import KERNEL_HEADINGS, kernel_in
from memorywall.workloads.kernel import Kernel

HEADER = "op,dtype,m,n,k\n"
CLEAN = HEADER + "gemm,bf16,4096,12288,768\naxpy,fp64,,1048576,\n"
KERNELS = [Kernel("gemm", "bf16", 4096, 12288, 768), Kernel("axpy", "fp64", n=1048576)]


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "shapes.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, KERNEL_HEADINGS)

    return read


SAVED_AS = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "windows-1252": ("Größen\n" + CLEAN).encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces and capitals": CLEAN.replace(",", " , ").upper(),
    "title and blank rows": "My shapes,,,,\n\n" + CLEAN.replace("\n", "\n,,,,\n"),
    "padding columns": CLEAN.replace("\n", ",,\n"),
    "repeated header": CLEAN.replace("axpy", HEADER + "axpy"),
    "thousands": CLEAN.replace("4096", '"4,096"').replace("12288", "12\u202f288"),
    "points and decimal commas": CLEAN.replace(",", ";")
    .replace("1048576", "1.048.576")
    .replace("768", "768,0"),
    "floats": CLEAN.replace("4096", "4096.0").replace("12288", "1.2288E+04"),
    "other names and order": "n,k,m,op,dtype\n12288,768,4096,gemm,torch.bfloat16\n1048576,1,1,axpy,double",
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(read, form):
    assert [kernel_in(row) for row in read(SAVED_AS[form]).rows] == KERNELS


def numbers_in(read, delimiter, cells, whole):
    rows = read(
        "".join(f'"{a}"{delimiter}"{b}"\n' for a, b in [("op", "n"), *(("1.5", it) for it in cells)])
    ).rows
    return [row.number("n", whole=whole) for row in rows]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    ("cells", "whole", "expected"),
    [
        (["1,006", "0,526"], False, [1.006, 0.526]),
        (["0.526", "1.006"], False, [0.526, 1.006]),
        (["1,006", "2.5"], False, [1006, 2.5]),
        (["1.006", "2,5"], False, [1006, 2.5]),
        (["1.006", ".5"], False, [1.006, 0.5]),
        (["4.096", "1.048.576"], True, [4096, 1048576]),
        (["4,096", "1,048,576"], True, [4096, 1048576]),
        (["4.000", "8.0"], True, [4, 8]),
        (["0.5", "0,25"], False, [0.5, 0.25]),
    ],
)
def test_a_columns_other_cells_settle_its_decimal_mark(read, delimiter, cells, whole, expected):
    assert numbers_in(read, delimiter, cells, whole) == expected


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    ("cells", "cause"),
    [(["1,006", "33"], "no other cell shows which"), (["1,006", "0.5", "0,5"], "both decimal points and")],
)
def test_a_number_that_nothing_settles_is_refused_with_the_cause(read, delimiter, cells, cause):
    with pytest.raises(InputError, match=f"'1,006' could be 1006 or a decimal, .*{cause}.* 1006 or 1.0060"):
        numbers_in(read, delimiter, cells, whole=False)


def test_other_columns_keep_their_headings_and_text(read):
    found = read('op,My Note\ngemm,"007, [b]é"\n')
    assert (found.headings, found.columns) == (["op", "My Note"], ["op", "my_note"])
    assert next(iter(found.rows)).cells == ["gemm", "007, [b]é"]
    with pytest.raises(InputError, match="the column dtype is missing"):
        found.require("op", "dtype")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "gemn,fp32,1,1,1", "row 4, column op: .*Did you mean gem"),
        ("title\n\n" + HEADER + "gemm,int8,1,1,1", "row 4, column dtype"),
        *(
            (HEADER + f"gemm,fp32,8,{n},8", "row 2, column n")
            for n in (0, -8, 1.5, "", "NaN", "1e999", "1e13")
        ),
        (HEADER + "gemm,fp32,4.096,8,8", "column m: '4.096' could be 4096 or a decimal"),
        (HEADER + "gemm,fp32,4,096,8,8", "row 2: 6 cells under 5 headings"),
        (HEADER + "axpy,fp32,8,8,1", "column m: axpy takes only n"),
        ("op,dtype,m,n\ngemm,fp32,8,8", "column k: .*add the column"),
        ("op,dtype,m,n,layout\ngemv,fp32,8,8,NT", "column layout: .*Use NN or TN"),
        ("op,dtype,n,N\n", "the column n stands twice"),
        (CLEAN.replace("gemm", '"gemm'), "unclosed quote"),
        ('op,dtype,n,note\naxpy,fp32,8,"two\nlines"\naxpy,fp32,0,"two\nlines"', "row 4, column n"),
        pytest.param(CLEAN + "x" * 200_000, "row 4: field larger", id="a huge cell"),
        pytest.param("op" + "," * 2**14, "limit of 16,384 columns", id="too wide"),
        ("gemm,fp32,8,8,8", "no header found"),
        ("", "no header found"),
        (b"PK\x03\x04\x14\0\0\0", "not text: it has zero bytes"),
    ],
)
def test_a_bad_table_names_the_file_and_the_place(read, content, message):
    with pytest.raises(InputError, match=f"shapes.csv.*{message}"):
        [kernel_in(row) for row in read(content).rows]


def test_a_missing_or_huge_file_is_refused(read, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="cannot read"):
        read_table(tmp_path / "absent.csv", KERNEL_HEADINGS)
    monkeypatch.setattr(table, "MAX_BYTES", 2**20)
    with pytest.raises(InputError, match="past the limit of 1 MiB"):
        read(CLEAN + "\n" * 2**20)


def test_too_many_rows_are_refused(read, monkeypatch):
    monkeypatch.setattr(table, "MAX_ROWS", 3)
    assert len(read(CLEAN).rows) == 2
    with pytest.raises(InputError, match="past the limit of 3 rows"):
        read(CLEAN + "gemm,fp32,8,8,8\n")


def test_a_pass_over_a_long_table_keeps_no_rows(read):
    content = (HEADER + "gemm,bf16,4096,12288,768\n" * 20_000).encode()
    found = read(content)
    tracemalloc.start()
    try:
        assert sum(1 for _ in found.rows) == 20_000
        assert tracemalloc.get_traced_memory()[1] < len(content) / 4
    finally:
        tracemalloc.stop()


def test_written_text_never_becomes_a_formula():
    stream = io.StringIO()
    write_rows(stream, [["=1+1", " @cell", "-a", "-1.5", -2, "-", 'a,"b"']])
    assert list(csv.reader([stream.getvalue()])) == [["'=1+1", "' @cell", "'-a", "-1.5", "-2", "-", 'a,"b"']]
