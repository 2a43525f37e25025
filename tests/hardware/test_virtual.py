import pytest

from memorywall._base.errors import InputError
from memorywall.hardware.catalogue import gpgpusim_cards, load_device, vary


def test_a_virtual_card_equals_the_device_file_that_makes_the_same_changes(tmp_path):
    file = tmp_path / "small.yaml"
    file.write_text("format: 1\nextends: h100-sxm\nsms: 16\nl2: {capacity: 1 MiB}\n")
    card = vary("h100-sxm", name="small", sms=16, l2={"capacity": 2**20})
    assert list(card.figures()) == list(load_device(file).figures())
    assert card.extends == "h100-sxm"


def test_gpgpusims_cards_have_its_caches_and_64_lanes_to_an_sm():
    v100, rtx = gpgpusim_cards()
    assert (v100.l2.capacity, rtx.l2.capacity) == (6 * 2**20, 3 * 2**20)
    assert v100.l2.partitions == rtx.l2.partitions == 1
    assert v100.peak.fp32 == pytest.approx(80 * 64 * 2 * 1132e6, rel=0.01)
    assert rtx.peak.fp32 == pytest.approx(30 * 64 * 2 * 1365e6, rel=0.01)


def changed(card, parent):
    before = {key: value for key, value, _ in parent.figures()}
    return {key: value / before[key] for key, value, _ in card.figures() if value != before[key]}


@pytest.mark.parametrize(
    ("changes", "ratios", "factor"),
    [
        ({"sms": 80}, {"sms": 2}, 2),
        ({"clock": "795 MHz"}, {"clock": 0.5}, 0.5),
        ({"sms": 120, "clock": 795e6}, {"sms": 3, "clock": 0.5}, 1.5),
    ],
)
def test_the_peaks_and_l1s_bandwidth_follow_the_sms_and_the_clock(changes, ratios, factor):
    card, totals = vary("t4", **changes), ("peak.fp64", "peak.fp32", "peak.fp16", "l1.bandwidth")
    assert changed(card, load_device("t4")) == pytest.approx(ratios | dict.fromkeys(totals, factor))
    assert set(totals) <= set(card.estimates)


def test_a_total_that_is_given_is_not_scaled(tmp_path):
    (file := tmp_path / "mine.yaml").write_text("extends: t4\nsms: 20\npeak: {fp32: 5 TFLOP/s, fp64: null}\n")
    for card in (load_device(file), vary("t4", sms=20, peak={"fp32": 5e12, "fp64": None})):
        assert (card.peak.fp32, card.peak.fp64) == (5e12, None) and "peak.fp32" not in card.estimates
        assert card.peak.fp16 == load_device("t4").peak.fp16 / 2


def test_a_card_that_is_varied_twice_scales_once():
    assert changed(vary(vary("t4", sms=80), sms=40), load_device("t4")) == {}


def test_a_cpus_l2_follows_its_cores():
    ratios = changed(vary("epyc-7742", sms=32), load_device("epyc-7742"))
    totals = ("sms", "peak.fp64", "peak.fp32", "l1.bandwidth", "l2.capacity", "l2.bandwidth")
    assert ratios == dict.fromkeys(totals, 0.5)


@pytest.mark.parametrize("key", ["estimates", "sources"])
def test_a_list_of_texts_is_read_as_in_a_file(key):
    assert vary("t4", sms=264, **{key: None}) == vary("t4", sms=264)
    assert vary("t4", **{key: "clock"}) == vary("t4", **{key: ("clock",)}) != vary("t4")
    with pytest.raises(InputError, match="must be text"):
        vary("t4", sms=264, **{key: 3})
