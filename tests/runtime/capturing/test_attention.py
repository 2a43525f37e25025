import contextlib

import pytest

torch = pytest.importorskip("torch")

from torch.nn.attention import SDPBackend, sdpa_kernel  # noqa: E402
from torch.nn.attention.bias import causal_lower_right, causal_upper_left  # noqa: E402
from torch.nn.attention.flex_attention import flex_attention  # noqa: E402
from torch.nn.functional import scaled_dot_product_attention as sdpa  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from memorywall import InputError, capture, load_program, predict  # noqa: E402
from memorywall.hardware.catalogue import load_device  # noqa: E402


def tensor(*shape, dtype=torch.float16, **named):
    return torch.empty(shape, dtype=dtype, device="meta", **named)


def backend(program, device):
    names = {it.name for it in program.on(load_device(device)).recording.operators}
    return next(
        (it for it in ("cudnn", "flash", "efficient") if f"_scaled_dot_product_{it}_attention" in names),
        "math",
    )


@pytest.mark.parametrize("passes", ["inference", "forward", "training", "checkpointed"])
@pytest.mark.parametrize(
    ("device", "dtype", "head_size", "key_heads", "options"),
    [
        ("t4", torch.float16, 100, 8, {}),
        ("t4", torch.float16, 100, 2, {"is_causal": True, "dropout_p": 0.25}),
        ("a100-sxm-40gb", torch.float32, 50, 8, {"attn_mask": tensor(1024, 1024, dtype=torch.bool)}),
    ],
)
def test_unfused_attention_costs_what_pytorchs_own_math_backend_does(
    tmp_path, passes, device, dtype, head_size, key_heads, options
):
    weights = tensor((8 + 2 * key_heads) * head_size, 8 * head_size, dtype=dtype, requires_grad=True)

    def program(backends):
        def layer(x):
            heads = (x @ weights.T).unflatten(-1, (-1, head_size)).transpose(1, 2)
            with sdpa_kernel(backends) if backends else contextlib.nullcontext():
                y = sdpa(*heads.split([8, key_heads, key_heads], 1), enable_gqa=True, **options)
            return x + y.transpose(1, 2).flatten(2)

        def step(x):
            for _ in range(3):
                x = checkpoint(layer, x, use_reentrant=False) if passes == "checkpointed" else layer(x)
            return x if passes in ("inference", "forward") else x.sum().backward()

        with torch.set_grad_enabled(passes != "inference"):
            return capture(step, tensor(4, 1024, 8 * head_size, dtype=dtype))

    program(None).save(tmp_path / "step.json")
    saved = load_program(tmp_path / "step.json")
    assert any(it.attention for it in saved.captured.operators) and backend(saved, device) == "math"
    found, expected = predict(saved, device), predict(program(SDPBackend.MATH), device)
    # A graph that outlives the function hides who holds its inputs, and a checkpoint stops one matmul early.
    memory_error, time_error = (
        0.1 if passes == "forward" else 0.02,
        0.07 if passes == "checkpointed" else 0.04,
    )
    assert found.footprint_bytes == pytest.approx(expected.footprint_bytes, rel=memory_error)
    assert found.seconds == pytest.approx(expected.seconds, rel=time_error)


def test_the_users_backends_and_their_order_are_followed():
    q = tensor(2, 8, 256, 64)

    def chosen(*backends, **named):
        program = capture(sdpa_kernel(list(backends), **named)(lambda: sdpa(q, q, q)))
        return [backend(program, it) for it in ("h100-sxm", "rtx-4090", "t4")]

    flash, cudnn, math = SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION, SDPBackend.MATH
    assert chosen(flash, cudnn, math) == ["cudnn", "flash", "math"]
    assert chosen(cudnn, math) == ["cudnn", "math", "math"]
    assert chosen(flash, cudnn, math, set_priority=True) == ["flash", "flash", "math"]
    assert chosen(cudnn, flash, math, set_priority=True) == ["cudnn", "cudnn", "math"]
    with pytest.raises(InputError, match=r"none of the enabled attention backends \(flash\)"):
        chosen(flash)


def test_what_a_recording_does_not_show_still_rules_out_a_kernel():
    q, learned = tensor(2, 8, 256, 64), tensor(1, 8, 256, 256, requires_grad=True)
    assert backend(capture(lambda: sdpa(q, q, q, learned).sum().backward()), "h100-sxm") == "efficient"
    assert backend(capture(sdpa, q, q, q, tensor(8, 256, 256)), "h100-sxm") == "efficient"
    assert backend(capture(sdpa, q[0], q[0], q[0]), "h100-sxm") == "math"
    with pytest.raises(RuntimeError, match="must match"):  # GQA without `enable_gqa`
        capture(sdpa, q, q[:, :2], q[:, :2])


def test_a_causal_bias_computes_the_scores_that_it_leaves_visible():
    q, k = tensor(2, 8, 1024, 64), tensor(2, 8, 4096, 64)
    made_inside = capture(lambda: sdpa(q, k, k, causal_lower_right(1024, 4096)))
    given = capture(sdpa, q, k, k, attn_mask=causal_lower_right(1024, 4096))
    upper_left = capture(sdpa, q, k, k, causal_upper_left(1024, 4096))
    assert given.footprint == made_inside.footprint
    assert [backend(given, it) for it in ("h100-sxm", "t4")] == ["flash", "efficient"]
    for program, scores in (given, 1024 * 4096 - 1024**2 // 2), (upper_left, 1024**2 // 2):
        assert [it.kernel.flops for it in program.calls] == [4 * 16 * 64 * scores]


@pytest.mark.parametrize(
    ("kernel", "head_size", "key_heads", "trains", "measured_mib"),
    [
        (SDPBackend.MATH, 128, 2, True, 2160),
        (SDPBackend.FLASH_ATTENTION, 128, 8, True, 128.5),
        (SDPBackend.FLASH_ATTENTION, 128, 2, True, 136.5),
        (SDPBackend.FLASH_ATTENTION, 100, 8, False, 52.3),
        (SDPBackend.EFFICIENT_ATTENTION, 128, 8, True, 112.5),
        (SDPBackend.EFFICIENT_ATTENTION, 512, 8, False, 192),
        (SDPBackend.CUDNN_ATTENTION, 128, 2, True, 104.5),
    ],
)
def test_each_backend_needs_the_memory_that_an_h100_showed(
    kernel, head_size, key_heads, trains, measured_mib
):
    q, k, v, gradient = (
        tensor(4, it, 2048, head_size, requires_grad=trains) for it in (8, key_heads, key_heads, 8)
    )

    def run():
        with sdpa_kernel(kernel):
            y = sdpa(q, k, v, enable_gqa=True)
        return torch.autograd.grad(y, (q, k, v), gradient) if trains else y

    program = capture(run)
    before = sum(it.nbytes for it in (q, k, v, gradient)[: 3 + trains]) + program.lowering.library_bytes
    assert (program.footprint.total - before) / 2**20 == pytest.approx(measured_mib, rel=0.03)


def test_flex_attention_is_refused_by_name():
    q = tensor(2, 8, 256, 64)
    with pytest.raises(InputError, match="cannot follow `flex_attention`"):
        capture(torch.compile(flex_attention), q, q, q)
