"""What other people's traces hold besides known operators: transfers, NCCL, steps and custom kernels."""

import csv
import json
from pathlib import Path

import pytest

from memorywall import explain, load_program, predict, sweep

LINK_RECORDS = Path(__file__).parents[2] / "data/measurements/h100-sxm/link.csv"
HALF, INDEX = "c10::BFloat16", "long int"


class Trace:
    """Writes t.json. Each operator takes 100 µs on the host."""

    def __init__(self):
        self.events, self.now = [], 0

    def event(self, category, name, duration, details):
        common = {"ph": "X", "pid": 1, "tid": 1, "ts": self.now}
        self.events.append(common | {"cat": category, "name": name, "dur": duration, "args": details})

    def operator(self, name, *tensors):
        """A tensor is its type and then its shape."""
        self.now += 100
        self.launcher = self.now
        details = {"Input type": [it[0] for it in tensors], "Input Dims": [it[1:] for it in tensors]}
        self.event(
            "cpu_op", name, 90, details | {"External id": self.now, "Concrete Inputs": [""] * len(tensors)}
        )
        return self

    def launch(self, microseconds, name="k", call="cudaLaunchKernel", **details):
        self.now += 1
        ids = {"External id": self.launcher, "correlation": self.now}
        self.event("cuda_runtime", call, 1, ids)
        self.event("gpu_memcpy" if name.startswith("Memcpy") else "kernel", name, microseconds, ids | details)
        self.events[-1]["ts"] += 10**6  # the GPU lags behind the host
        return self

    def no_operator(self):
        self.now += 100
        self.launcher = None
        return self

    def matmul(self):
        return self.operator("aten::mm", (HALF, 8192, 4096), (HALF, 4096, 4096)).launch(400)

    def saved(self):
        Path("t.json").write_text(json.dumps({"traceEvents": self.events}))
        return "t.json"


@pytest.fixture
def trace(run):
    return Trace()


@pytest.fixture
def explained(run, trace):
    def explained(options="--json"):
        outcome = run(f"explain {trace.saved()} --device h100-sxm {options}")
        return outcome.json if options else outcome.words

    return explained


@pytest.mark.parametrize(
    ("name", "memory", "direction", "tolerance"),
    [
        ("Memcpy HtoD (Pinned -> Device)", "pinned", "to_device", 0.05),
        ("Memcpy DtoH (Device -> Pinned)", "pinned", "to_host", 0.05),
        ("Memcpy HtoD (Pageable -> Device)", "pageable", "to_device", 0.25),
        ("Memcpy DtoH (Device -> Pageable)", "pageable", "to_host", 0.45),
    ],
)
def test_a_transfer_takes_as_long_as_was_measured(trace, explained, name, memory, direction, tolerance):
    with LINK_RECORDS.open() as file:
        seconds = {
            (it["memory"], it["direction"], int(it["bytes"])): it["seconds"] for it in csv.DictReader(file)
        }
    trace.operator("aten::copy_", ("float", 2**26), ("float", 2**26)).launch(5000, name, "cudaMemcpyAsync")
    found = explained()
    assert found["seconds"] == pytest.approx(float(seconds[memory, direction, 2**28]), rel=tolerance)
    assert (found["bound_by"], found["transfer_bytes"], found["is_lower_bound"]) == (
        "host_link",
        2**28,
        False,
    )
    (row,) = found["by_operator"]
    assert row["operator"].startswith("transfer") and memory in row["operator"]
    assert row["measured_seconds"] == pytest.approx(5e-3) and found["expected_error"] is None
    assert "256 MiB over the host link" in explained("")


def test_a_transfer_follows_the_cards_link_and_needs_no_operator(trace):
    trace.matmul().no_operator().launch(9000, "Memcpy HtoD (Pinned -> Device)", "cudaMemcpy", bytes=10**9)
    pcie5, pcie4 = (explain(load_program(trace.saved()), it).summary for it in ("h100-sxm", "l4"))
    assert float(pcie4["transfer_seconds"] / pcie5["transfer_seconds"]) == pytest.approx(2, rel=0.03)


