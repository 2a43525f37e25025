"""What programs may rely on: `promised.txt` lists what the manual shows, and no more.

What a released manual showed stays in both, so a failure here is mended in the code or the manual.
"""

import ast
import re
from importlib import import_module
from inspect import isclass, isfunction, signature
from pathlib import Path

import pytest
import typer
import yaml

import memorywall
from memorywall.cli import app
from memorywall.compendium.parameters import _read_cell, code_cells
from memorywall.measure.suites import SUITES

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
PROMISED = set((ROOT / "tests/promised.txt").read_text(encoding="utf-8").splitlines())
PAGE = (ROOT / "book/manual/python.md").read_text(encoding="utf-8")
# The code on each page. The page on the architecture is about internals.
CODE = [
    " ".join(match[0] for match in re.finditer(r"(`+).*?\1", page.read_text(encoding="utf-8"), re.S))
    for page in ROOT.glob("book/manual/*.md")
    if page.stem != "architecture"
]


def is_shown(*words):
    """Whether one page of the manual has all of these in its code."""
    return any(all(re.search(rf"(?<![\w-]){word}(?![\w-])", code) for word in words) for code in CODE)


def signatures(path, value, whole=False):
    """Unless `whole`, only required parameters and those that the manual names count, each with its place."""
    yield path
    if isfunction(value) or (isclass(value) and not issubclass(value, Exception)):
        for place, parameter in enumerate(signature(value).parameters.values()):
            name, kind = parameter.name, parameter.kind
            if kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                yield f"{path}({'*' if kind == parameter.VAR_POSITIONAL else '**'})"
            elif name not in ("self", "cls") and (
                whole or parameter.default is parameter.empty or is_shown(name)
            ):
                yield f"{path}({name}{'' if kind == parameter.KEYWORD_ONLY else f' at {place}'})"
    for name, method in vars(value).items() if isclass(value) else ():
        method = getattr(method, "__func__", method)
        pages = [code for code in CODE if value.__name__ in code or f"{name}(" in code]
        if isfunction(method) and any(re.search(rf"[.`]{name}[(`]", code) for code in pages):
            yield from signatures(f"{path}.{name}", method)


def offered_as_shown():
    for name in memorywall.__all__:
        yield from signatures(name, getattr(memorywall, name))
    for module, names in re.findall(r"^\| `(\w+\.\w+)` \| (.*?) \|", PAGE, re.M):
        for name in re.findall(r"`(\w+)`", names):
            yield from signatures(f"{module}.{name}", getattr(import_module(f"memorywall.{module}"), name))
    for name, command in typer.main.get_command(app).commands.items():
        yield f"memorywall {name}"
        flags = [flag for option in command.params for flag in option.opts if flag[0] == "-"]
        # The manual sends readers to `--help` for every option.
        yield from (f"memorywall {name} {flag}" for flag in flags)
    yield from (f"memorywall measure {suite}" for suite in ("all", *SUITES) if is_shown(suite))
    schema = yaml.safe_load((ROOT / "workflow/config.schema.yaml").read_text(encoding="utf-8"))
    yield from (f"config {key}" for key in schema["properties"] if is_shown(key))
    # The manual makes each notebook's parameters keys of the config, and promises its `audit`.
    for notebook in NOTEBOOKS:
        study = notebook.stem
        yield f"config studies.{study}"
        yield from (f"config studies.{study}.{key}" for key in _read_cell(notebook)[0])
        # A reader's copy of the notebook passes its arguments.
        audit = import_module(f"memorywall.audits.{study}").audit
        yield from signatures(f"audits.{study}.audit", audit, whole=True)


def test_every_promise_is_kept_and_is_in_the_manual():
    assert len(PROMISED) > 200
    assert PROMISED - set(offered_as_shown()) == set()


def test_all_that_the_manual_shows_is_promised():
    assert set(offered_as_shown()) - PROMISED == set()


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda notebook: notebook.stem)
def test_a_notebook_imports_only_names_that_the_manual_gives(notebook):
    imported = set()
    for node in ast.walk(ast.parse("\n".join(code_cells(notebook)))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imported |= {prefix + alias.name for alias in node.names}
    own = {name.removeprefix("memorywall.") for name in imported if name.split(".")[0] == "memorywall"}
    assert own and own - PROMISED == set()


def test_the_manual_lists_every_export_and_command():
    assert all(f"`{name}`" in PAGE for name in memorywall.__all__)
    commands = (ROOT / "book/manual/commands.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^\| \[`(\w+)`\]", commands, re.M)) == set(typer.main.get_command(app).commands)
