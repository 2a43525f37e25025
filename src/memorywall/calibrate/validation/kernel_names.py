"""Reads the tiling that cuBLAS chose from a record's kernel name, grid and helper kernels."""

import math
import re
from typing import Any

from memorywall.hardware.architecture import Architecture
from memorywall.simulate.kernels.tiling import NONE, REDUCE, SERIAL, STREAM, Tiling, cluster_grid
from memorywall.workloads.kernel import Kernel
from memorywall.workloads.ops.matmul import Matmul

# cuBLAS is column-major, so what it calls M is usually our n.
_NVJET = re.compile(r"nvjet_(?:sm\d+_)?[a-z]+_(\d+)x(\d+)_(\d+)x\d+_(\d+)x(\d+)_")
_XMMA = re.compile(r"(sm\d+)_xmma_gemm_\w+?_([nt][nt])_n_tilesize(\d+)x(\d+)x(\d+)")
_CUTLASS = re.compile(r"cutlass_\d+_(\w+?)_(\d+)x(\d+)_(\d+)x\d+_[nt][nt]_align(\d+)")
_THIN = re.compile(r"gemmSN_([NT])N_kernel<\w+, (?:\d+, ){4}(\d+)")
_FLASH = re.compile(r"Flash_fwd_kernel_traits<(\d+), (\d+), (\d+)")
_LARGE_K = re.compile(r"sgemm_largek\w*<\w+, \w+, (\d+), (\d+)")


def recorded_tiling(kernel: Kernel, row: Any, architecture: Architecture) -> Tiling | None:
    """Returns the tiling that ran, or None if the name gives none that the architecture lists."""
    named = _named_tiling(matmul, row) if (matmul := kernel.matmul) else _flash_tiling(row)
    if named is None or named.family not in architecture.places:
        return None
    return named._replace(family=architecture.places[named.family])


def _named_tiling(matmul: Matmul, row: Any) -> Tiling | None:
    """Reads a matmul's tiling, with its family's name in place of its number."""
    grid, block, cluster = (
        [int(size) for size in text.split("x")] for text in (row.grid, row.block, row.cluster)
    )
    resident = max(int(row.blocks_per_sm), 1)
    if match := _NVJET.search(row.kernel):
        n, m, k, cluster_n, cluster_m = map(int, match.groups())
        tiling = Tiling(
            "wgmma_fp8" if matmul.dtype == "fp8" else "wgmma", m, n, k, resident, cluster_m, cluster_n
        )
        if "splitK" in row.kernel:
            return tiling._replace(split=max(math.prod(grid) // _tiles(matmul, tiling), 2), join=REDUCE)
        return tiling
    if (match := _XMMA.search(row.kernel)) and "warpgroup" in row.kernel:
        first, second, k = map(int, match.groups()[2:])
        tiling = Tiling("wgmma_tf32", first, second, k, resident, cluster[1], cluster[0])
        if match[2].startswith("n"):
            tiling = Tiling(tiling.family, second, first, k, resident, cluster[0], cluster[1])
        if "segment_k_on" in row.kernel:
            return tiling._replace(split=max(round(math.prod(grid) / _tiles(matmul, tiling)), 1), join=STREAM)
        return tiling
    shape = _plain_shape(matmul, row.kernel, grid, block)
    if shape is None:
        return None
    family, m, n, k = shape
    split = max(grid[2] // matmul.batch, 1)
    join = NONE if split == 1 else REDUCE if row.launches > 1 and "largek" not in row.kernel else SERIAL
    return Tiling(family, m, n, k, resident, split=split, join=join)


def _flash_tiling(row: Any) -> Tiling | None:
    if not (match := _FLASH.search(row.kernel)):
        return None
    width, queries, keys = map(int, match.groups())
    split = int(row.grid.split("x")[1]) if row.launches > 1 else 1
    return Tiling(
        "flash_mma", queries, keys, width, row.blocks_per_sm, 1, 1, split, REDUCE if split > 1 else NONE
    )


def _tiles(matmul: Matmul, tiling: Tiling) -> int:
    return int(math.prod(cluster_grid(matmul, tiling))) * tiling.cluster_m * tiling.cluster_n * matmul.batch


def _plain_shape(
    matmul: Matmul, name: str, grid: list[int], block: list[int]
) -> tuple[str, int, int, int] | None:
    """Reads the family and tile of a kernel without clusters."""
    if match := _XMMA.search(name):
        m, n, k = map(int, match.groups()[2:])
        if "ffma" in name:
            return "ffma", m, n, k
        if "tf32" in name:
            return "mma_tf32_narrow", m, n, k
        return "mma_fp64_narrow" if "aligna8" in name else "mma", m, n, k
    if match := _CUTLASS.search(name):
        n, m, k, alignment = map(int, match.groups()[1:])
        if "simt" in match[1]:
            family = "simt" if m * n >= 128 * 128 else "simt_small"
        elif "wmma" in match[1]:
            family = "wmma"
        elif matmul.dtype == "fp64":
            family = "mma_fp64_narrow"
        elif matmul.dtype == "tf32":
            family = "mma_tf32" if alignment == 4 else "mma_tf32_narrow"
        else:
            family = "mma_narrow" if alignment > 1 else "mma"
        return family, m, n, k
    if match := re.search(r"cutlass_75_tensorop\w+?_(\d+)x(\d+)_[nt][nt]_align1", name):
        return "mma_scalar", int(match[2]), int(match[1]), 32
    if match := _THIN.search(name):
        return ("thin", int(match[2]), 8, 128) if match[1] == "T" else ("thin_columns", int(match[2]), 64, 32)
    if match := _LARGE_K.search(name):
        return "simt_small", 2 ** int(match[2]), 2 ** int(match[1]), 16
    if "gemv" in name and matmul.m == 1:
        rows = 2 ** max(math.ceil(math.log2(matmul.n / grid[0])), 0)
        if matmul.element_bytes == 2:
            family = "gemv_half"
        elif not matmul.b_along_k:
            family = "gemv_columns"
        elif "gemv2T" in name:
            family = "gemv_rows"
        else:
            family = "gemv_serial" if matmul.dtype == "fp64" and block[:2] == [32, 4] else "gemv_warps"
        return family, 1, rows, max(4 * math.prod(block) // rows, 1)
    return None