def test_a_copy_within_the_gpu_is_no_transfer_and_the_hosts_work_is_free(trace, explained):
    pair = ("float", 2**24), ("float", 2**24)
    trace.operator("aten::add", *pair).operator("aten::copy_", *pair)
    trace.launch(50, "Memcpy DtoD (Device -> Device)", "cudaMemcpyAsync")
    assert [(it["operator"], it["bound_by"]) for it in explained()["by_operator"]] == [("copy_", "dram")]


@pytest.mark.parametrize("launcher", ["record_param_comms", "engine::all_gather", None])
@pytest.mark.parametrize(
    ("kernel", "name"),
    [
        ("ncclDevKernel_AllGather_RING_LL(ncclDevComm*)", "NCCL all-gather"),
        ("ncclKernel_ReduceScatter_RING_LL_Sum_float", "NCCL reduce-scatter"),
        ("ncclDevKernel_Generic", "NCCL"),
    ],
)
def test_nccl_is_named_with_its_share(trace, explained, launcher, kernel, name):
    trace.matmul()
    (trace.operator(launcher, (HALF, 10**8)) if launcher else trace.no_operator()).launch(600, kernel)
    found = explained()
    assert found["unknown_work"] == [{"name": name, "kind": "nccl", "measured_share": pytest.approx(0.6)}]
    assert found["measured_outside_operators_seconds"] == pytest.approx(0, abs=1e-12)
    assert found["is_lower_bound"] and found["expected_error"] is None and found["kernels"] == 1
    assert "600 µs (60%) is NCCL" in explained("")
    assert float(explain(load_program("t.json"), "l4").summary["nccl_share"]) == pytest.approx(0.6)


