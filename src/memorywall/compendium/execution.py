"""Runs a study's notebook, or the code cells of a page, in a kernel of this environment."""

import json
import os
from pathlib import Path
from typing import Any

import nbformat
import papermill
from nbclient.exceptions import DeadKernelError

from memorywall import __version__
from memorywall._base.atomic import atomic_write
from memorywall._base.errors import InputError
from memorywall.compendium import kernel_setup
from memorywall.compendium.layout import DATASET, DATASET_VARIABLE, ROOT_VARIABLE, STUDY_VARIABLE


def run_notebook(
    notebook: Path, results: Path, executed: Path, injected: dict[str, Any], parameters: dict[str, Any]
) -> None:
    """Writes the results, stamped with their parameters and the package's version, and the executed copy."""
    import h5netcdf

    with atomic_write(executed, sole_writer=True) as copy, atomic_write(results, sole_writer=True) as output:
        nbformat.write(_execute(notebook, {**injected, "output": str(output)}, Path.cwd()), copy)
        if not output.exists():
            raise InputError(f"{notebook} wrote no results. End it with `study.save()`.")
        with h5netcdf.File(output, "a") as file:
            file.attrs["parameters"] = json.dumps(parameters)
            file.attrs["package_version"] = __version__


def run_page(page: Path, results: Path, folder: Path) -> None:
    """Writes the page as an executed notebook, with its figures in a folder of the page's name.

    `results` is the dataset, or the file of one study that is merged into it.
    """
    from myst_nb.core.read import read_myst_markdown_notebook

    os.environ[ROOT_VARIABLE] = str(Path.cwd())
    os.environ[DATASET_VARIABLE if results.match(str(DATASET)) else STUDY_VARIABLE] = str(results.resolve())
    with atomic_write(folder, sole_writer=True) as partial:
        (partial / page.stem).mkdir(parents=True)
        notebook = partial / f"{page.stem}.ipynb"
        nbformat.write(read_myst_markdown_notebook(page.read_text(encoding="utf-8-sig")), notebook)
        nbformat.write(_execute(notebook, {}, partial / page.stem, shown_as=page), notebook)


def _execute(
    notebook: Path, parameters: dict[str, Any], cwd: Path, shown_as: Path | None = None
) -> nbformat.NotebookNode:
    # A user's own `python3` kernel must not win over this environment's.
    os.environ["JUPYTER_PREFER_ENV_PATH"] = "1"
    try:
        return papermill.execute_notebook(
            nbformat.read(notebook, as_version=4),
            None,
            parameters,
            kernel_name="python3",
            language="python",
            cwd=str(cwd.resolve()),
            progress_bar=False,
            extra_arguments=[f"--ext={kernel_setup.__name__}"],
        )
    except papermill.PapermillExecutionError as error:
        cause = error.evalue if error.ename == "InputError" else f"a cell failed.\n{error}"
    except DeadKernelError:
        cause = "its kernel died, perhaps for want of memory. Run fewer jobs at once, as with `--cores 1`."
    raise InputError(f"{shown_as or notebook}: {cause}")
