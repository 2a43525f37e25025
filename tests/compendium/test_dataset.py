from pathlib import Path

import pandas as pd
import pytest
import xarray as xr

from memorywall._base.errors import InputError
from memorywall.compendium.dataset import gather_studies, load, merge_parts, open_dataset, read_table, save
from memorywall.compendium.study import Study, measured, simulated

TIME = simulated("s", "Time")


@pytest.fixture(autouse=True)
def compendium(tmp_path, monkeypatch):
    (tmp_path / "workflow").mkdir()
    (tmp_path / "workflow/Snakefile").touch()
    monkeypatch.chdir(tmp_path / "workflow")


def part(device, *, levels=("L2", "DRAM"), shared=1.0, meaning=TIME, rows=(), extra=None):
    study = Study("demo", f"{device}.nc", device)
    study.add("time", pd.Series([1.0, 2.0], pd.Index(levels, name="level")), meaning)
    study.add("constant", shared, TIME, shared=True)
    study.add_table("runs", pd.DataFrame(rows, columns=["level", "seconds"]), seconds=measured("s", "Time"))
    study.add_table("facts", pd.DataFrame({"value": [7]}), shared=True, value=TIME)
    if extra:
        study.add(extra, 1, TIME)
    study.save()
    return load(f"../{device}.nc")


def test_parts_merge_along_the_device_and_survive_a_round_trip(tmp_path):
    parts = [part("t4"), part("l4", rows=[("L1", 3), ("host link é", 4)]), part("l40s", rows=[("L2", 5)])]
    save(gather_studies({"demo": merge_parts(parts)}), tmp_path / "all.nc")
    demo = open_dataset(tmp_path / "all.nc")["demo"]
    assert demo["time"].to_pandas().loc["l4"].to_dict() == {"L2": 1, "DRAM": 2}
    assert demo["level"].values.tolist() == ["L2", "DRAM"]
    assert demo["time"].attrs == {"units": "s", "long_name": "Time", "origin": "simulated"}
    assert demo["constant"].dims == ()
    assert read_table(demo, "facts")["value"].tolist() == [7]
    assert read_table(demo, "runs")[["device", "level", "seconds"]].values.tolist() == [
        ["l4", "L1", 3],
        ["l4", "host link é", 4],
        ["l40s", "L2", 5],
    ]


@pytest.mark.parametrize(
    "difference",
    [{"levels": ("L1", "DRAM")}, {"shared": 2.0}, {"meaning": simulated("ms", "Time")}, {"extra": "more"}],
    ids=["coordinate", "shared value", "attribute", "variable"],
)
def test_the_merge_refuses_jobs_that_disagree(difference):
    with pytest.raises(InputError, match="the jobs disagree"):
        merge_parts([part("t4"), part("l4", **difference)])


def test_the_merge_refuses_jobs_with_different_parameters():
    parts = [part("t4"), part("l4")]
    parts[0].attrs["parameters"], parts[1].attrs["parameters"] = "1", "2"
    with pytest.raises(InputError, match="the jobs disagree"):
        merge_parts(parts)


def test_an_interactive_run_writes_to_scratch(tmp_path):
    Study("demo", None, "t4").save()
    assert [path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.nc")] == [
        "data/results/scratch/demo-t4.nc"
    ]


def test_a_number_without_a_meaning_is_refused():
    with pytest.raises(InputError, match="say what seconds is"):
        Study("demo", None).add_table("runs", pd.DataFrame({"seconds": [1.0]}))


def test_results_are_never_padded_to_fit_each_other():
    study = Study("demo", None)
    for name, levels in {"a": ["L1"], "b": ["L2"]}.items():
        study.add(name, pd.Series([1.0], pd.Index(levels, name="level")), TIME)
    with pytest.raises(InputError, match="label one dimension differently"):
        study.save()


def test_format_1_still_opens():
    """The file is frozen: every release must read it as it is. Its numbers are made up."""
    demo = open_dataset(Path(__file__).parent / "fixtures/format-1.nc")["demo"]
    assert demo["time"].sel(device="l4", level="DRAM") == 2
    assert demo["time"].attrs == {"units": "s", "long_name": "Time", "origin": "simulated"}
    assert read_table(demo, "runs").to_dict("records") == [{"level": "L2 é", "device": "l4", "seconds": 3}]


@pytest.mark.parametrize(
    ("attributes", "message"), [({"format": 2}, "format 2.*Upgrade"), ({}, "not the merged dataset")]
)
def test_a_newer_format_or_another_file_is_refused(tmp_path, attributes, message):
    save(xr.DataTree(xr.Dataset(attrs=attributes)), tmp_path / "new.nc")
    with pytest.raises(InputError, match=message):
        open_dataset(tmp_path / "new.nc")
