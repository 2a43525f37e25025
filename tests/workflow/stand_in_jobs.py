"""Takes the place of the kernel, the netCDF files and Sphinx: each job writes text made of what it read."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

import psutil


def kill_tree(top):
    """Windows has no process groups to kill. The caller may be in the tree, and so goes last."""
    for process in sorted([top, *top.children(recursive=True)], key=lambda it: it.pid == os.getpid()):
        with suppress(psutil.NoSuchProcess):
            process.kill()


def run_job(job, settings, output, inputs):
    faulty_job, _, fault = os.environ["FAULT"].partition(" ")
    if job == faulty_job and fault == "is edited under":
        Path("notes.txt").write_text("-1")
    text = make(job, settings, inputs)
    if job == faulty_job and fault == "fails":
        sys.exit("asked to fail")
    file = output / "page" if job == "run_page" else output
    file.parent.mkdir(parents=True, exist_ok=True)
    if job == faulty_job and fault.startswith("is killed"):
        file.write_text("half")
        this_job = psutil.Process()
        build = next(it for it in this_job.parents() if it.ppid() == int(os.environ["TEST_PID"]))
        kill_tree(build if fault == "is killed with the build" else this_job)
    file.write_text(text)
    if job == "run_study":
        output.with_suffix(".ipynb").write_text(text)


def make(job, settings, inputs):
    if job == "run_study":
        parameters, body = ("".join(it["source"]) for it in json.loads(inputs[0].read_text())["cells"])
        names = {}
        exec(parameters, names)
        exec(body, names := names | settings["injected"])
        return names["result"]
    if job == "run_page":
        return f"{inputs[0].read_text().split()[-1]} {inputs[1].read_text()}"
    if job == "render_book":
        pages = [Path(folder, "page") for folder in settings["pages"].values()]
        inputs = [Path("book/index.md"), *pages, *inputs]
    return " ".join(file.read_text() for file in inputs)
