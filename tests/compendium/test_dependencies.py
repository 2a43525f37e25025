import pytest

from memorywall.compendium.dependencies import PACKAGE, kinds_read, only_study_read, page_cells, source_files
from memorywall.records.kinds import KINDS


def sources(code):
    return {path.relative_to(PACKAGE).as_posix() for path in source_files([code])}


def test_imports_are_followed_to_their_data_files():
    found = sources("%time pass\nfrom memorywall.simulate import daxpy")
    assert {
        "simulate/daxpy.py",
        "hardware/device.py",
        "hardware/specs/t4.yaml",
        "__init__.py",
    } <= found
    assert not {"simulate/roofline.py", "figures/style.py"} & found


@pytest.mark.parametrize("code", ["import memorywall", "from memorywall import anything"])
def test_the_whole_package_counts_when_the_use_is_unknown_but_never_cli_or_measure(code):
    found = sources(code)
    assert {"simulate/roofline.py", "figures/style.py"} <= found
    assert not [file for file in found if file.startswith(("cli/", "measure/"))]


@pytest.mark.parametrize(
    ("code", "kinds"),
    [
        ("study.read('daxpy'); study.folder('link', 'launch'); 'latency'", {"daxpy", "link", "launch"}),
        ("%time rows = study.read('launch')", {"launch"}),
        ("study.read(kind)", set(KINDS)),
        ("study.folder()", set(KINDS)),
        ("pd.read_csv(Path(records) / 'daxpy.csv')", set(KINDS)),
        ("Study('a', output, device, records)", set()),
        ("read_records(records, 'daxpy')", set(KINDS)),
    ],
)
def test_kinds_read(code, kinds):
    assert kinds_read([code]) == kinds


@pytest.mark.parametrize("code", ["def (", "!memorywall devices", "run(['memorywall', 'devices'])"])
def test_a_command_or_unreadable_code_may_use_anything(code):
    assert {"simulate/roofline.py", "cli/devices.py"} <= sources(code)


def test_only_a_page_with_front_matter_has_cells(tmp_path):
    page, cell = tmp_path / "page.md", "```{code-cell}\n:tags: [a]\nx = 1\n```\n"
    page.write_text(f"---\nkernelspec: {{}}\n---\n{cell}")
    assert page_cells(page) == ["x = 1\n"]
    page.write_text(cell)
    assert page_cells(page) == []


@pytest.mark.parametrize(
    ("cells", "study"),
    [
        (['results = open_results()["a"]', 'open_results()["a"]["x"]'], "a"),
        (['open_results()["a"]', 'open_results()["b"]'], None),
        (['open_results()["a"]', "everything = open_results()"], None),
        (['open_results()["a"]', "page.open_results().children"], None),
        (['open_results()["a"]', "from memorywall.figures.page import open_results as read"], None),
        (["open_results()[name]"], None),
        (["pass"], None),
    ],
)
def test_a_page_depends_on_one_study_only_if_it_can_read_no_other(cells, study):
    assert only_study_read(cells) == study


@pytest.mark.parametrize(
    ("code", "file"),
    [
        ("import mylib.model", "mylib/__init__.py"),
        ("from mylib.model import x", "mylib/__init__.py"),
        ('%time b = open("b.txt").read()', "b.txt"),
        ('%timeit -n 3 open("b.txt")', "b.txt"),
        ('names = !ls\nopen("b.txt")', "b.txt"),
        ('sys.path.insert(0, "mylib")', "mylib/model.py"),
        ('glob("inputs/*.txt")', "inputs/c.txt"),
        ('Path("inputs").iterdir()', "inputs/c.txt"),
    ],
)
def test_the_readers_own_files_are_found(tmp_path, monkeypatch, code, file):
    monkeypatch.chdir(tmp_path)
    for name in ("mylib/__init__.py", "mylib/model.py", "b.txt", "inputs/c.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert file in {path.as_posix() for path in source_files([code])}
    assert source_files(['"a.b".split("."); "*" * 3']) == []
