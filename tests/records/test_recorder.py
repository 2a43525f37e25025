import shutil

import pytest

from memorywall._base.errors import InputError
from memorywall.records.recorder import Recorder
from memorywall.records.store import read_provenance, read_records

CASES = [{"mode": "graph", "blocks": blocks} for blocks in (1, 2, 3, 4)]


def recorder(folder, cases=CASES, gpu="A"):
    return Recorder(folder, "launch", "launch", "launch", cases, {"gpu": gpu})


def complete(folder, seconds, date="2026-01-02", **identity):
    record = recorder(folder, **identity)
    for case in record.start({"date": date}):
        record.add(case, {"seconds": seconds})
    return record.finish()


def interrupt(folder):
    """Measures the first case and skips the second."""
    record = recorder(folder)
    record.start({"date": "2026-01-01"})
    record.add(CASES[0], {"seconds": 1.0})
    record.skip(CASES[1], "too large")
    return record


@pytest.mark.parametrize("torn", [b"", b"1,gra", b"1,graph,3,9.", b"1,gr\xc3"])
def test_an_interrupted_record_is_hidden_until_resumed(tmp_path, torn):
    interrupt(tmp_path)
    with (tmp_path / "launch.partial").open("ab") as file:
        file.write(torn)
    assert read_records(tmp_path, "launch").empty
    text = complete(tmp_path, 2.0).read_text()
    assert text == "format,mode,blocks,seconds\n1,graph,1,1.0\n1,graph,3,2.0\n1,graph,4,2.0\n"
    (sidecar,) = read_provenance(tmp_path)
    assert [run["date"] for run in sidecar["runs"]] == ["2026-01-01", "2026-01-02"]
    assert sidecar["skipped"] == [{"mode": "graph", "blocks": 2, "reason": "too large"}]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["launch.csv", "launch.json"]


def test_a_torn_header_is_written_again(tmp_path):
    recorder(tmp_path).start({"date": "2026-01-01"})
    (tmp_path / "launch.partial").write_text("format,mo")
    complete(tmp_path, 2.0)
    assert read_records(tmp_path, "launch").blocks.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("change", [{"gpu": "B"}, {"cases": CASES[:3]}])
def test_another_machine_or_other_cases_start_afresh(tmp_path, change):
    interrupt(tmp_path)
    before = (tmp_path / "launch.partial").read_bytes()
    assert complete(tmp_path, 2.0, **change).name == "launch-2.csv"
    assert set(read_records(tmp_path, "launch").seconds) == {2.0}
    assert (tmp_path / "launch.partial").read_bytes() == before


def test_nothing_is_overwritten_and_the_newest_measurement_stands(tmp_path):
    complete(tmp_path, 1.0, "2026-01-02")
    shutil.copy(tmp_path / "launch.csv", tmp_path / "launch.partial")
    (tmp_path / "launch-2.csv").write_text("my notes")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert complete(tmp_path, 3.0, "2026-01-03", cases=CASES[:2]).name == "launch-3.csv"
    assert complete(tmp_path, 2.0, "2026-01-01").name == "launch-4.csv"
    assert {path: path.read_bytes() for path in before} == before
    newest = read_records(tmp_path, "launch").sort_values("blocks")
    assert newest.seconds.tolist() == [3.0, 3.0, 1.0, 1.0]


def test_a_record_that_another_process_took_over_is_not_written_twice(tmp_path):
    first, second = interrupt(tmp_path), recorder(tmp_path)
    second.add(second.start({"date": "2026-01-02"})[0], {"seconds": 2.0})
    with pytest.raises(InputError, match="changed by another process"):
        first.add(CASES[2], {"seconds": 1.0})


def test_a_kill_just_before_the_renaming_still_resumes(tmp_path):
    interrupt(tmp_path).finish("stopped short").rename(tmp_path / "launch.partial")
    assert read_records(tmp_path, "launch").empty
    complete(tmp_path, 2.0)
    (sidecar,) = read_provenance(tmp_path)
    assert (sidecar["rows"], "note" in sidecar) == (3, False)
    assert read_records(tmp_path, "launch").blocks.tolist() == [1, 3, 4]
