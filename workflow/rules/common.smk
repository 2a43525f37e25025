"""The checked plan of the build, its paths, and the helpers of the rules."""

import json
import re
import sys
from dataclasses import replace
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import yaml
from filelock import FileLock, Timeout

from memorywall._base.parallel import collect_seldom
from memorywall.compendium import layout
from memorywall.compendium.book import BOOK, book_files
from memorywall.compendium.config import plan_build
from memorywall.compendium.dependencies import PACKAGE, only_study_read, page_cells, source_files
from memorywall.compendium.fingerprint import code_fingerprint, fingerprint
from memorywall._base.errors import InputError


def refuse(message):
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(2)


collect_seldom()
try:
    PLAN = plan_build(config)
except (InputError, OSError) as error:
    refuse(error)

# Snakemake moves a study that `--config` names to the front, but the file's order is the chapters'.
ORDER = [*yaml.safe_load(Path("workflow/config.yaml").read_bytes())["studies"], *PLAN.studies]
PLAN = replace(PLAN, studies={study: PLAN.studies[study] for study in ORDER if study in PLAN.studies})

RESULTS = (PLAN.outdir / layout.RESULTS).as_posix()
DATASET = (PLAN.outdir / layout.DATASET).as_posix()
BOOK_INDEX = (PLAN.outdir / "book/_build/html/index.html").as_posix()
CHAPTER_INDEX = (PLAN.outdir / "book/_build/chapters/{study}/index.html").as_posix()
BOOK_FILES = book_files(PLAN.skipped)
PAGES = {
    file.relative_to(BOOK).with_suffix("").as_posix(): cells
    for file in BOOK_FILES
    if file.suffix == ".md" and (cells := page_cells(file))
}
CARD = config.get("card", "")
MEASURED = f"{RESULTS}/measured/{CARD}.done"
RUN_JOB = [sys.executable, "-m", "memorywall.compendium"]
LOCK = FileLock(f"{RESULTS}/.lock")


wildcard_constraints:
    study="|".join(PLAN.studies),
    label="[^/]+",
    page="|".join(map(re.escape, PAGES)) or "none",


def lock_outdir():
    """Snakemake's own lock outlives a killed run and blocks the next. The system frees this one."""
    try:
        LOCK.acquire(timeout=0)
    except Timeout:
        refuse(f"another build is writing {RESULTS}. Wait for it, or pass `--config outdir=DIR`.")


def compile_model():
    """Here, or else each of the first jobs would do it."""
    jobs = [job for study in PLAN.studies.values() for job in study.values()]
    if any(PACKAGE / "simulate/model.py" in job.code for job in jobs):
        import memorywall.simulate.model
        from memorywall._base.compiling.routines import compile_routines

        compile_routines()


def public_python(wildcards):
    """This interpreter, if it has what the public tables need."""
    if not (find_spec("pip") and find_spec("pyarrow")):
        refuse("score_public needs pip and pyarrow. Install both, or use `uv run --group public`.")
    return sys.executable


def card_records(wildcards):
    if not CARD:
        refuse("name the GPU to measure, as in `--config card=my-gpu`.")
    return (layout.MEASUREMENTS / CARD).as_posix()


def study_settings(wildcards):
    job = PLAN.studies[wildcards.study][wildcards.label]
    return json.dumps({"injected": job.injected, "parameters": job.parameters})


def runs_of(study):
    return [f"{RESULTS}/runs/{study}/{label}.nc" for label in PLAN.studies[study]]


def study_file(study):
    return f"{RESULTS}/studies/{study}.nc"


def study_of_page(page):
    """The one study that a page reads, or None if it needs the whole dataset."""
    study = only_study_read(PAGES[page])
    return study if study in PLAN.studies else None


def results_read(wildcards):
    study = study_of_page(wildcards.page)
    return study_file(study) if study else DATASET


def executed_pages():
    return {page: f"{RESULTS}/pages/{page}.page" for page in PAGES}


def appendix_notebooks():
    """Each study's first run, which is a reference case if it has one."""
    return {
        study: f"{RESULTS}/runs/{study}/{next(iter(jobs))}.ipynb"
        for study, jobs in PLAN.studies.items()
    }


def book_settings(wildcards=None):
    contents = {"pages": executed_pages(), "notebooks": appendix_notebooks()}
    if address := config.get("repository"):
        contents["repository"] = {"address": address, "branch": str(config.get("branch", "main"))}
    return json.dumps({**contents, "skipped": PLAN.skipped})


def chapter_pages(study):
    return {page: folder for page, folder in executed_pages().items() if page == f"chapters/{study}"}


def chapter_settings(study):
    return json.dumps({"study": study, "pages": chapter_pages(study), "notebook": appendix_notebooks()[study]})


def code_of(*files):
    return code_fingerprint(PACKAGE / "compendium/__main__.py", *files)


def job_code(module, cells=()):
    return code_of(*source_files([f"import memorywall.compendium.{module}", *cells]))


@cache
def run_fingerprint(study, label):
    job = PLAN.studies[study][label]
    return fingerprint(job.inputs, [job.injected, job.parameters], after=[code_of(*job.code)])


@cache
def study_fingerprint(study):
    runs = [run_fingerprint(study, label) for label in PLAN.studies[study]]
    return fingerprint(after=[job_code("dataset"), *runs])


@cache
def dataset_fingerprint():
    return fingerprint(after=map(study_fingerprint, PLAN.studies))


@cache
def page_fingerprint(page):
    study = study_of_page(page)
    results = study_fingerprint(study) if study else dataset_fingerprint()
    return fingerprint([BOOK / f"{page}.md"], after=[job_code("execution", PAGES[page]), results])


def book_fingerprint(wildcards):
    before = [job_code("book"), dataset_fingerprint(), *map(page_fingerprint, PAGES)]
    return fingerprint(BOOK_FILES, book_settings(), after=before)


def chapter_fingerprint(study):
    before = [job_code("book"), study_fingerprint(study), *map(page_fingerprint, chapter_pages(study))]
    return fingerprint(BOOK_FILES, chapter_settings(study), after=before)


def forget_measuring_if_records_are_gone():
    """`measure_card` lists the records that it left. If one has gone since, it has work to do again."""
    done = Path(MEASURED)
    records = done.read_text(encoding="utf-8").splitlines() if done.exists() else []
    if not records or not all((layout.MEASUREMENTS / CARD / name).exists() for name in records):
        done.unlink(missing_ok=True)


def refuse_skipped(study, wildcards):
    refuse(f"{study} has no file to read. Give its path as the config key studies.{study}.{PLAN.skipped[study]}.")
