"""Sizes from 1 to 2^40, for every op, GPU and precision: no prediction may break a physical bound."""

import math
import random
from functools import cache

import pytest

from memorywall import Kernel, Step, load_device, load_model, predict
from memorywall.hardware.catalogue import device_names
from memorywall.workloads.ops import OPS

GPUS = [name for name in device_names() if load_device(name).kind == "gpu"]
LAYOUTS = {"gemm": ("NN", "NT"), "gemv": ("NN", "TN")}
SLACK = 1 + 1e-6


def size(rng):
    return rng.choice(
        [1, 2**40, 2 ** rng.randint(0, 40), *(round(2 ** rng.uniform(0, top)) for top in (14, 14, 40))]
    )


def kernels(device, rng):
    for op in OPS:
        names = OPS[op].sizes
        for dtype in (it for it in device.precisions if it in (OPS[op].precisions or device.precisions)):
            sizes = {name: size(rng) for name in names}
            if op in ("gemm", "attention") and rng.random() < 0.5:
                sizes["batch"] = size(rng)
            yield Kernel(op, dtype, layout=rng.choice(LAYOUTS.get(op, ("NN",))), **sizes)


def steps(device, rng):
    for phase in ("prefill", "decode"):
        batch, context = rng.choice([1, 7, 2**16]), rng.choice([1, 333, 1024])
        yield Step(
            load_model("gpt2"), rng.choice(device.precisions), phase, batch, context, rng.choice([None, 8, 4])
        )


def least_work(work, device):
    """The seconds of arithmetic at the peak, and the bytes that must be read."""
    # Narrow products run on the fp32 pipes, and attention on whichever are fastest.
    pipes = device.precisions if getattr(work, "op", None) == "attention" else (work.dtype, "fp32")
    peak = max(map(device.peak_flops, pipes))
    if isinstance(work, Kernel):
        return work.flops / peak, work.input_bytes
    matrices = 12 * 12 * 768**2
    return 2 * matrices * work.tokens / peak, matrices * (work.weight_bits or 16) / 8


def bounds(work, device, state):
    prediction = predict(work, device, state)
    traffic, seconds = prediction.traffic, prediction.seconds * SLACK
    arithmetic_seconds, inputs = least_work(work, device)
    held = device.l2.capacity if state == "warm" else 0
    return {
        "finite": all(math.isfinite(value) and value >= 0 for value in (seconds, *traffic)),
        "positive": seconds > 0 and traffic.l2_sectors > 0,
        "arithmetic peak": seconds >= arithmetic_seconds,
        "DRAM peak": seconds >= (traffic.dram_read_bytes + traffic.dram_write_bytes) / device.dram.bandwidth,
        "inputs are read": traffic.dram_read_bytes * SLACK >= inputs - held,
        "L1 misses": traffic.l1_miss_sectors <= traffic.l1_sectors * SLACK,
        "L2 misses": traffic.l2_miss_sectors <= traffic.l2_sectors * SLACK,
    }


@cache
def outcomes():
    found = []
    for name in GPUS:
        device, rng = load_device(name), random.Random(name)
        for work in (*kernels(device, rng), *steps(device, rng)):
            state = rng.choice(["warm", "cold"])
            found.append(((name, work, state), bounds(work, device, state)))
    return found


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    "bound",
    [
        "finite",
        "positive",
        "arithmetic peak",
        "DRAM peak",
        "inputs are read",
        "L1 misses",
        "L2 misses",
    ],
)
def test_work_of_any_size_obeys(bound):
    assert [case for case, held in outcomes() if not held[bound]] == []
