import gzip
import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from memorywall import InputError, load_program, predict
from memorywall._base.errors import InputNote
from memorywall.records import programs
from memorywall.records.foreign.trace import program as trace_program

PROGRAMS = Path(__file__).parents[2] / "data/measurements/h100-sxm/programs"


def operator(name, start, end, *arguments, thread=1):
    """An argument is (type, shape) for a tensor, or else a number's text."""
    typed = [("Scalar", [], it) if isinstance(it, str) else (*it, "") for it in arguments]
    details = {
        key: [it[place] for it in typed]
        for place, key in enumerate(("Input type", "Input Dims", "Concrete Inputs"))
    }
    event = {
        "ph": "X",
        "cat": "cpu_op",
        "name": name,
        "pid": 1,
        "tid": thread,
        "ts": start,
        "dur": end - start,
    }
    return event | {"args": {"External id": start, **(details if arguments else {})}}


def kernel(launcher, microseconds, name="k"):
    return {
        "ph": "X",
        "cat": "kernel",
        "name": name,
        "ts": 0,
        "dur": microseconds,
        "args": {"External id": launcher},
    }


@pytest.fixture
def traced(tmp_path):
    def load(*events):
        (tmp_path / "t.json").write_text(json.dumps({"traceEvents": events}))
        return load_program(tmp_path / "t.json")

    return load


def wide(*shape):
    return "float", shape


def half(*shape):
    return "c10::BFloat16", shape


def test_under_autocast_the_inner_product_and_its_casts_count(traced):
    program = traced(
        operator("aten::mm", 0, 100, wide(64, 32), wide(32, 16)),
        operator("aten::to", 10, 30, wide(64, 32), "15"),
        operator("aten::copy_", 20, 25, half(64, 32), wide(64, 32), "False"),
        operator("aten::mm", 40, 90, half(64, 32), half(32, 16)),
        operator("aten::view", 110, 120, half(64, 16)),
        *(kernel(20, 2), kernel(40, 5), kernel(40, 1), kernel(999, 3)),
    )
    assert [(it.name, it.kernel.dtype) for it in program.calls] == [("copy_", "fp32"), ("mm", "bf16")]
    assert program.measured_call_seconds == pytest.approx([2e-6, 6e-6])
    assert program.measured_seconds == pytest.approx(11e-6)


@pytest.mark.parametrize("groups", [1, 2])
def test_an_optimisers_hidden_lists_are_the_gradients(traced, groups):
    gradients = [
        operator("torch::autograd::AccumulateGrad", 10 + it, 11 + it, half(1000), thread=2)
        for it in range(40)
    ]
    updates = [
        operator("aten::_foreach_add_", 110 + 10 * it, 115 + 10 * it, *[("TensorList", [])] * 2, "1")
        for it in range(groups)
    ]
    step = operator("Optimizer.step#SGD.step", 100, 200) | {"cat": "user_annotation"}
    program = traced(
        operator("ProfilerStep#1", 0, 300) | {"cat": "user_annotation"}, step, *updates, *gradients
    )
    assert (
        sum(it.bytes for call in program.calls for it in call.kernel.operands if it.written) == 40 * 1000 * 2
    )


@pytest.mark.parametrize(("launcher", "dtype"), [(0, "tf32"), (10, "fp32")])
def test_only_a_products_kernel_says_that_tf32_is_allowed(traced, launcher, dtype):
    events = operator("aten::mm", 0, 9, wide(8, 8), wide(8, 8)), operator("aten::cudnn_convolution", 10, 19)
    assert (
        traced(*events, kernel(launcher, 1, "sm90_xmma_gemm_f32f32_tf32f32")).calls[0].kernel.dtype == dtype
    )


@pytest.mark.parametrize(("end", "unknown"), [(30, []), (9000, ["rare_solver"])])
def test_in_a_cpus_trace_an_operator_with_time_of_its_own_is_more_than_those_within_it(traced, end, unknown):
    program = traced(
        operator("aten::rare_solver", 0, end, wide(64, 64)), operator("aten::neg", 10, 19, wide(64))
    )
    assert [it.name for it in predict(program, "h100-sxm").unknown_work] == unknown