@pytest.mark.parametrize(
    ("add", "name"),
    [
        (lambda it: it.no_operator().launch(100, call="cudaGraphLaunch"), "CUDA graphs"),
        (lambda it: it.no_operator().launch(100), "kernels outside operators"),
        (lambda it: it.operator("MyFunction", (HALF, 64)).launch(100), "MyFunction"),
        (lambda it: it.operator("my::attention", (HALF, 64)).launch(100), "my::attention"),
        (lambda it: it.operator("aten::cat", ("TensorList",)).launch(100), "cat over long lists"),
        (
            lambda it: it.operator("aten::copy_", (HALF, 8), (HALF, 8)).launch(100, "Memcpy PtoP"),
            "copies between GPUs",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::memorywall._base.errors.InputNote")
def test_work_that_is_not_predicted_makes_a_bound_in_every_interface(run, trace, explained, add, name):
    add(trace.matmul())
    found = explained()
    assert [(it["name"], it["measured_share"]) for it in found["unknown_work"]] == [
        (name, pytest.approx(0.2))
    ]
    assert found["is_lower_bound"] and found["unknown_could_matter"] and found["expected_error"] is None
    assert "time at least" in (words := explained("")) and "expect" not in words
    compared = run("compare t.json --devices l4,h100-sxm --json").json["devices"]
    assert [(it["rank"], it["is_lower_bound"], it["expected_error"]) for it in compared] == [
        (None, True, None)
    ] * 2
    assert "- h100-sxm ≥" in (words := run("compare t.json --devices l4,h100-sxm").words) and name in words
    program = load_program("t.json")
    assert sweep(predict, work=program, device=["l4", "h100-sxm"])["is_lower_bound"].all()
    report = explain(program, "h100-sxm")
    assert report.summary["is_lower_bound"] and "expected_error" not in report.summary
    assert report.unknown_work["name"].values.tolist() == [name]


@pytest.mark.parametrize(
    "tensors",
    [
        [(HALF, 10**5, 16, 1024), (HALF, 10**5, 16, 1024), (HALF, 32, 1024), (INDEX, 32)],
        [(HALF, 32, 1024), (HALF, 10**5, 16, 1024)],
        [(HALF, 10**5, 16, 1024)],
        [(HALF, 6000, 1024), (INDEX, 32)],
    ],
)
def test_a_custom_operator_is_not_charged_for_a_buffer_that_it_barely_touches(run, trace, explained, tensors):
    trace.matmul().operator("engine::store", *tensors).launch(3.5)
    found = explained()
    (row,) = (it for it in found["by_shape"] if it["operator"] == "engine::store")
    assert row["least_seconds"] <= row["seconds"] <= 3.5e-6
    assert found["is_lower_bound"] and found["expected_error"] and not found["unknown_could_matter"]
    assert [it["rank"] for it in run("compare t.json --devices l4,h100-sxm --json").json["devices"]] == [1, 2]


def test_a_compiled_kernel_that_had_the_time_is_charged_for_its_operands(trace, explained):
    trace.operator("triton_poi_fused_gelu_0", (HALF, 2**28), (HALF, 2**28)).launch(370)
    assert 2**30 / 3.35e12 < explained()["seconds"] < 370e-6


def test_steps_are_counted_without_what_lies_outside_them(run, trace, explained):
    trace.matmul()
    for step, matmuls in enumerate((1, 3, 0)):
        trace.now += 100
        trace.event("user_annotation", f"ProfilerStep#{step}", 101 * matmuls + 95, {})
        trace.event("gpu_user_annotation", f"ProfilerStep#{step}", 50, {})
        for _ in range(matmuls):
            trace.matmul()
    found = explained()
    assert (found["steps"], found["measured_seconds_per_step"]) == (2, pytest.approx(800e-6))
    assert found["seconds_per_step"] == pytest.approx(found["seconds"] * 2 / 5, rel=0.02)
    assert "2 ProfilerSteps" in (words := explained("")) and "800 µs measured" in words
    assert explain(load_program("t.json"), "l4").summary["steps"] == 2
    assert "with 2 ProfilerSteps" in run("compare t.json --devices l4").words


def test_without_the_gpus_events_a_collective_still_makes_a_bound(trace, explained):
    trace.operator("aten::neg", (HALF, 10**8)).operator("c10d::allreduce_", ("TensorList", [10**8]))
    trace.event("cpu_op", "record_param_comms", 10, {})
    found = explained()
    assert [it["name"] for it in found["unknown_work"]] == ["c10d::allreduce_"] and not found[
        "expected_error"
    ]


@pytest.mark.parametrize(
    ("kind", "size"),
    [
        ("c10::Float8_e5m2fnuz", 1),
        ("c10::Float8_e8m0fnu", 1),
        ("c10::Float4_e2m1fn_x2", 1),
        ("short unsigned int", 2),
        ("struct c10::Half", 2),
        ("c10::complex<c10::Half>", 4),
        ("unsigned long long", 8),
    ],
)
def test_rare_dtypes_are_read(trace, kind, size):
    trace.operator("aten::copy_", (kind, 1000), (kind, 1000))
    assert load_program(trace.saved()).calls[0].kernel.footprint_bytes == 2000 * size


def test_a_trace_that_cannot_be_predicted_is_told_why(run, trace):
    def refusal():
        return run(f"explain {trace.saved()} --device l4").refusal

    trace.operator("aten::view", (HALF, 8)).no_operator().launch(10, call="cudaGraphLaunch")
    assert "only CUDA graphs" in refusal()
    trace.operator("aten::neg", ("c10::Float6", 8))
    assert "unknown type 'c10::Float6'" in refusal()
    trace.event("Operator", "aten::neg", 5, {"Input Dims": [[8]], "Input type": ["float"]})
    trace.event("", "[memory]", 0, {"Device Type": 1, "Bytes": 512})
    assert "newer PyTorch" in refusal()
