"""Solvers, sorts and quantised matmuls, against records that their fit never read."""

import json
from pathlib import Path

import pytest

from memorywall import InputError, Kernel, load_device, predict
from memorywall.records.recorded_work import expressions_of
from memorywall.records.store import read_records
from memorywall.workloads.operand import Stored

RECORDS = Path(__file__).parents[2] / "data" / "measurements"


@pytest.mark.parametrize(
    ("kernel", "flops", "size"),
    [
        (Kernel("potrf", "fp64", n=300), 9_000_000, 8 * 300 * 300),
        (Kernel("trsm", "fp32", 100, 7), 70_000, 4 * (100 * 100 + 100 * 7)),
        (Kernel("syrk", "fp64", n=10, k=5), 550, 8 * (10 * 5 + 10 * 10)),
        (Kernel("potrf", "fp32", n=30, batch=4), 36_000, 4 * 4 * 30 * 30),
    ],
)
def test_a_solver_has_lapacks_flops_and_works_in_place(kernel, flops, size):
    assert (kernel.flops, kernel.footprint_bytes) == (flops, size)


def test_a_solver_refuses_a_precision_that_cusolver_lacks():
    with pytest.raises(InputError, match="potrf has no bf16"):
        Kernel("potrf", "bf16", n=64)


def test_potrf_and_trsm_take_as_long_as_the_tiles_of_the_measured_cholesky():
    rows = read_records(RECORDS / "h100-sxm", "tile_kernels").query("op in ('potrf', 'trsm')")
    rows = rows.query("size >= 2048")  # the times of smaller tiles include Python's
    assert len(rows) >= 8
    for row in rows.itertuples():
        kernel = Kernel(row.op, "fp64", row.size if row.op == "trsm" else 1, row.size)
        assert predict(kernel, "h100-sxm").seconds == pytest.approx(row.seconds, rel=0.45), row


def test_a_card_with_few_fp64_units_factorises_at_their_rate():
    kernel = Kernel("potrf", "fp64", n=16384)
    found = predict(kernel, "rtx-4090")
    assert 1 < found.seconds / (16384**3 / 3 / load_device("rtx-4090").peak.fp64) < 1.5
    assert (found.bound_by, found.expected_error) == ("compute", None)


def test_a_solver_quotes_its_own_error_and_not_a_matmuls():
    matmul = predict(Kernel("gemm", "fp64", 4096, 4096, 4096), "h100-sxm").expected_error
    for load in ("burst", "sustained"):
        assert predict(Kernel("potrf", "fp64", n=4096), "h100-sxm", load=load).expected_error > 1.5 * matmul


@pytest.mark.parametrize("card", ["h100-sxm", "h200-sxm"])
def test_fresh_expressions_are_known_work_with_the_error_that_is_quoted(card):
    rows = read_records(RECORDS / card, "expression_times").query("suite == 'fresh_expressions'")[::4]
    found = [predict(it, card, load="burst") for it in expressions_of(rows)]
    errors = abs([it.seconds for it in found] / rows["seconds"] - 1)
    assert not any(it.is_lower_bound for it in found)
    assert errors.mean() == pytest.approx(
        predict(Kernel("potrf", "fp32", n=512), card).expected_error, abs=0.03
    )
    assert errors.mean() < 0.2


def test_the_ops_sort_and_top_k_take_as_long_as_pytorchs_on_large_arrays():
    rows = read_records(RECORDS / "h100-sxm", "expression_times").query(
        "suite == 'fresh_expressions' and family in ('sort', 'top-k')"
        " and dtype == 'float32' and seconds > 3e-4"
    )
    assert len(rows) >= 10
    for row in rows.itertuples():
        kernel = Kernel(row.family.replace("-", "_"), "fp32", **json.loads(row.sizes))
        assert predict(kernel, "h100-sxm").seconds == pytest.approx(row.seconds, rel=0.5), row.sizes


def quantised(m, precision):
    return Kernel("gemm", "bf16", m, 8192, 8192, "NT", stored=(Stored("B", precision),))


def test_one_row_of_4_bit_weights_takes_as_long_as_pytorchs_kernel():
    rows = read_records(RECORDS / "h100-sxm", "expression_times").query("suite == 'fresh_expressions'")
    rows = rows[rows["expression"].str.contains("int4pack") & rows["sizes"].str.contains('"m": 1,')]
    assert len(rows) >= 4
    for row in rows.itertuples():
        kernel = Kernel("gemm", "bf16", layout="NT", stored=(Stored("B", "int4"),), **json.loads(row.sizes))
        assert predict(kernel, "h100-sxm").seconds == pytest.approx(row.seconds, rel=0.35, abs=3e-6), (
            row.sizes
        )


def test_widening_hides_behind_a_large_matmul_and_never_speeds_it_up():
    plain = predict(Kernel("gemm", "bf16", 8192, 8192, 8192, "NT"), "a100-sxm-80gb").seconds
    assert 0.9 < predict(quantised(8192, "int4"), "a100-sxm-80gb").seconds / plain < 1.2
