"""The suite's PyTorch programs, on the CPU."""

import pytest

torch = pytest.importorskip("torch")

from memorywall.measure.subjects import task_programs  # noqa: E402


def test_the_tiled_cholesky_factors_its_matrix_and_the_residual_can_tell():
    program, residual = task_programs.cholesky(48, 4, "cpu")
    factor = program.run().outputs
    assert residual(factor) < 1e-14
    factor["A[2,1]"][3, 4] += 1e-6
    assert residual(factor) > 1e-10


@pytest.mark.parametrize("splits", [1, 4])
def test_the_training_step_has_autograds_gradients(splits):
    program, residual = task_programs.training(64, splits, "cpu", width=32)
    state = program.run().outputs
    assert residual(state) < 2e-3
    state["adam4"][1] *= 2
    assert residual(state) > 0.1
