import re
from pathlib import Path

import pytest

from memorywall.hardware.catalogue import load_device

HEADER = "op,dtype,m,n,k,seconds\n"


def timings(scale=1.0, dtype="fp32", sides=range(512, 4608, 512)):
    """Products at 4 TFLOP/s, which is half of a T4's peak."""
    return "".join(f"gemm,{dtype},{n},{n},{n},{2 * n**3 / 4e12 * scale:.6g}\n" for n in sides)


def test_it_writes_a_device_that_other_commands_take(run):
    found = run("calibrate t.csv --device t4 -o my.yaml --json", {"t.csv": HEADER + timings()}).json
    assert (found["device"], found["origin"], found["started_from"]) == ("my", "given", "t4")
    assert found["fitted_kernels"] + found["errors"]["kernels"]["rows"] == 8
    assert found["held_out_error"] < 0.05
    assert "The error is rough" in found["notes"][0]
    explained = run("explain gemm 3000 3000 3000 --dtype fp32 --device my.yaml --json").json
    assert explained["flops_per_second"] == pytest.approx(4e12, rel=0.03)
    assert "calibrated to measurements of my" in explained["basis"]


def test_a_spreadsheets_table_in_a_folder_gives_the_same_file(run):
    saved = "\ufeffT4 runs;;\n\nOp;DType;M;N;K;Time (ms)\n" + timings(1e3, "FLOAT32").replace(",", ";")
    saved = re.sub(r"(\d)\.(\d+)\n", r"\1,\2\n;;\n", saved)
    files = {"t.csv": HEADER + timings(), "runs/é.csv": saved, "runs/prices.csv": "device,price\nt4,1\n"}
    assert "Held-out error" in run("calibrate t.csv --device t4 -o a.yaml", files).words
    assert "A file is left out. runs/prices.csv" in run("calibrate runs --device t4 -o b.yaml").err
    assert Path("a.yaml").read_bytes() == Path("b.yaml").read_bytes()


def test_timed_kernels_are_never_called_unmeasured(run):
    rows = "".join(f"gemv,fp32,{n},{n},,4e-6\n" for n in range(8, 72, 8))
    report = run("calibrate t.csv --device t4 -o my.yaml", {"t.csv": HEADER + rows}).words
    assert "unusual sizes" in report
    assert "unmeasured" not in report


def test_notes_say_what_was_left_out_raised_or_far_off(run):
    rows = timings(0.4) + timings(dtype="bf16") + "gemm,fp32,300,300,300,0.01\n"
    done = run("calibrate t.csv --device t4 -o t4.yaml", {"t.csv": HEADER + rows})
    assert "t4 has no bf16, so 8 of the kernels are left out" in done.err
    assert "these are raised: peak.fp32" in done.err
    assert "300 × 300 × 300 (t.csv, row 18)" in done.err
    card = load_device("t4.yaml")
    assert (card.name, card.peak.fp32) == ("t4-calibrated", pytest.approx(10.3e12))


@pytest.mark.parametrize(
    ("arguments", "rows", "message"),
    [
        ("t.csv --device t4", timings(1e3), "head the column ms or us"),
        ("t.csv --device h100-sxm", timings(), "change --device"),
        ("t.csv", timings(1e3), "the catalogue's slowest GPU"),
        (
            "t.csv --device t4",
            timings() + "gemm,fp32,9000,9000,9000,1e-5\n",
            "t.csv, row 10: this time means",
        ),
        ("t.csv", timings(1e-3), "the catalogue's fastest GPU"),
        ("t.csv", timings(sides=(64, 128, 256, 512)) * 3, "at least 5 different shapes"),
        ("t.csv --device t4", timings(dtype="bf16"), "t4 has no bf16"),
        ("t.csv --device xeon-8280", timings(), "is a CPU"),
        ("t.csv --device t5", timings(), "Unknown device"),
        ("nothing", "", "nothing does not exist"),
        ("empty", "", "Run `memorywall measure all`"),
        ("t.csv -o t.csv", timings(), "ends in .yaml"),
        ("t.csv -o no/my.yaml", timings(), "no is not a folder"),
        ("t.csv -o =x.yaml", timings(), "cannot label"),
    ],
    ids=lambda value: value[:30],
)
def test_a_refusal_leaves_the_old_file(run, arguments, rows, message):
    files = {"t.csv": HEADER + rows, "my.yaml": "old", "empty/notes.txt": ""}
    assert message in run(f"calibrate --force -o my.yaml {arguments}", files).refusal
    assert Path("my.yaml").read_text() == "old"
    assert {path.name for path in Path().iterdir()} == {"t.csv", "my.yaml", "empty"}


def test_records_of_two_gpus_or_of_another_than_the_one_given_are_refused(run):
    def record(gpu):
        return f'{{"format": 1, "kind": "x", "suite": "x", "machine": {{"gpu": "{gpu}", "sms": 7}}}}'

    files = {"d/t.csv": HEADER + timings(), "d/a.json": record("A"), "d/a.csv": ""}
    assert "with 7 SMs, and t4 has 40" in run("calibrate d --device t4 -o my.yaml", files).refusal
    assert "'A' and 'B'" in run("calibrate d -o my.yaml", {"d/b.json": record("B"), "d/b.csv": ""}).refusal


def test_the_manuals_table_calibrates(run):
    page = (Path(__file__).parents[2] / "book/manual/own-gpu.md").read_text(encoding="utf-8")
    files = dict(re.findall(r":caption: (\S+)\n(.*?)```", page, re.S))
    (command,) = re.findall(r"^\$ memorywall (.*)", page, re.M)
    assert "Wrote my-t4.yaml" in run(command, files).words


def test_small_kernels_timed_from_the_host_are_no_slip_of_the_unit(run):
    rows = "".join(f"axpy,fp32,,{4096 * n},,2.5e-5\n" for n in range(1, 13))
    found = run("calibrate t.csv --device h100-sxm -o my.yaml --json", {"t.csv": HEADER + rows}).json
    assert found["held_out_error"] < 0.1
