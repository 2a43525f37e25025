import ctypes
from dataclasses import replace

import numpy as np
import pytest

from memorywall._base.errors import InputError
from memorywall.measure.harness.job import Skipped, SuiteOptions
from memorywall.measure.harness.native import CallLoop
from memorywall.measure.subjects.cpu_blas import FortranScript, find_libraries
from memorywall.measure.suites import offload
from memorywall.measure.suites.offload import finer_sizes
from memorywall.workloads.blas import ITERATIONS, BlasCall, shape_named


@pytest.fixture(scope="module")
def library():
    return find_libraries(None)[0][0]


def test_a_script_makes_its_calls_in_order_and_reports_a_failure():
    seen = []
    note = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * 14)(
        lambda *args: seen.append(args[-1]) or args[0]
    )
    address = ctypes.cast(note, ctypes.c_void_p).value
    before, loop, after = ([(address, *[0] * 13, mark)] for mark in (1, 2, 3))
    CallLoop(loop, before, after).seconds(3)
    assert seen == [1, 2, 2, 2, 3]
    with pytest.raises(RuntimeError, match="status 7"):
        CallLoop([(address, 7)]).seconds(1)


@pytest.mark.parametrize("work", [BlasCall("gemm", "fp32", 3, 5, 7), BlasCall("gemv", "fp64", 3, 5, 0)])
def test_the_cpu_multiplies_by_columns(library, work):
    rng = np.random.default_rng(1)
    a, b, c = (rng.standard_normal(count, f"float{work.dtype[2:]}") for count in work.elements)
    FortranScript(library, work, [a, b, c]).seconds(2)
    matrix = a.reshape(work.m, -1, order="F")
    assert c == pytest.approx((matrix @ b.reshape(matrix.shape[1], -1, order="F")).ravel("F"), abs=1e-5)


def test_fine_sizes_go_where_the_crossings_are():
    coarse = [2**power for power in range(13)]
    fine = finer_sizes(coarse, [256] * 30 + [None] * 20, 5)
    assert len(set(fine) - set(coarse)) == 5
    assert sum(128 < size < 256 for size in fine) >= 3
    assert len({size.bit_length() for size in finer_sizes(coarse, [], 6)}) == 6


@pytest.fixture
def small_job(monkeypatch, library):
    monkeypatch.setattr(offload, "LARGEST_DIMENSION", 400)
    monkeypatch.setattr(offload, "_LONG_SECONDS", 1e-4)

    def make(used=library):
        monkeypatch.setattr(offload, "find_libraries", lambda _: ([used], []))
        return offload.offload_job(SuiteOptions(), with_gpu=False, shapes=[shape_named("gemv", "d,32")])

    return make


def test_without_a_gpu_the_cpu_half_runs_and_resumes(small_job, library, capsys):
    job = small_job()
    assert "only the CPU is timed" in capsys.readouterr().err
    todo = job.cases[7:]
    rows = [{**case, **result} for case, result in zip(todo, job.measure(todo), strict=True)]
    assert {(row["library"], row["threads"], row["transfer"]) for row in rows} == {
        (library.name, library.threads, "none")
    }
    sizes = {row["m"] for row in rows if row["dtype"] == "fp64"}
    assert len(sizes) == 13 + 15 and {1, 4096} <= sizes
    assert all(row["calls"] in ITERATIONS and row["calls"] <= row["iterations"] for row in rows)


def test_a_library_that_computes_nothing_is_skipped(small_job, library):
    idle = ctypes.CFUNCTYPE(None)(lambda: None)
    addresses = dict.fromkeys(library.addresses, ctypes.cast(idle, ctypes.c_void_p).value)
    job = small_job(replace(library, addresses=addresses))
    assert all(isinstance(it, Skipped) and "float64 reference" in it.reason for it in job.measure(job.cases))


def test_a_file_that_is_no_blas_is_refused(tmp_path):
    (tmp_path / "libblas.so").write_text("text")
    with pytest.raises(InputError, match=r"--blas.*dgemm_"):
        find_libraries(tmp_path / "libblas.so")
