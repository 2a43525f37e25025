"""`memorywall new`: an editable copy of the compendium."""

import json
import shutil
from pathlib import Path
from typing import Annotated

import typer

from memorywall._base.errors import InputError

_FOLDERS = ("book", "notebooks", "workflow", "data/measurements")
_IGNORED = ".snakemake/\n.ipynb_checkpoints/\n__pycache__/\n/data/results/\n/book/_build/\n"


def new(
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.", show_default=False)],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Lay out an editable copy of the compendium: book, notebooks, workflow and records."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder. Name a new one.")
    package = Path(__file__).resolve().parents[1]
    # A wheel carries the folders. An editable install finds them in its checkout.
    source = package / "template" if (package / "template").is_dir() else package.parents[1]
    if any(folder.resolve().is_relative_to(source / name) for name in _FOLDERS):
        raise InputError(f"{folder} is inside a folder that would be copied into it. Name one elsewhere.")
    for name in _FOLDERS:
        built = shutil.ignore_patterns("_build", "__pycache__", ".*")
        shutil.copytree(source / name, folder / name, ignore=built, copy_function=shutil.copyfile)
    (folder / ".gitignore").write_text(_IGNORED, encoding="utf-8")
    if as_json:
        print(json.dumps({"folder": str(folder.resolve())}))
    else:
        print(f"Laid out {folder}. Run `snakemake` there to build the book, and edit workflow/config.yaml.")
