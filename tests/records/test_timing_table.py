import pytest

from memorywall._base.errors import InputError
from memorywall.records.tables import timings as timing_table
from memorywall.records.tables.timings import open_timings, read_timings


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        return read_timings(open_timings(tmp_path / "t.csv"))

    return read


@pytest.mark.parametrize(
    "text",
    [
        "op,dtype,m,n,k,seconds\ngemm,fp16,4096,64,8,0.0021\n",
        "\ufeffMy runs;;\n\nOP;DType;M;N;K; Seconds ;;\n;;;\nGEMM;float16;4096.0;64;8;2,1E-03;;\n",
        "op,dtype,m,n,k,Time (ms),predicted_seconds\ngemm,FP16,4096,64,8,2.1,7\n",
        "op\tdtype\tm\tn\tk\tduration [µs]\ngemm\thalf\t4096\t64\t8\t2100\n",
        "op,dtype,m,n,k,time\ngemm,fp16,4096,64,8,2.1 ms\n",
        "op,dtype,m,n,k,ms,seconds\ngemm,fp16,4096,64,8,9,2100us\n",
    ],
)
def test_a_table_reads_alike_however_it_was_saved(read, text):
    (row,) = read(text).drop(columns="place").itertuples(index=False, name=None)
    assert row == ("gemm", "fp16", 4096, 64, 8, "NN", 1, 1, 0, 0, 0.0021)


@pytest.mark.parametrize(
    ("heading", "cell", "message"),
    [
        ("time", "2.1", "row 2, column time: the unit is not stated"),
        ("tflops", "2.1", "the column seconds is missing"),
        ("ms;us", "2;2000", "both ms and us could be"),
        ("ms", "1,234", "could be 1234 or a decimal"),
        ("seconds", "0,000", "is not the time of a call"),
        ("seconds", "-1", "is not the time of a call"),
        ("seconds", "1e999", "is not the time of a call"),
        ("seconds", "nan", "is not a number"),
        ("seconds", "3 hours", "is not a number"),
        ("seconds", "", "the value is missing"),
    ],
)
def test_a_time_that_cannot_be_trusted_is_refused(read, heading, cell, message):
    with pytest.raises(InputError, match=message):
        read(f"op;dtype;n;{heading}\naxpy;fp32;64;{cell}\n")


@pytest.mark.parametrize(("other", "seconds"), [("0,09", 1.234e-3), ("0.09", 1.234)])
def test_the_other_rows_settle_whether_a_comma_is_decimal(read, other, seconds):
    assert read(f"op;dtype;n;ms\naxpy;fp32;64;1,234\naxpy;fp32;8;{other}\n")["seconds"][0] == seconds


def test_an_empty_table_and_one_past_the_limit_are_refused(read, monkeypatch):
    with pytest.raises(InputError, match="no rows"):
        read("op,dtype,n,seconds\n")
    monkeypatch.setattr(timing_table, "MAX_ROWS", 1)
    with pytest.raises(InputError, match="past the limit of 1 timings"):
        read("op,dtype,n,seconds\n" + "axpy,fp32,64,1\n" * 2)
