"""Dense linear algebra on square tiles, as task graphs in the textbook's order.

`tiles` is the number of tiles a side. The other keywords give the seconds of one tile's kernel.
"""

from itertools import product

from memorywall.workloads.kernel import whole_size
from memorywall.workloads.task_graph import TaskGraph


def cholesky(
    tiles: int, tile_bytes: int, *, potrf: float, trsm: float, syrk: float, gemm: float
) -> TaskGraph:
    """Builds A = L Lᵀ in place, right-looking. Only the lower triangle is declared."""
    graph, tiles = TaskGraph(), whole_size("tiles", tiles)
    a = {
        (i, j): graph.add_array(f"A[{i},{j}]", tile_bytes, input=True, output=True)
        for i in range(tiles)
        for j in range(i + 1)
    }
    for k in range(tiles):
        _update(graph, f"potrf({k})", potrf, a[k, k])
        for i in range(k + 1, tiles):
            _update(graph, f"trsm({i},{k})", trsm, a[i, k], a[k, k])
        for j in range(k + 1, tiles):
            _update(graph, f"syrk({j},{k})", syrk, a[j, j], a[j, k])
            for i in range(j + 1, tiles):
                _update(graph, f"gemm({i},{j},{k})", gemm, a[i, j], a[i, k], a[j, k])
    return graph


def lu(tiles: int, tile_bytes: int, *, getrf: float, trsm: float, gemm: float) -> TaskGraph:
    """Builds A = L U in place, right-looking, without pivoting."""
    graph, tiles = TaskGraph(), whole_size("tiles", tiles)
    a = _matrix(graph, "A", tiles, tile_bytes, output=True)
    for k in range(tiles):
        rest = range(k + 1, tiles)
        _update(graph, f"getrf({k})", getrf, a[k, k])
        for i, j in [(k, j) for j in rest] + [(i, k) for i in rest]:
            _update(graph, f"trsm({i},{j})", trsm, a[i, j], a[k, k])
        for j, i in product(rest, rest):
            _update(graph, f"gemm({i},{j},{k})", gemm, a[i, j], a[i, k], a[k, j])
    return graph


def matrix_product(tiles: int, tile_bytes: int, *, gemm: float) -> TaskGraph:
    """Builds C += A B, one tile of C after another."""
    graph, tiles = TaskGraph(), whole_size("tiles", tiles)
    a, b, c = (_matrix(graph, name, tiles, tile_bytes, output=name == "C") for name in "ABC")
    for i, j, k in product(range(tiles), repeat=3):
        _update(graph, f"gemm({i},{j},{k})", gemm, c[i, j], a[i, k], b[k, j])
    return graph


def _matrix(graph: TaskGraph, name: str, tiles: int, size: int, output: bool) -> dict[tuple[int, int], str]:
    return {
        (i, j): graph.add_array(f"{name}[{i},{j}]", size, input=True, output=output)
        for i in range(tiles)
        for j in range(tiles)
    }


def _update(graph: TaskGraph, name: str, seconds: float, target: str, *operands: str) -> None:
    graph.add_task(name, seconds, reads=(*operands, target), writes=(target,))
