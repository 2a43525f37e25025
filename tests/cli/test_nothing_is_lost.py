"""No command replaces its own input, or a file that may hold someone's work."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from memorywall import Kernel, load_device, predict

FIXTURES = Path(__file__).parents[1] / "records/fixtures"
CALIBRATE, PLAN = "calibrate t.csv --device t4 -o out.yaml", "plan g.json -o out.yaml"


@pytest.fixture(autouse=True)
def inputs(run):
    """Matmuls at 4 TFLOP/s, which is half of a T4's peak."""
    rows = "".join(f"gemm,fp32,{n},{n},{n},{2 * n**3 / 4e12:.6g}\n" for n in range(512, 12800, 512))
    Path("t.csv").write_text("op,dtype,m,n,k,seconds\n" + rows)
    Path("card.yaml").write_text("extends: t4\n")
    shutil.copy(FIXTURES / "graph-format-1/graph.json", "g.json")


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
@pytest.mark.parametrize(
    ("command", "source"),
    [
        (PLAN, "g.json"),
        ("plan g.json --device card.yaml -o out.yaml", "card.yaml"),
        (CALIBRATE, "t.csv"),
        ("calibrate . --device t4 -o out.yaml", "t.csv"),
    ],
)
def test_an_input_is_never_the_output(run, command, source, link):
    before = Path(source).read_bytes()
    link(Path("out.yaml"), source)
    assert f"would overwrite the input {source}" in run(f"{command} --force").refusal
    assert Path(source).read_bytes() == before


@pytest.mark.parametrize("command", [CALIBRATE, PLAN])
def test_a_command_replaces_its_own_output_until_someone_edits_it(run, command):
    output = Path("out.yaml")
    output.touch()
    assert run(command).status == 0
    written = output.read_bytes()
    output.write_bytes(written.replace(b"\n", b"\r\n"))  # as Git checks it out on Windows
    assert run(command).status == 0
    for edited in (written.replace(b"format", b"Format"), written + b"# mine\n", b"notes", b"\0\xff"):
        output.write_bytes(edited)
        assert "add --force" in run(command).refusal
        assert output.read_bytes() == edited
    assert run(f"{command} --force").status == 0
    assert output.read_bytes() == written


def test_a_compressed_plan_is_written_again(run):
    assert [run("plan g.json -o p.json.gz").status for _ in range(2)] == [0, 0]


def test_a_corrected_file_is_calibrated_again_and_keeps_all_but_its_calibration(run):
    assert run(CALIBRATE).status == 0
    output = Path("out.yaml")
    figures, _ = output.read_text().replace("70 W", "62.123456789 W  # from the label").split("calibration:")
    output.write_text(figures + "calibration:\n  lender: h100-sxm\n# Checked in May.\nname: bench\n")
    Path("link.yaml").symlink_to(output)
    assert run("calibrate t.csv --device out.yaml -o link.yaml --json").json["device"] == "bench"
    text = output.read_text()
    assert text.startswith(figures) and text.endswith("\n# Checked in May.\nname: bench\n")
    card = load_device(output)
    assert card.power_limit == 62.123456789 and card.calibration.factors
    assert "calibrated to measurements" in predict(Kernel("gemm", "fp32", 3000, 3000, 3000), card).basis
    assert "add --force" in run(CALIBRATE).refusal


MINE = {"extends": "t4", "peak": {"fp32": "3.5 TFLOP/s"}}


@pytest.mark.parametrize(
    "text",
    [
        yaml.safe_dump(MINE),
        json.dumps(MINE),
        "---\n  extends: t4\n  calibration:\n  peak: {fp32: 3.5 TFLOP/s}  # é\n...\n",
    ],
)
def test_a_figure_that_the_timings_beat_is_kept_in_a_file_of_any_style(run, text):
    Path("card.yaml").write_text(text, encoding="utf-8")
    for _ in range(2):
        assert "are kept: peak.fp32" in run("calibrate t.csv --device card.yaml -o card.yaml").err
        values = yaml.safe_load(Path("card.yaml").read_text(encoding="utf-8"))
        assert values.pop("calibration")["fingerprint"] == load_device("card.yaml").calibration.fingerprint
        assert values == MINE
