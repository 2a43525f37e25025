"""The built-in graphs, run on numbers or counted by hand."""

import numpy as np
import pytest

from memorywall._base.errors import InputError
from memorywall.workloads import task_graph, tiled
from memorywall.workloads.training_step import training_step

TILES, SIDE = 4, 3
MATRIX = np.random.default_rng(0).normal(size=(TILES * SIDE, TILES * SIDE))
DEFINITE = MATRIX @ MATRIX.T + 10 * np.eye(TILES * SIDE)


def execute(graph, kernels, **matrices):
    """Each kernel sees only the tiles that its task declares."""

    def tile(name):
        i, j = (int(index) * SIDE for index in name[2:-1].split(","))
        return matrices[name[0]][i : i + SIDE, j : j + SIDE]

    for task in graph.tasks.values():
        tile(*task.writes)[:] = kernels(task.name)(*map(tile, task.reads))


def test_cholesky_factorises():
    kernels = {
        "potrf": np.linalg.cholesky,
        "trsm": lambda diagonal, a: a @ np.linalg.inv(diagonal).T,
        "syrk": lambda a, c: c - a @ a.T,
        "gemm": lambda a, b, c: c - a @ b.T,
    }
    graph, result = tiled.cholesky(TILES, 8, potrf=1, trsm=1, syrk=1, gemm=1), DEFINITE.copy()
    execute(graph, lambda name: kernels[name.split("(")[0]], A=result)
    assert (len(graph.tasks), len(graph.arrays)) == (20, 10)
    assert np.tril(result) == pytest.approx(np.linalg.cholesky(DEFINITE))


def test_lu_factorises():
    def lower(a):
        return np.tril(a, -1) + np.eye(len(a))

    def getrf(a):
        for k in range(SIDE):
            a[k + 1 :, k] /= a[k, k]
            a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
        return a

    def kernel(name):
        if not name.startswith("trsm"):
            return getrf if name.startswith("getrf") else lambda a, b, c: c - a @ b
        if name[5] < name[7]:
            return lambda diagonal, a: np.linalg.solve(lower(diagonal), a)
        return lambda diagonal, a: a @ np.linalg.inv(np.triu(diagonal))

    result = DEFINITE.copy()
    execute(tiled.lu(TILES, 8, getrf=1, trsm=1, gemm=1), kernel, A=result)
    assert lower(result) @ np.triu(result) == pytest.approx(DEFINITE)


def test_the_product_multiplies():
    result = MATRIX.copy()
    graph = tiled.matrix_product(TILES, 8, gemm=1)
    execute(graph, lambda name: lambda a, b, c: c + a @ b, A=MATRIX, B=DEFINITE, C=result)
    assert result == pytest.approx(MATRIX + MATRIX @ DEFINITE)


@pytest.mark.parametrize("splits", [1, 4])
def test_a_training_step_does_three_products_a_layer_but_two_for_the_first(splits):
    def teraflops(kernel):
        return 2e-12 * kernel.m * kernel.n * kernel.k * (kernel.op == "gemm")

    graph = training_step(teraflops, splits=splits)
    graph.check_complete()
    expected = 2e-12 * 2**18 * 4096 * (2 * 64 + 3 * 7 * 4096 + 3 * 16)
    assert sum(task.seconds for task in graph.tasks.values()) == pytest.approx(expected)
    assert graph.arrays["x1[0]"].bytes == 2**31 // splits


def test_the_python_api_keeps_the_limit_on_size(monkeypatch):
    monkeypatch.setattr(task_graph, "MAX_TASKS", 26)
    with pytest.raises(InputError, match="limit of 26 tasks"):
        tiled.matrix_product(3, 8, gemm=1)
