"""What holds for every study."""

import json
import re
from pathlib import Path

import pytest
import yaml

import memorywall
from memorywall.compendium.dataset import gather_studies, save
from memorywall.compendium.layout import DATASET
from memorywall.hardware.device_file import device_yaml
from memorywall.records.foreign.gpgpusim import read_gpgpusim

ROOT = Path(__file__).parents[2]
STUDIES = yaml.safe_load((ROOT / "workflow/config.yaml").read_text(encoding="utf-8"))["studies"]
# The study of a user's export is built only when one is named. test_kernel_profile.py runs it.
BUILT = [group for group in STUDIES if group != "kernel_profile"]


@pytest.mark.parametrize("group", BUILT)
def test_every_number_says_what_it_is(run_study, group):
    variables = [it for node in run_study(group).subtree for it in node.data_vars.values()]
    assert variables
    for variable in variables:
        assert variable.attrs["units"] and variable.attrs["long_name"], variable.name
        assert variable.attrs["origin"] in ("measured", "simulated", "published", "given"), variable.name


@pytest.mark.parametrize("group", [group for group in STUDIES if STUDIES[group]["axis"] == "devices"])
def test_other_devices_get_no_measurements_and_leave_the_reference_cases_alone(run_study, group):
    others = ("rtx-4090", "xeon-8280")
    reference, wider = run_study(group), run_study(group, *others)
    assert wider.to_dataset().sel(device=reference["device"]).equals(reference.to_dataset())
    for variable in wider.data_vars.values():
        if variable.attrs["origin"] == "measured" and "device" in variable.dims:
            assert variable.sel(device=list(others)).isnull().all(), variable.name


@pytest.fixture(scope="module")
def imported_card(tmp_path_factory):
    """The manual's GPGPU-Sim card, without tensor cores so that it lacks precisions."""
    manual = (ROOT / "book/manual/importing.md").read_text(encoding="utf-8")
    options = re.search(r":caption: gpgpusim.config\n(.*?)```", manual, re.S)[1]
    config = tmp_path_factory.mktemp("imported") / "gpgpusim.config"
    config.write_text(f"{options}-gpgpu_tensor_core_avail 0\n")
    card = config.with_name("virtual.yaml")
    card.write_text(device_yaml(read_gpgpusim(config)), encoding="utf-8")
    return str(card)


@pytest.mark.parametrize("group", [group for group in STUDIES if STUDIES[group]["axis"] == "devices"])
def test_a_card_imported_from_gpgpusim_is_accepted(run_study, imported_card, group):
    assert run_study(group, imported_card)["device"].values[-1] == "virtual"


@pytest.mark.parametrize("group", STUDIES)
def test_a_notebook_is_committed_without_outputs_and_opens_on_its_parameters(group):
    cells = json.loads((ROOT / f"notebooks/{group}.ipynb").read_text(encoding="utf-8"))["cells"]
    code = [cell for cell in cells if cell["cell_type"] == "code"]
    assert code[0]["metadata"]["tags"] == ["parameters"]
    assert not any(cell["outputs"] for cell in code)


@pytest.mark.parametrize("group", [group for group in STUDIES if group != "explorer"])
def test_every_figure_of_a_chapter_has_alt_text(group):
    chapter = (ROOT / f"book/chapters/{group}.md").read_text(encoding="utf-8")
    figures = re.findall(r"```\{figure\}.*?\n\n", chapter, re.S)
    assert figures
    assert all(":alt: " in figure for figure in figures)


def test_the_version_is_the_same_everywhere():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == memorywall.__version__
    assert f'\nversion = "{memorywall.__version__}"' in (ROOT / "pyproject.toml").read_text()


def test_the_manuals_examples_read_the_dataset(run_study, tmp_path, monkeypatch):
    save(gather_studies({"daxpy_latency": run_study("daxpy_latency")}), tmp_path / DATASET)
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "book/manual/dataset.md").read_text(encoding="utf-8")
    answers = []
    for example in re.findall(r"```python\n(.*?)\n```", page, re.S):
        statements, expression = example.rsplit("\n", 1)
        names = {}
        exec(statements, names)
        answers.append(eval(expression, names))
    threads, runs = answers
    assert float(threads) == pytest.approx(3350 * 350 / 16, rel=0.1)
    assert set(runs["unroll"]) == {1, 2, 4, 8, 16}


@pytest.mark.parametrize("group", [it for it in BUILT if it not in ("validation", "explorer")])
def test_a_lecture_ends_each_section_on_something_to_try(group):
    cells = json.loads((ROOT / f"notebooks/{group}.ipynb").read_text(encoding="utf-8"))["cells"]
    text = "\n".join("".join(cell["source"]) for cell in cells)
    sections = text.split("\n## ")[1:-1]
    assert len(sections) >= 3 and all("**Try.**" in section for section in sections)
