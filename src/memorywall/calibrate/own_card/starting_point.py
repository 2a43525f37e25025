"""The device that a calibration starts from: one that is given, recognised, described or guessed."""

from typing import NamedTuple

import pandas as pd

from memorywall.calibrate.own_card import ceilings
from memorywall.calibrate.own_card.description import describe, recognise
from memorywall.calibrate.own_card.factor_fit import TimedKernels, solve
from memorywall.calibrate.own_card.measurements import CardMeasurements, split, thinned
from memorywall.errors import InputError
from memorywall.hardware.capacity import capacity_of
from memorywall.hardware.catalogue import device_names, load_device
from memorywall.hardware.device import Device
from memorywall.records.recorded_work import kernels_of
from memorywall.simulate.machines.borrowing import machine_for
from memorywall.validate.score import with_predictions

NO_DEVICE = "none"
# Past this, three quarters of the times are so slow that their unit must be wrong.
_SLOWEST = 6.0
# What a clock on the host may add to a time.
_HOST_SECONDS = 20e-6
_ROWS_FOR_A_GUESS, _SPREAD_FOR_A_GUESS = 150, 0.1
_MOST_OVER_THE_CATALOGUE = 4.0


class Start(NamedTuple):
    device: Device
    origin: str  # given, recognised, described or guessed
    fitted: pd.DataFrame
    held_out: pd.DataFrame
    notes: list[str]


def starting_point(measured: CardMeasurements, given: str | None, keep_figures: bool = False) -> Start:
    if given is not None and given.strip().lower() != NO_DEVICE:
        return _known(load_device(given), "given", measured, keep_figures)
    if measured.record is None:
        return _guessed(measured)
    if given is None and (card := recognise(measured.record)):
        return _known(card, "recognised", measured)
    device = describe(measured.record, measured.source)
    fitted, held_out, notes = _rows_for(device, measured)
    known = [key for key, *_ in device.figures() if key not in device.estimates]
    return _checked(ceilings.guessed(device, fitted, known), "described", measured, fitted, held_out, notes)


def _known(device: Device, origin: str, measured: CardMeasurements, keep_figures: bool = False) -> Start:
    machine_for(device)  # refuses a CPU
    if measured.record and (sms := measured.record["machine"].get("sms", device.sms)) != device.sms:
        raise InputError(
            f"{measured.source} was measured on a GPU with {sms} SMs, and {device.name} has {device.sms}. "
            "Leave out --device, or give the right one."
        )
    return _checked(device, origin, measured, *_rows_for(device, measured), keep_figures)


def _rows_for(device: Device, measured: CardMeasurements) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    kernels = measured.kernels
    usable, notes = kernels["dtype"].isin(device.product_precisions), []
    if not usable.all():
        lack = f"{device.name} has no {' or '.join(kernels['dtype'][~usable].unique())}"
        if not usable.any():
            raise InputError(f"{measured.source}: {lack}. Give another --device, or none.")
        notes.append(f"{lack}, so {(~usable).sum():,} of the kernels are left out.")
    return *split(kernels[usable], measured.source), notes


def _checked(
    device: Device,
    origin: str,
    measured: CardMeasurements,
    fitted: pd.DataFrame,
    held: pd.DataFrame,
    notes: list[str],
    keep_figures: bool = False,
) -> Start:
    ceilings.refuse_impossible(pd.concat([fitted, held]), device, ceilings.MOST_OVER_THE_SHEET, device.title)
    uncalibrated = device.model_copy(update={"calibration": None})
    slowness = _slowness(thinned(fitted, _ROWS_FOR_A_GUESS), uncalibrated)
    advice = " If they are another card's, change --device or leave it out." * (origin == "given")
    _refuse_slow(measured, slowness, device.title, advice)
    higher = ceilings.raised(device, fitted)
    if higher and keep_figures:
        notes.append(
            f"Some kernels beat these figures of {device.title}, which are kept: {', '.join(higher)}. "
            "Check them, or name another file with -o to have them raised."
        )
    elif higher:
        notes.append(
            f"Some kernels beat the figures of {device.title}, so these are raised: {', '.join(higher)}."
        )
        device = ceilings.with_estimates(device, higher)
    return Start(device, origin, fitted, held, notes)


def _slowness(rows: pd.DataFrame, device: Device) -> float:
    predicted = with_predictions(rows, machine_for(device))["predicted_seconds"]
    return float((rows["seconds"] / (predicted + _HOST_SECONDS)).quantile(0.25))


def _refuse_slow(measured: CardMeasurements, slowness: float, card: str, advice: str = "") -> None:
    if slowness > _SLOWEST:
        raise InputError(
            f"{measured.source}: most times are over {slowness:,.0f} times what {card} should take. If they "
            "are milliseconds or microseconds, head the column ms or us. Each must be the time of one call."
            + advice
        )


def _guessed(measured: CardMeasurements) -> Start:
    """Tries every GPU of the catalogue, with its peaks and bandwidth moved to where the timings put them."""
    fitted, held_out = split(measured.kernels, measured.source)
    precisions = set(measured.kernels["dtype"])
    gpus = [card for card in map(load_device, device_names()) if card.kind == "gpu"]
    cards = [card for card in gpus if precisions <= set(card.product_precisions)]
    fastest = {f"peak.{dtype}": max(card.peak_flops(dtype) for card in cards) for dtype in precisions}
    fastest["dram.bandwidth"] = max(card.dram.bandwidth for card in cards)
    fastest["l2.capacity"] = max(card.l2.capacity for card in cards)
    ceilings.refuse_impossible(
        pd.concat([fitted, held_out]),
        ceilings.with_estimates(cards[0], fastest),
        _MOST_OVER_THE_CATALOGUE,
        "the catalogue's fastest GPU",
    )
    sample = thinned(fitted, _ROWS_FOR_A_GUESS)
    slowest = min(cards, key=lambda card: card.dram.bandwidth)
    _refuse_slow(measured, _slowness(sample, slowest), "the catalogue's slowest GPU")
    device = min(
        (ceilings.guessed(card, fitted) for card in cards),
        key=lambda card: solve(TimedKernels.of(sample, machine_for(card)), _SPREAD_FOR_A_GUESS)[1],
    )
    largest = max(kernel.footprint_bytes for kernel in kernels_of(fitted))
    # These kernels ran, so the card holds them.
    while not capacity_of(device).holds(largest):
        next_power = 2 ** int(device.dram.capacity).bit_length()
        device = ceilings.with_estimates(device, {"dram.capacity": next_power})
    device = device.model_copy(update={"year": None, "peer_link": None})
    unknown = {
        "estimates": tuple(key for key, *_ in device.figures()),
        "sources": (f"Every figure is guessed from {device.name}, which suits the timings best",),
    }
    note = (
        f"Nothing says which card this is, so every figure is a guess, made from {device.name}. That serves "
        "for times like these. For anything else, describe the card and give it as --device."
    )
    return Start(device.model_copy(update=unknown), "guessed", fitted, held_out, [note])
