import numpy as np
import pandas as pd
import pytest

from memorywall.hardware.catalogue import vary
from memorywall.hardware.fit import load_fit
from memorywall.simulate.exact.cache import Cache, CacheSimulator, Counts
from memorywall.simulate.kernels.tiling import Tiling
from memorywall.simulate.machines.machine import Machine
from memorywall.simulate.memory.traffic import tiled_miss_ratio, with_miss_ratios
from memorywall.workloads.ops.matmul import Matmul
from tests.simulate.reference_trace import product_trace


def layer_trace(tokens, width):
    machine = Machine(vary("t4", name="small", sms=8), load_fit("h100-sxm"))
    product, tiling = (
        Matmul("fp32", tokens, width, width, b_along_k=True),
        Tiling(machine.architecture.places["simt"], 32, 32, 8, 1),
    )
    return list(product_trace(product, tiling, machine))


def test_the_estimate_counts_write_misses_as_the_exact_simulator_does():
    simulator = CacheSimulator(Cache(64 * 1024), sms=8)
    exact = sum((simulator.run(*piece) for piece in layer_trace(256, 256)), Counts()) + simulator.flush()
    counters = {**vars(exact), "l2_sectors": exact.l2_sectors, "l2_miss_sectors": exact.l2_read_misses}
    ratios = with_miss_ratios(pd.DataFrame([counters])).iloc[0]
    assert exact.l2_write_misses > 0
    assert ratios["gpgpusim_ratio"] == pytest.approx(exact.l2_miss_ratio)
    assert ratios["fetch_ratio"] == ratios["miss_ratio"] < exact.l2_miss_ratio


@pytest.mark.parametrize("width", [64, 256])
@pytest.mark.parametrize("tokens", [1, 20, 32, 100, 256])
def test_the_tiled_ratio_is_the_weights_share_of_a_traces_loads_at_any_width(tokens, width):
    loads = sum(np.count_nonzero(~piece.writes) for piece in layer_trace(tokens, width))
    assert tiled_miss_ratio(tokens, 32) == pytest.approx(width * width * 4 / 32 / loads)
