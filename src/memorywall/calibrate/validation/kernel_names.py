"""Reads the tiling that cuBLAS chose from a record's kernel name, grid and helper kernels."""

import math
import re
from typing import Any

from memorywall.hardware.architecture import Architecture
from memorywall.simulate.kernels.tiling import NONE, REDUCE, SERIAL, STREAM, Tiling, cluster_grid
from memorywall.workloads.kernel import Kernel
from memorywall.workloads.ops.products import Matmul

# cuBLAS is column-major, so what it calls M is usually our n.
_NVJET = re.compile(r"nvjet_(?:sm\d+_)?[a-z]+_(\d+)x(\d+)_(\d+)x\d+_(\d+)x(\d+)_")
_XMMA = re.compile(r"(sm\d+)_xmma_gemm_\w+?_([nt][nt])_n_tilesize(\d+)x(\d+)x(\d+)")
_CUTLASS = re.compile(r"cutlass_\d+_(\w+?)_(\d+)x(\d+)_(\d+)x\d+_[nt][nt]_align(\d+)")
_THIN = re.compile(r"gemmSN_([NT])N_kernel<\w+, (?:\d+, ){4}(\d+)")
_FLASH = re.compile(r"Flash_fwd_kernel_traits<(\d+), (\d+), (\d+)")
_LARGE_K = re.compile(r"sgemm_largek\w*<\w+, \w+, (\d+), (\d+)")


def recorded_tiling(kernel: Kernel, row: Any, architecture: Architecture) -> Tiling | None:
    """None where the name gives no tiling, or one of a family that the architecture does not list."""
    named = _named_tiling(product, row) if (product := kernel.matmul) else _flash_tiling(row)
    if named is None or named.family not in architecture.places:
        return None
    return named._replace(family=architecture.places[named.family])


def _named_tiling(product: Matmul, row: Any) -> Tiling | None:
    """With its family's name in place of its number."""
    grid, block, cluster = (
        [int(size) for size in text.split("x")] for text in (row.grid, row.block, row.cluster)
    )
    resident = max(int(row.blocks_per_sm), 1)
    if found := _NVJET.search(row.kernel):
        n, m, k, cluster_n, cluster_m = map(int, found.groups())
        tiling = Tiling(
            "wgmma_fp8" if product.dtype == "fp8" else "wgmma", m, n, k, resident, cluster_m, cluster_n
        )
        if "splitK" in row.kernel:
            return tiling._replace(split=max(math.prod(grid) // _tiles(product, tiling), 2), join=REDUCE)
        return tiling
    if (found := _XMMA.search(row.kernel)) and "warpgroup" in row.kernel:
        first, second, k = map(int, found.groups()[2:])
        tiling = Tiling("wgmma_tf32", first, second, k, resident, cluster[1], cluster[0])
        if found[2].startswith("n"):
            tiling = Tiling(tiling.family, second, first, k, resident, cluster[0], cluster[1])
        if "segment_k_on" in row.kernel:
            return tiling._replace(
                split=max(round(math.prod(grid) / _tiles(product, tiling)), 1), join=STREAM
            )
        return tiling
    shape = _plain_shape(product, row.kernel, grid, block)
    if shape is None:
        return None
    family, m, n, k = shape
    split = max(grid[2] // product.batch, 1)
    join = NONE if split == 1 else REDUCE if row.launches > 1 and "largek" not in row.kernel else SERIAL
    return Tiling(family, m, n, k, resident, split=split, join=join)


def _flash_tiling(row: Any) -> Tiling | None:
    if not (found := _FLASH.search(row.kernel)):
        return None
    width, queries, keys = map(int, found.groups())
    split = int(row.grid.split("x")[1]) if row.launches > 1 else 1
    return Tiling(
        "flash_mma", queries, keys, width, row.blocks_per_sm, 1, 1, split, REDUCE if split > 1 else NONE
    )


def _tiles(product: Matmul, tiling: Tiling) -> int:
    return int(math.prod(cluster_grid(product, tiling))) * tiling.cluster_m * tiling.cluster_n * product.batch


def _plain_shape(
    product: Matmul, name: str, grid: list[int], block: list[int]
) -> tuple[str, int, int, int] | None:
    """The family and tile of a kernel without clusters."""
    if found := _XMMA.search(name):
        m, n, k = map(int, found.groups()[2:])
        if "ffma" in name:
            return "ffma", m, n, k
        if "tf32" in name:
            return "mma_tf32_narrow", m, n, k
        return "mma_fp64_narrow" if "aligna8" in name else "mma", m, n, k
    if found := _CUTLASS.search(name):
        n, m, k, alignment = map(int, found.groups()[1:])
        if "simt" in found[1]:
            family = "simt" if m * n >= 128 * 128 else "simt_small"
        elif "wmma" in found[1]:
            family = "wmma"
        elif product.dtype == "fp64":
            family = "mma_fp64_narrow"
        elif product.dtype == "tf32":
            family = "mma_tf32" if alignment == 4 else "mma_tf32_narrow"
        else:
            family = "mma_narrow" if alignment > 1 else "mma"
        return family, m, n, k
    if found := re.search(r"cutlass_75_tensorop\w+?_(\d+)x(\d+)_[nt][nt]_align1", name):
        return "mma_scalar", int(found[2]), int(found[1]), 32
    if found := _THIN.search(name):
        return ("thin", int(found[2]), 8, 128) if found[1] == "T" else ("thin_columns", int(found[2]), 64, 32)
    if found := _LARGE_K.search(name):
        return "simt_small", 2 ** int(found[2]), 2 ** int(found[1]), 16
    if "gemv" in name and product.m == 1:
        rows = 2 ** max(math.ceil(math.log2(product.n / grid[0])), 0)
        if product.element_bytes == 2:
            family = "gemv_half"
        elif not product.b_along_k:
            family = "gemv_columns"
        elif "gemv2T" in name:
            family = "gemv_rows"
        else:
            family = "gemv_serial" if product.dtype == "fp64" and block[:2] == [32, 4] else "gemv_warps"
        return family, 1, rows, max(4 * math.prod(block) // rows, 1)
    return None
