"""What PyTorch's libraries choose on each card: attention's backend, and the workspaces."""

import json
from itertools import product
from pathlib import Path

import pytest

from memorywall import load_program, predict
from memorywall.hardware.catalogue import load_device, platform_of
from memorywall.records.program_file import TorchProgram
from memorywall.workloads.aten.attention_backends import AttentionInputs, Platform, backend_for
from memorywall.workloads.aten.recording import (
    AttentionOptions,
    Operator,
    Recording,
    Storage,
    View,
    dense_strides,
)

MIB = 2**20
FIXTURE = Path(__file__).parents[1] / "records/fixtures/program-format-2/step.json"
CARDS = ("h100-sxm", "a100-sxm-80gb", "rtx-4090", "t4", "p100-sxm", "mi300x")


def view(*shape, dtype="float16", storage=0):
    return View(storage, dtype, shape, dense_strides(shape))


def inputs(
    head=64,
    value=None,
    dtype="float16",
    key_heads=8,
    queries=256,
    mask=None,
    dropout=0.0,
    causal=False,
    **options,
):
    q, k = view(2, 8, queries, head, dtype=dtype), view(2, key_heads, 256, head, dtype=dtype)
    v = view(2, key_heads, 256, value or head, dtype=dtype)
    return AttentionInputs(
        q, k, v, mask and view(*mask), dropout, causal, AttentionOptions(False)._replace(**options)
    )


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ({}, "cudnn flash flash efficient efficient flash"),
        ({"key_heads": 2}, "cudnn flash flash math math flash"),
        ({"key_heads": 2, "mask": (256, 256)}, "cudnn math math math math math"),
        ({"key_heads": 2, "dtype": "float32"}, "math math math math math math"),
        ({"key_heads": 2, "dtype": "float32", "torch_version": (2, 16)}, "efficient " * 5 + "math"),
        ({"mask": (2, 1, 256, 256)}, "cudnn" + " efficient" * 5),
        ({"mask": (8, 256, 256)}, "efficient " * 6),
        ({"head": 100}, "flash flash flash math efficient flash"),
        ({"head": 100, "mask": (256, 256)}, "math math math math efficient math"),
        ({"head": 50, "dtype": "float32"}, "math math math efficient efficient math"),
        ({"head": 512}, "efficient " * 5 + "flash"),
        ({"head": 64, "value": 128}, "cudnn efficient efficient efficient efficient math"),
        ({"head": 204, "needs_gradient": True}, "flash flash math math efficient flash"),
        ({"head": 252, "needs_gradient": True}, "flash flash flash math efficient flash"),
        ({"head": 252, "needs_gradient": True, "dropout": 0.1}, "flash flash math math efficient flash"),
        ({"dropout": 0.1}, "cudnn flash flash efficient efficient flash"),
        ({"dropout": 0.1, "torch_version": (2, 13)}, "flash flash flash efficient efficient flash"),
        ({"causal": True, "queries": 128}, "cudnn" + " efficient" * 5),
        (
            {"causal": True, "queries": 128, "is_lower_right": True},
            "flash flash flash efficient efficient flash",
        ),
        ({"dtype": "float64"}, "math " * 6),
    ],
)
def test_each_card_gets_the_backend_of_pytorchs_rules(case, expected):
    platforms = [Platform(*platform_of(load_device(it))) for it in CARDS]
    assert [backend_for(inputs(**case), it) for it in platforms] == expected.split()


def test_cards_have_their_published_compute_capabilities():
    published = {"v100-pcie-32gb": 70, "a100-pcie-40gb": 80, "rtx-3090": 86, "jetson-orin-nano-8gb": 87}
    published |= {"l4": 89, "gh200": 90, "b200": 100, "rtx-5090": 120}
    assert {name: platform_of(load_device(name))[1] for name in published} == published


@pytest.mark.parametrize("version", [1, 2])
def test_one_saved_program_is_fused_on_an_h100_and_saves_its_scores_on_a_t4(tmp_path, version):
    document = json.loads(FIXTURE.read_text()) | {"format": version}
    if version == 1:
        del document["calls"]
        for operator in document["operators"]:
            for key in ("times", "attention", "indices"):
                operator.pop(key, None)
    (tmp_path / "step.json").write_text(json.dumps(document))
    program, scores = load_program(tmp_path / "step.json"), 2 * 8 * 1024**2 * 4
    assert predict(program, "h100-sxm").footprint_bytes < scores / 2
    # In softmax's backward pass: the weights, their gradient, the product of the two, and the result.
    found = predict(program, "t4")
    assert 4 * scores < found.footprint_bytes < 4 * scores + 48 * MIB
    assert len(program.task_graph(found.call_seconds).tasks) == len(found.costs) > len(program.calls)


def test_a_task_graph_has_the_kernels_and_arrays_of_the_card_that_was_predicted():
    # A matmul is one call on every card, but cuBLAS's workspace differs.
    matmul = one_operator("mm", (), [view(512, 512, storage=it) for it in range(3)])
    cases = product((matmul, load_program(FIXTURE)), CARDS)
    for program, card, seconds in [(*it, predict(*it).call_seconds) for it in cases]:
        own = program.on(load_device(card))
        graph, expected = program.task_graph(seconds), own.task_graph(list(seconds))
        assert (graph.tasks, graph.arrays) == (expected.tasks, expected.arrays)


def one_operator(name, arguments, views):
    storages = tuple(Storage("a tensor", "inputs", it.elements * it.item_bytes, 0, 2) for it in views)
    return TorchProgram.recorded(
        Recording((Operator(name, (*views[:-1], *arguments), views[-1:]),), storages)
    )


def test_a_convolution_does_without_its_workspace_only_where_that_makes_it_fit():
    x, y = (view(1024, 64, 224, 224, storage=it) for it in (0, 2))
    weights, size = view(64, 64, 3, 3, storage=1), 1024 * 64 * 224**2 * 2
    program = one_operator("convolution", (None, (1, 1), (1, 1), (1, 1), False, (0, 0), 1), (x, weights, y))
    roomy, tight, small = (predict(program, it) for it in ("l40s", "rtx-4090", "jetson-orin-nano-8gb"))
    assert (roomy.fits, tight.fits, small.fits) == (True, True, False)
    assert roomy.footprint_bytes == pytest.approx(4 * size, abs=MIB)
    assert tight.footprint_bytes == pytest.approx(2 * size, abs=MIB)
    assert tight.seconds > 2 * y.elements * 64 * 9 / load_device("rtx-4090").peak.fp32  # no tensor cores


def test_the_workspace_of_cublas_is_smaller_before_hopper():
    program = one_operator("mm", (), tuple(view(512, 1024 if it else 512, storage=it) for it in range(3)))
    extra = [predict(program, it).footprint_bytes / MIB - 2.5 for it in ("h100-sxm", "a100-sxm-40gb")]
    assert extra == [33, 9.125]
