import hashlib
import shutil
from pathlib import Path

import pytest

from memorywall._base.errors import InputError, InputNote
from memorywall.records.kinds import KINDS
from memorywall.records.store import read_provenance, read_records

# Real records, frozen: every later version must read them.
FORMAT_1 = Path(__file__).parent / "fixtures/format-1"
SEALED = Path(__file__).parent / "fixtures/format-1-checksum"


def test_format_1_still_reads():
    assert read_records(FORMAT_1, "launch").iloc[0].tolist() == ["graph", 1, 8.24276e-07, "launch"]
    steps = read_records(FORMAT_1, "step_counters")
    assert len(steps) == 53
    assert steps.iloc[0].to_dict() == {
        **{"model": "gpt2", "dtype": "fp32", "phase": "prefill", "batch": 1, "context": 32, "suite": "gpt2"},
        **{"profiled_seconds": 0.00300058, "dram_read_bytes": 496531712, "dram_write_bytes": 27454976},
        **{"l2_sectors": 28645582, "l2_miss_sectors": 18545523},
    }
    assert [sidecar["name"] for sidecar in read_provenance(FORMAT_1)] == ["launch", "gpt2-counters"]


def test_a_record_with_groups_and_masks_still_reads():
    rows = read_records(FORMAT_1.with_name("format-1-masks"), "kernel_counters")
    first = rows.query("window > 0").iloc[0]
    assert (len(rows), *first[["group", "causal", "window", "dram_read_bytes"]]) == (24, 4, 1, 256, 4275456)


@pytest.mark.parametrize(
    ("kind", "count", "first"),
    [
        ("ladder_times", 28, {"step": "naive", "n": 2048, "seconds": 0.0351357}),
        ("ladder_counters", 28, {"shared_wavefronts": 262144, "l1_sectors": 8862564352}),
        ("pattern_times", 129, {"config": '{"group": 1, "block_threads": 256}', "seconds": 0.00737638}),
        ("pattern_counters", 45, {"subject": "sum", "dram_read_bytes": 16780032}),
    ],
)
def test_records_of_the_ladder_and_the_patterns_still_read(kind, count, first):
    rows = read_records(FORMAT_1.with_name("format-1-own-kernels"), kind)
    assert (len(rows), rows.iloc[0][list(first)].to_dict()) == (count, first)


@pytest.mark.parametrize("kind", KINDS)
def test_no_records_give_no_rows_but_the_columns(tmp_path, kind):
    table = read_records(tmp_path / "absent", kind)
    assert (len(table), list(table)) == (0, [*KINDS[kind].columns, "suite"])


def test_windows_line_ends_and_other_files_change_nothing(tmp_path):
    for path in FORMAT_1.iterdir():
        (tmp_path / path.name).write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "prices.json").write_text('{"t4": 1}')
    (tmp_path / "._launch.json").write_bytes(b"\x00\x05\xff")
    assert read_records(tmp_path, "launch").equals(read_records(FORMAT_1, "launch"))


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        *(
            ("launch.csv", "8.22857e-07", bad, "row 3, column seconds")
            for bad in ("", "0", "-1", "inf", "n/a")
        ),
        ("launch.csv", "8.22857e-07", "8,22857e-07", "not a readable record"),
        ("launch.csv", "blocks", "grid size", "the column blocks is missing"),
        ("launch.json", '"format": 1', '"format": 2', "format 2.*Upgrade"),
        ("launch.json", '"kind"', "kind", "not valid JSON"),
    ],
)
def test_a_damaged_record_is_named(tmp_path, name, old, new, message):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_text((tmp_path / name).read_text().replace(old, new))
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_records(tmp_path, "launch")


def test_a_record_with_a_checksum_reads_whatever_its_line_ends(tmp_path):
    (sidecar,) = read_provenance(SEALED)
    text = (SEALED / "launch.csv").read_text()
    assert (sidecar["rows"], sidecar["sha256"]) == (12, hashlib.sha256(text.encode()).hexdigest())
    shutil.copy(SEALED / "launch.json", tmp_path)
    (tmp_path / "launch.csv").write_text(text.rstrip(), encoding="utf-8-sig", newline="\r\n")
    assert len(read_records(tmp_path, "launch")) == 12


@pytest.mark.parametrize("folder", [FORMAT_1, SEALED], ids=["without a checksum", "with one"])
def test_a_record_cut_at_any_byte_is_refused_by_name(tmp_path, folder):
    shutil.copy(folder / "launch.json", tmp_path)
    text = (folder / "launch.csv").read_text()
    for length in range(len(text) - 1):
        (tmp_path / "launch.csv").write_text(text[:length])
        with pytest.raises(InputError, match=r"launch\.csv.*Restore"):
            read_records(tmp_path, "launch")


def test_a_checksum_catches_a_changed_digit_and_a_lost_file(tmp_path):
    shutil.copytree(SEALED, tmp_path, dirs_exist_ok=True)
    (tmp_path / "launch.csv").write_text((SEALED / "launch.csv").read_text().replace("e-07", "e-06", 1))
    with pytest.raises(InputError, match=r"launch\.csv has changed"):
        read_records(tmp_path, "launch")
    (tmp_path / "launch.csv").unlink()
    with pytest.raises(InputError, match=r"launch\.csv is missing"):
        read_records(tmp_path, "launch")


@pytest.mark.parametrize("name", ["h100-short", "h200-short"])
def test_every_kind_of_record_reads_whole_and_not_without_its_last_row(tmp_path, name):
    folder = Path(__file__).parents[2] / "data/measurements" / name
    sidecars = [sidecar for sidecar in read_provenance(folder) if not sidecar["skipped"]]
    assert len({sidecar["kind"] for sidecar in sidecars}) > 12
    for sidecar in sidecars:
        (copy := tmp_path / sidecar["name"]).mkdir()
        shutil.copy(folder / f"{sidecar['name']}.json", copy)
        record = Path(shutil.copy(folder / f"{sidecar['name']}.csv", copy))
        assert len(read_records(copy, sidecar["kind"]))
        record.write_text("".join(record.read_text().splitlines(keepends=True)[:-1]))
        with pytest.raises(InputError, match="rows are lost"):
            read_records(copy, sidecar["kind"])


@pytest.mark.parametrize("lost", ["launch.csv", "launch.json"])
def test_a_record_that_lost_one_of_its_files_is_named(tmp_path, lost):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    (tmp_path / lost).unlink()
    with pytest.warns(InputNote, match=f"{lost} is missing"):
        assert read_records(tmp_path, "launch").empty


def test_records_of_fused_steps_and_of_programs_still_read():
    folder = FORMAT_1.with_name("format-1-pytorch")
    assert read_records(folder, "fused_counters")["dram_read_bytes"][0] == 9062772480
    assert read_records(folder, "program_counters")["program"][0] == "gelu"
    assert read_records(folder, "program_times")["use"].value_counts().to_dict() == {
        "unseen": 21,
        "lesson": 18,
    }
