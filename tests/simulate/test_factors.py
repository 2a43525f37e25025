from dataclasses import replace
from pathlib import Path

import pytest

from memorywall._base.errors import InputError
from memorywall.hardware.catalogue import load_device, vary
from memorywall.simulate.machines import borrowing
from memorywall.simulate.machines.borrowing import fingerprint, machine_for
from memorywall.simulate.prediction import predict
from memorywall.workloads.kernel import Kernel

FIXTURE = Path(__file__).parents[1] / "hardware/fixtures/format-1-calibrated.yaml"
# What the release that wrote the other fixture predicted with it, in seconds.
FIRST_EDITIONS_ANSWERS = {
    (1, 4096, 4096): 44.01e-6,
    (48, 12288, 4096): 155e-6,
    (512, 2048, 2048): 33.09e-6,
    (4096, 8192, 8192): 2345e-6,
}
PRODUCT = Kernel("gemm", "fp16", 8, 4096, 4096)


@pytest.fixture
def calibrated(tmp_path):
    def load(calibration, card="t4", lender=None):
        own = f"lender: {lender or borrowing.lender_of(load_device(card))}, edition: 2"
        text = f"extends: {card}\ncalibration: {{{own}, precisions: [fp16], {calibration}}}"
        (tmp_path / "my.yaml").write_text(text, encoding="utf-8")
        return load_device(tmp_path / "my.yaml")

    return load


def test_a_file_of_format_1_still_opens_and_predicts():
    card = load_device(FIXTURE)
    assert (card.title, card.calibration.lender) == ("NVIDIA H200", "h100-sxm")
    assert machine_for(card).fit.measured.launch_seconds == 6.113e-7
    assert card.calibration.factors["all"].l2 != 1
    # It reads 1 GiB, and that card's microbenchmark read 4.4 TB/s.
    assert predict(Kernel("gemv", "fp32", 16384, 16384), card).seconds == pytest.approx(244e-6, rel=0.15)


@pytest.mark.parametrize("card", ["t4", "h100-sxm"])
def test_the_factors_of_every_group_that_holds_a_kernel_multiply(calibrated, card):
    def everything(by):
        return f"{{fixed: {by}, sm: {by}, l2: {by}, dram: {by}, power: {by}}}"

    groups = {"all": 2, "gemm fp16 m<=8": 3, "gemm m<=1": 5, "gemv": 7, "gemm unaligned": 11, "NT": 13}
    device = calibrated(
        f"factors: {{{', '.join(f'{it}: {everything(by)}' for it, by in groups.items())}}}", card
    )
    assert predict(PRODUCT, device).seconds == pytest.approx(6 * predict(PRODUCT, card).seconds)
    other = replace(PRODUCT, dtype="fp32")
    assert predict(other, device).seconds == predict(other, card).seconds


def test_no_factor_beats_the_data_sheet(calibrated):
    device = calibrated("factors: {all: {fixed: 0.01, sm: 0.01, l2: 0.01, dram: 0.01, power: 0.01}}")
    large = Kernel("gemm", "fp16", 8192, 8192, 8192)
    assert predict(large, device).seconds >= large.flops / 65.13e12
    assert predict(PRODUCT, device).seconds >= 2 * 4096**2 / 320e9


def test_errors_are_stated_only_while_the_figures_and_the_borrowed_fit_stand(calibrated, monkeypatch):
    mark = fingerprint(calibrated(""))
    device = calibrated(f"errors: {{gemm fp16: 0.07}}, fingerprint: '{mark}'")
    assert predict(PRODUCT, device).expected_error == 0.07
    edited = predict(PRODUCT, vary(device, name="edited", sms=41))
    refitted = replace(borrowing.load_fit("a100-sxm-80gb"), revision="that of a later refit")
    monkeypatch.setattr(borrowing, "load_fit", lambda name: refitted)
    later = predict(PRODUCT, vary(device, name="later"))
    for prediction in (edited, later):
        assert prediction.expected_error is None
        assert "Run `memorywall calibrate` again" in prediction.basis


@pytest.mark.parametrize(
    ("text", "lender", "message"),
    [
        ("factors: {gemmm: {sm: 2}}", "h100-sxm", "Did you mean gemm"),
        ("factors: {all: {sms: 2}}", "h100-sxm", r"line 2: calibration.factors.all.sms: unknown key"),
        ("factors: {all: {sm: 0}}", "h100-sxm", "calibration.factors.all.sm: must be greater"),
        ("factors: {all: {sm: .nan}}", "h100-sxm", "calibration.factors.all.sm: must be"),
        ("", "../t4", "has no shipped fit"),
    ],
)
def test_a_damaged_calibration_is_refused(calibrated, text, lender, message):
    with pytest.raises(InputError, match=message):
        machine_for(calibrated(text, lender=lender))


@pytest.mark.parametrize("sizes", FIRST_EDITIONS_ANSWERS)
def test_a_card_of_another_architecture_keeps_the_kernels_that_its_factors_mend(sizes):
    card = load_device(FIXTURE.with_name("first-edition-l40s.yaml"))
    found = predict(Kernel("gemm", "bf16", *sizes, "NT"), card).seconds
    assert found == pytest.approx(FIRST_EDITIONS_ANSWERS[sizes], rel=0.06)
