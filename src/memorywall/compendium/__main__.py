"""The workflow's jobs: `python -m memorywall.compendium JOB JSON OUTPUT INPUT... --made-from FILE`."""

import argparse
import json
import sys
from pathlib import Path

from filelock import FileLock

from memorywall._base.errors import InputError
from memorywall._base.parallel import collect_seldom
from memorywall.compendium.fingerprint import check_unchanged, lock_of


def run_job(job: str, settings: dict, output: Path, inputs: list[Path]) -> None:
    if job == "run_study":
        from memorywall.compendium.execution import run_notebook

        run_notebook(inputs[0], output, output.with_suffix(".ipynb"), **settings)
    elif job == "run_page":
        from memorywall.compendium.execution import run_page

        run_page(inputs[0], inputs[1], output)
    elif job == "render_book":
        from memorywall.compendium.book import render_book

        render_book(inputs[0], html=output.parent, **settings)
    elif job == "render_chapter":
        from memorywall.compendium.book import render_chapter

        render_chapter(inputs[0], html=output.parent, **settings)
    else:
        from memorywall.compendium.dataset import gather_studies, load, merge_parts, save

        trees = {path.stem: load(path) for path in inputs}
        save(merge_parts(list(trees.values())) if job == "merge_study" else gather_studies(trees), output)


def main() -> None:
    collect_seldom()
    parser = argparse.ArgumentParser()
    parser.add_argument("job")
    parser.add_argument("settings", type=json.loads)
    parser.add_argument("output", type=Path)
    parser.add_argument("inputs", type=Path, nargs="+")
    parser.add_argument("--made-from", required=True, help="the fingerprint of what the output is made from")
    given = parser.parse_args()
    try:
        # A job can outlive a killed Snakemake. It must not finish after the job that replaces it.
        with FileLock(lock_of(given.output)):
            run_job(given.job, given.settings, given.output, given.inputs)
            check_unchanged(given.made_from)
    except InputError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
