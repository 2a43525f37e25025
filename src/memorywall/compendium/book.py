"""Renders the book. Pages arrive executed, and Sphinx starts afresh each time, so nothing in it is stale."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nbformat
import yaml

from memorywall._base.atomic import atomic_write
from memorywall._base.errors import InputError

BOOK = Path("book")


def book_files(skipped: Collection[str] = ()) -> list[Path]:
    """Returns the book's source files, less the chapters of the studies that are `skipped`."""
    tops = [path for path in BOOK.glob("[!.]*") if path.name != "_build"]
    files = [path for top in tops for path in (top, *top.rglob("*")) if path.is_file()]
    files = list(set(files) - {BOOK / f"chapters/{group}.md" for group in skipped})
    return sorted(path for path in files if not any(part.startswith((".", "__")) for part in path.parts))


def render_book(
    dataset: Path,
    pages: dict[str, str],
    notebooks: dict[str, str],
    skipped: Collection[str],
    html: Path,
    repository: dict[str, str] | None = None,
) -> None:
    """Builds the book's HTML.

    `pages` maps a page to the folder it was executed in, and `notebooks` a study to its executed copy.
    """
    with TemporaryDirectory() as scratch, atomic_write(html, sole_writer=True) as partial:
        source = Path(scratch) / "book"
        _stage(source, book_files(skipped), dataset, pages, notebooks)
        with _edited(source / "_config.yml") as config:
            config["sphinx"]["config"] |= {
                f"repository_{key}": value for key, value in (repository or {}).items()
            }
        _build(source, partial)


def render_chapter(results: Path, study: str, pages: dict[str, str], notebook: str, html: Path) -> None:
    """Builds one chapter's HTML, with its notebook and the glossary. Links to other pages stay plain text."""
    chapter = f"chapters/{study}"
    kept = {BOOK / f"{page}.md" for page in (chapter, "glossary", "references")}
    with TemporaryDirectory() as scratch, atomic_write(html, sole_writer=True) as partial:
        source = Path(scratch) / "book"
        files = [file for file in book_files() if file.suffix != ".md" or file in kept]
        _stage(source, files, results, pages, {study: notebook})
        others = [file.stem for file in files if file in kept and file.parent == BOOK]
        entries = [{"file": page} for page in (f"notebooks/{study}", *others)]
        contents = {"format": "jb-book", "root": chapter, "chapters": entries}
        (source / "_toc.yml").write_text(yaml.safe_dump(contents), encoding="utf-8")
        with _edited(source / "_config.yml") as config:
            config["sphinx"]["config"]["suppress_warnings"] += ["myst.xref_missing", "ref"]
        _build(source, partial)


def _build(source: Path, html: Path) -> None:
    main = "from memorywall._base.parallel import collect_seldom; collect_seldom(); "
    main += "from jupyter_book.cli.main import main; main()"
    command = [sys.executable, "-c", main, "build", str(source), "--warningiserror", "--keep-going", "-q"]
    plain = os.environ | {"NO_COLOR": "1"}
    finished = subprocess.run(command, capture_output=True, text=True, check=False, env=plain)
    if finished.returncode:
        report = finished.stderr.replace(str(source), str(BOOK))
        warnings = [line for line in report.splitlines() if "WARNING" in line or "ERROR" in line]
        raise InputError("the book has faults to mend:\n" + ("\n".join(warnings) or report))
    shutil.move(source / "_build/html", html)


def _stage(
    source: Path, sources: list[Path], dataset: Path, pages: dict[str, str], notebooks: dict[str, str]
) -> None:
    for file in sources:
        copy = source / file.relative_to(BOOK)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    shutil.copyfile(dataset, source / dataset.name)
    for page, folder in pages.items():
        shutil.copytree(folder, (source / page).parent, dirs_exist_ok=True)
    (source / "notebooks").mkdir(exist_ok=True)
    (source / "downloads").mkdir(exist_ok=True)
    for group, executed in notebooks.items():
        shutil.copyfile(f"notebooks/{group}.ipynb", source / f"downloads/{group}.ipynb")
        nbformat.write(_for_appendix(group, executed), source / f"notebooks/{group}.ipynb")

    # An executed page's Markdown stays, unread, so that links to it resolve.
    with _edited(source / "_config.yml") as config:
        config["exclude_patterns"] = ["_build", "downloads", *(f"{page}.md" for page in pages)]

    files = [*source.rglob("*.md"), *source.glob("notebooks/*.ipynb")]
    names = [file.relative_to(source).with_suffix("").as_posix() for file in files]
    with _edited(source / "_toc.yml") as contents:
        expand_globs(contents, names, list(notebooks))


@contextmanager
def _edited(file: Path) -> Iterator[dict[str, Any]]:
    content = yaml.safe_load(file.read_text(encoding="utf-8"))
    yield content
    file.write_text(yaml.safe_dump(content), encoding="utf-8")


def _for_appendix(group: str, executed: str) -> nbformat.NotebookNode:
    notebook = nbformat.read(executed, as_version=4)
    for cell in notebook.cells:
        if any("image/png" in output.get("data", ()) for output in cell.get("outputs", ())):
            cell.metadata.setdefault("mystnb", {"image": {"alt": f"A chart of the results of {group}."}})
        if "injected-parameters" in cell.metadata.get("tags", ()):
            # These are paths on the machine that built the book.
            cell.source = re.sub(r"(?m)^(records|output) = .*\n", "", cell.source)
    if not any(cell.cell_type == "markdown" and cell.source.startswith("# ") for cell in notebook.cells):
        notebook.cells.insert(0, nbformat.v4.new_markdown_cell(f"# Notebook: {group}"))
    return notebook


def expand_globs(contents: dict[str, Any], pages: list[str], groups: list[str]) -> None:
    """Replaces each glob with the pages that no entry names: studies in the config's order, then the rest."""
    named = {entry.get("file") for part in contents["parts"] for entry in part["chapters"]}
    rank = {group: index for index, group in enumerate(groups)}
    unnamed = sorted(set(pages) - named, key=lambda page: (rank.get(Path(page).name, len(rank)), page))

    def expanded(entries: list[dict[str, str]]) -> Iterator[dict[str, str]]:
        for entry in entries:
            if "glob" in entry:
                yield from ({"file": page} for page in unnamed if fnmatch(page, entry["glob"]))
            else:
                yield entry

    for part in contents["parts"]:
        part["chapters"] = list(expanded(part["chapters"]))
