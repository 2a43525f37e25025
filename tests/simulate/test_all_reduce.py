import pytest

from memorywall import InputError, Kernel, predict, vary
from memorywall.simulate.transfers import AllReduceConstants, all_reduce_seconds

LARGE = Kernel("all_reduce", "bf16", 8192, 8192, gpus=4)


def test_a_ring_sends_each_other_part_twice():
    ideal = AllReduceConstants(start_seconds=1, hop_seconds=0.5, efficiency=0.5, ramp_cost=0)
    assert all_reduce_seconds(400, 4, 100, ideal) == 1 + 2 * 0.5 + 2 * 300 / 50


def test_a_large_sum_waits_for_the_link():
    found = predict(LARGE, "h100-sxm")
    assert found.bound_by == "link" and found.seconds > 1.5 * LARGE.input_bytes / 450e9
    assert predict(LARGE, vary("h100-sxm", peer_link={"bandwidth": "225 GB/s"})).seconds > 1.7 * found.seconds
    assert predict(LARGE, "h100-pcie").seconds > 5 * found.seconds


def test_a_jetson_has_no_peer():
    with pytest.raises(InputError, match="only one"):
        predict(LARGE, "jetson-agx-orin-64gb")
