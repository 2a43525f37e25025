"""Tilings read from kernel names, against grids that the hardware reported."""

import math
from pathlib import Path
from types import SimpleNamespace

import pytest

from memorywall.calibrate.validation.kernel_names import recorded_tiling
from memorywall.hardware.architecture import load_architecture
from memorywall.records.recorded_work import kernels_of
from memorywall.records.store import read_records
from memorywall.simulate.kernels.tiling import REDUCE, Tiling, cluster_grid
from memorywall.workloads.kernel import Kernel

HOPPER = load_architecture("hopper")
RECORDS = Path(__file__).parents[3] / "data" / "measurements" / "h100-sxm"


def row(kernel, grid, launches=1):
    return SimpleNamespace(
        kernel=kernel, grid=grid, block="384x1x1", cluster="1x1x1", blocks_per_sm=1, launches=launches
    )


def test_a_split_is_read_from_the_grid():
    # 25 tiles across are padded to 28 by clusters of 4, and 2 lie down: 56 tiles on 112 blocks.
    kernel = Kernel("gemm", "fp16", 128, 3200, 10880)
    tiling = recorded_tiling(
        kernel, row("nvjet_sm90_hsh_128x64_64x8_4x2_h_bz_splitK_NNT", "8x14x1", 2), HOPPER
    )
    assert tiling == Tiling(HOPPER.places["wgmma"], 64, 128, 64, 1, 2, 4, 2, REDUCE)


def test_an_unknown_kernel_has_no_tiling():
    assert recorded_tiling(Kernel("gemm", "fp16", 64, 64, 64), row("my_own_matmul", "1x1x1"), HOPPER) is None


@pytest.fixture(scope="module")
def recorded():
    rows = read_records(RECORDS, "kernel_times")
    rows = rows[rows["op"].isin(["gemm", "gemv", "linear"])]
    pairs = zip(rows.itertuples(), kernels_of(rows), strict=True)
    return [(it, kernel.matmul, recorded_tiling(kernel, it, HOPPER)) for it, kernel in pairs]


def test_all_but_one_recorded_product_in_a_thousand_has_a_known_kernel(recorded):
    assert sum(tiling is None for *_, tiling in recorded) < len(recorded) / 1000


def test_tiles_times_splits_give_the_recorded_grid(recorded):
    plain = [
        case
        for case in recorded
        if case[2] and HOPPER.families[case[2].family].name in ("ffma", "mma") and case[1].batch == 1
    ]
    assert len(plain) > 1000
    for it, product, tiling in plain:
        assert [*cluster_grid(product, tiling), tiling.split] == [int(side) for side in it.grid.split("x")]


def test_a_persistent_kernel_launches_a_block_a_tile_until_the_card_is_full(recorded):
    for it, product, tiling in recorded:
        if tiling and HOPPER.families[tiling.family].name == "wgmma" and tiling.split == 1:
            tiles = (
                math.prod(cluster_grid(product, tiling)) * tiling.cluster_m * tiling.cluster_n * product.batch
            )
            blocks = math.prod(map(int, it.grid.split("x")))
            assert blocks == tiles or 120 <= blocks < tiles
