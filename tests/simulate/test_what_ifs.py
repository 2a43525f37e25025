"""A virtual card is predicted by the same mechanism as a real one, with no step at a name or a count."""

from pathlib import Path

import numpy as np
import pytest

import memorywall
from memorywall import Kernel, Step, load_device, load_model, predict, vary
from memorywall.workloads.shapes import (
    ATTENTION_FAMILIES,
    BLAS_FAMILIES,
    TRANSFORMER_FAMILIES,
    random_kernels,
)

SPECS = Path(memorywall.__file__).parent / "hardware/specs"
FAMILIES = BLAS_FAMILIES | TRANSFORMER_FAMILIES | ATTENTION_FAMILIES
KERNELS = [kernel for _, kernel in random_kernels(FAMILIES, 120, seed=15)]
CARDS = ["h100-sxm", "a100-sxm-80gb", "b200", "t4"]


def times(card):
    return np.array([predict(it, card).seconds for it in KERNELS if it.dtype in card.precisions])


@pytest.mark.parametrize("name", ["h200-sxm", "l40s", "rtx-pro-6000"])
def test_a_copy_under_another_name_is_the_same_card(name, tmp_path):
    (tmp_path / "mine.yaml").write_text((SPECS / f"{name}.yaml").read_text(encoding="utf-8"))
    original = load_device(name)
    for copy in (load_device(tmp_path / "mine.yaml"), vary(name, name="other")):
        assert times(copy).tolist() == times(original).tolist()
        product = Kernel("gemm", "bf16", 512, 512, 512)
        assert predict(product, copy).expected_error == predict(product, original).expected_error


@pytest.mark.parametrize("name", CARDS)
def test_one_more_sm_changes_little(name):
    card = load_device(name)
    ratios = times(vary(card, sms=card.sms + 1)) / times(card)
    assert np.mean(ratios > 1.05) <= 0.02 and abs(np.median(ratios) - 1) < 0.015


@pytest.mark.parametrize("name", CARDS)
@pytest.mark.parametrize("figure", ["dram.bandwidth", "l2.bandwidth", "l2.capacity", "power_limit"])
def test_more_is_never_slower_and_a_little_more_does_little(name, figure):
    card, (section, _, key) = load_device(name), figure.rpartition(".")
    value = next(value for dotted, value, _ in card.figures() if dotted == figure)
    before = times(card)
    for factor in (1.01, 2):
        change = {key: factor * value}
        ratios = times(vary(card, **({section: change} if section else change))) / before
        assert ratios.max() < 1.02
        # Only a cache can gain more than in proportion: by coming to hold what was read again.
        assert ratios.min() > 0.96 / factor or (figure, factor) == ("l2.capacity", 2)


@pytest.mark.parametrize("name", CARDS)
def test_twice_the_sms_are_seldom_slower(name):
    card = load_device(name)
    ratios = times(vary(card, sms=2 * card.sms)) / times(card)
    assert np.mean(ratios > 1.15) <= 0.03 and ratios.max() < 1.35 and ratios.min() < 0.75


def test_a_higher_clock_saves_no_energy():
    product, card = Kernel("gemm", "fp16", 8192, 8192, 8192), load_device("l4")
    assert (
        predict(product, vary(card, clock=1.5 * card.clock)).seconds > 0.99 * predict(product, card).seconds
    )


def test_another_architecture_brings_its_own_fit():
    product = Kernel("gemm", "bf16", 512, 512, 512)
    assert "b200" in predict(product, vary("h200-sxm", architecture="blackwell")).basis


def test_a_few_queries_on_a_long_context_cost_about_as_much_as_one():
    one, four = (
        predict(
            Kernel("attention", "bf16", m, 32768, 128, batch=32, group=4, causal=True), "h100-sxm"
        ).seconds
        for m in (1, 4)
    )
    assert one <= four < 1.2 * one


@pytest.mark.parametrize(
    ("card", "kernel", "is_scored"),
    [
        ("rtx-pro-6000", Kernel("gemm", "bf16", 512, 4096, 4096, "NT"), True),
        ("rtx-5090", Kernel("gemm", "bf16", 512, 4096, 4096, "NT"), False),
        ("a100-sxm-80gb", Kernel("attention", "bf16", 1, 2048, 128, batch=64), True),
        ("b200", Kernel("gemm", "bf16", 512, 512, 512, batch=4), False),
        ("b200", Kernel("gemm", "fp32", 512, 512, 512), False),
        ("h100-sxm", Kernel("gemm", "fp8", 1001, 1003, 1005), False),
    ],
)
def test_an_error_is_given_only_for_work_that_was_scored(card, kernel, is_scored):
    assert (predict(kernel, card).expected_error is not None) == is_scored


def test_a_cache_that_holds_the_operands_ends_the_rereading():
    product, card = Kernel("gemm", "fp16", 16384, 16384, 16384), load_device("a100-sxm-80gb")
    reads = [
        predict(
            product, vary(card, l2={"capacity": factor * card.l2.capacity}), "cold"
        ).traffic.dram_read_bytes
        for factor in (1, 4, 32, 128)
    ]
    assert reads == sorted(reads, reverse=True) and reads[2] < reads[0] / 3
    assert reads[-1] == pytest.approx(product.input_bytes, rel=0.05)


def test_decode_follows_drams_bandwidth_until_l2_limits_it():
    step, card = Step(load_model("gpt2-xl"), "fp16", "decode", 32, 1024), load_device("a100-sxm-40gb")
    dram = {"bandwidth": 8 * card.dram.bandwidth}
    faster, both = vary(card, dram=dram), vary(card, dram=dram, l2={"bandwidth": 8 * card.l2.bandwidth})
    assert (
        predict(step, card).seconds > 1.5 * predict(step, faster).seconds > 1.5 * predict(step, both).seconds
    )


@pytest.mark.parametrize("name", ["h100-sxm", "b200", "t4"])
@pytest.mark.parametrize("sms", [1, 2, 3, 4, 7])
def test_a_card_with_fewer_sms_than_a_cluster_does_not_beat_its_peak(name, sms):
    card = vary(name, sms=sms)
    for m, n, k in [(8192, 8192, 8192), (2048, 512, 4096), (256, 256, 8192)]:
        assert predict(Kernel("gemm", "fp16", m, n, k), card).seconds >= 2 * m * n * k / card.peak.fp16