def test_the_peak_is_given_where_it_was_traced(traced):
    events = [
        {"ph": "i", "name": "[memory]", "args": {"Device Type": kind, "Total Allocated": size}}
        for kind, size in ((1, 500), (1, 900), (0, 5000), (1, 100))
    ]
    assert predict(traced(operator("aten::neg", 0, 9, wide(8)), *events), "t4").footprint_bytes == 900


@pytest.mark.parametrize(
    ("events", "message"),
    [
        ([operator("aten::mm", 0, 9)], "without shapes.*record_shapes=True"),
        ([kernel(0, 1)], "without operators"),
        ([operator("aten::view", 0, 9, wide(8))], "no operator that would launch"),
        ([operator("aten::neg", 0, 9, wide(-8))], "bad shape"),
        ([operator(None, 0, 9, wide(8))], "lacks its name"),
    ],
)
def test_a_trace_that_cannot_be_used_gets_the_mend(traced, events, message):
    with pytest.raises(InputError, match=message):
        traced(*events)


def test_the_limits_are_held(traced, monkeypatch):
    events = [operator("aten::neg", 10 * it, 10 * it + 9, wide(it + 1)) for it in range(5)]
    monkeypatch.setattr(trace_program, "MAX_DISTINCT_OPERATORS", 4)
    with pytest.raises(InputError, match="limit of 4 operators"):
        traced(*events)
    monkeypatch.setattr(programs, "MAX_FILE_BYTES", 2**10)
    with pytest.raises(InputError, match="limit of 1 KiB"):
        load_program(PROGRAMS / "electra.trace.json.gz")


def test_a_real_trace_has_the_products_that_capturing_finds():
    def products(program):
        return Counter(it.kernel for it in program.calls if it.kernel.flops > 1e9)

    trace, captured = (load_program(PROGRAMS / f"opt-training{it}.json.gz") for it in (".trace", ""))
    sizes = [
        {(it.op, it.dtype, it.m, it.n, it.k, it.layout): n for it, n in products(p).items()}
        for p in (trace, captured)
    ]
    assert sizes[0] == sizes[1] and sum(sizes[0].values()) > 200


def test_the_prediction_uses_no_measured_time_and_repeats_lose_nothing(traced):
    events = json.loads(gzip.decompress((PROGRAMS / "electra.trace.json.gz").read_bytes()))["traceEvents"]
    on_gpu = [it["dur"] for it in events if it.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset")]
    whole, bare = traced(*events), traced(*(it for it in events if it.get("cat") == "cpu_op"))
    assert whole.measured_seconds == pytest.approx(1e-6 * sum(on_gpu)) and bare.measured_seconds is None
    seconds = predict(whole, "h100-sxm").seconds
    assert predict(bare, "h100-sxm").seconds == seconds and len(whole.sample) < len(whole.calls) / 3
    assert predict(replace(whole, sample=()), "h100-sxm").seconds == pytest.approx(seconds, rel=0.02)


def test_a_long_list_is_the_gradients_or_else_gets_a_note(traced):
    hidden = ("TensorList", [])
    with pytest.warns(InputNote, match="1 of 'cat'"):
        program = traced(
            operator("torch::autograd::AccumulateGrad", 0, 1, wide(1000), thread=2),
            operator("aten::_foreach_norm", 10, 19, hidden, "2"),
            operator("aten::cat", 20, 29, hidden, "0"),
        )
    assert [(it.name, it.kernel.input_bytes) for it in program.calls] == [("_foreach_norm", 4000)]


def test_a_backward_pass_counts_for_its_forward_module(traced):
    forward = operator("aten::neg", 10, 19, wide(8))
    backward = operator("autograd::engine::evaluate_function: NegBackward0", 50, 70, thread=2)
    forward["args"]["Sequence number"] = backward["args"]["Sequence number"] = 7
    module = operator("nn.Module: Flip_0", 0, 30) | {"cat": "python_function"}
    program = traced(module, forward, backward, operator("aten::neg", 55, 59, wide(8), thread=2))
    assert [it.operator[3:5] for it in program.calls] == [("Flip_0", "forward"), ("Flip_0", "backward")]


def test_a_trace_without_the_operators_numbers_is_refused(traced):
    event = operator("aten::neg", 0, 9, wide(8))
    del event["args"]["Concrete Inputs"]
    with pytest.raises(InputError, match="newer PyTorch"):
        traced(event)
