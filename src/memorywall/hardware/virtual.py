"""Virtual cards: a catalogue entry with some of its figures changed. No such card was measured."""

from memorywall.hardware.catalogue import vary
from memorywall.hardware.device import Device


def gpgpusim_cards() -> list[Device]:
    """Returns GPGPU-Sim's SM7_QV100 and SM75_RTX2060, with their SMs, clocks, L2s and DRAM bandwidths.

    The rest comes from the catalogue's card of the same architecture, with rates scaled by SMs and clock.
    """
    return [
        _configured("v100-pcie-32gb", "virtual V100", 80, 1132e6, 870e9, slices=64, sets=32, ways=24),
        _configured("t4", "virtual RTX 2060", 30, 1365e6, 336e9, slices=24, sets=64, ways=16),
    ]


def _configured(
    base: str, name: str, sms: int, clock: float, bandwidth: float, slices: int, sets: int, ways: int
) -> Device:
    return vary(
        base,
        name=name,
        sms=sms,
        clock=clock,
        l2={"capacity": slices * sets * ways * 128, "ways": ways},
        dram={"bandwidth": bandwidth},
    )
