from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from memorywall._base.errors import InputError
from memorywall.calibrate.microbenchmarks import read_microbenchmarks
from memorywall.hardware.catalogue import device_names, load_device
from memorywall.records.store import read_records
from memorywall.simulate.daxpy import DramTiming, simulate_daxpy

A100 = load_device("a100-sxm-40gb")
MEASUREMENTS = Path(__file__).parents[2] / "data" / "measurements"


# The target is 15% at every point. The H200, which no fit has seen, misses it at one.
@pytest.mark.parametrize(("name", "worst", "misses"), [("h100-sxm", 0.15, 0), ("h200-sxm", 0.17, 1)])
def test_error_on_the_recorded_curves_from_one_warp_up(name, worst, misses):
    device = load_device(name)
    dram = read_microbenchmarks(MEASUREMENTS / name, device).dram_timing(device)
    rows = read_records(MEASUREMENTS / name, "daxpy").query("threads >= 32")
    errors = []
    for row in rows.itertuples():
        launch = {"block_threads": row.block_threads, "registers_per_thread": row.registers_per_thread}
        run = simulate_daxpy(device, row.threads, row.unroll, dram=dram, **launch)
        errors.append(abs(run.bandwidth * row.seconds / row.bytes - 1))
    assert len(errors) >= 100
    assert max(errors) < worst
    assert sum(error > 0.15 for error in errors) <= misses
    assert sum(errors) / len(errors) < 0.05


def test_one_warp_waits_one_latency_a_turn():
    run = simulate_daxpy(A100, 32)
    assert run.stall_seconds == pytest.approx(404e-9, rel=0.03)
    assert 0.85 < run.bandwidth / (32 * 24 / 404e-9) < 1


def test_a_warp_waits_for_its_slowest_load():
    # The mean of the largest of four uniform draws lies four fifths of the way up.
    uniform = replace(DramTiming.published(A100), latency=((0, 1e-5), (1, 2e-5)))
    assert simulate_daxpy(A100, 32, 2, dram=uniform).stall_seconds == pytest.approx(1.8e-5, rel=0.01)


def test_one_thread_finds_three_elements_in_four_in_l1():
    assert simulate_daxpy(A100, 1).stall_seconds == pytest.approx((404e-9 + 3 * 27e-9) / 4, rel=0.02)


def test_a_full_memory_obeys_littles_law():
    run = simulate_daxpy(A100, 221_184)
    assert run.bandwidth == pytest.approx(1555e9, rel=0.07)
    assert run.stall_seconds == pytest.approx(221_184 * 24 / run.bandwidth, rel=0.15)


@pytest.mark.parametrize("name", [name for name in device_names() if load_device(name).kind == "gpu"])
def test_every_gpu_climbs_to_its_bandwidth_and_stays_under_the_bound(name):
    device = load_device(name)
    threads = [4, 64, 1024, 4 * device.sms * device.threads_per_sm]
    curve = [simulate_daxpy(device, count, 2).bandwidth for count in threads]
    assert curve == sorted(curve)
    littles_law = np.array(threads) * 2 * 24 / device.dram.latency  # two elements, of 24 bytes each
    assert all(curve <= np.minimum(littles_law, device.dram.bandwidth))
    assert curve[-1] > 0.9 * device.dram.bandwidth


def test_blocks_without_registers_wait_their_turn():
    # With a memory that never queues, bandwidth follows the resident threads: a quarter of them here.
    slow = replace(DramTiming.published(A100), latency=((0.5, 1e-3),))
    roomy, tight = (
        simulate_daxpy(A100, 221_184, dram=slow, registers_per_thread=count) for count in (32, 128)
    )
    assert (roomy.resident_threads, tight.resident_threads) == (221_184, 55_296)
    assert tight.bandwidth == pytest.approx(roomy.bandwidth / 4, rel=0.01)


def test_a_part_filled_last_wave_costs_a_whole_one():
    slow = replace(DramTiming.published(A100), latency=((0.5, 1e-3),))
    one, one_and_a_half = (
        simulate_daxpy(A100, threads, dram=slow).bandwidth for threads in (221_184, 331_776)
    )
    assert one_and_a_half == pytest.approx(0.75 * one, rel=0.01)


def test_the_seed_decides_the_run_and_barely_matters():
    first, again, other = (simulate_daxpy(A100, 27_648, seed=seed) for seed in (0, 0, 1))
    assert first == again != other
    assert first.bandwidth == pytest.approx(other.bandwidth, rel=0.02)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("xeon-8280", {"threads": 32}, "is a CPU"),
        ("t4", {"threads": 0}, "threads is 0"),
        ("t4", {"threads": 10**12}, "from 1 to"),
        ("t4", {"threads": 32, "unroll": 0}, "unroll is 0"),
        ("t4", {"threads": 32, "unroll": 100}, "Unroll less"),
        ("t4", {"threads": 4096, "block_threads": 2048}, "does not fit"),
    ],
)
def test_bad_input(name, arguments, message):
    with pytest.raises(InputError, match=message):
        simulate_daxpy(load_device(name), **arguments)
