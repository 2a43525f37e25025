"""The fitting machinery recovers known answers, and the committed fits are what the records give."""

import json
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from memorywall.calibrate.fit.choices import train
from memorywall.calibrate.fit.least_squares import ConstantSearch
from memorywall.calibrate.fit.physics import timing_search
from memorywall.calibrate.fit.samples import measured_rates, recorded_card, training_samples
from memorywall.calibrate.validation.holdout import held_out_kernels, held_out_steps
from memorywall.calibrate.validation.score import held_out_rows
from memorywall.hardware.architecture import load_architecture
from memorywall.hardware.catalogue import load_device
from memorywall.hardware.constants import ChipTiming, FamilyTiming, bounds_of
from memorywall.hardware.fit import Fit, fitted_devices, load_fit, save_fit
from memorywall.simulate.kernels.features import Network

RECORDS = Path(__file__).parents[2] / "data" / "measurements"
MEASURED = ["h100-sxm", "h200-sxm"]
HOPPER = load_architecture("hopper")


def test_which_rows_are_held_out_depends_on_the_shape_alone():
    rows = pd.DataFrame({"m": range(1, 2001), "n": 64, "k": 64, "batch": 1})
    held = held_out_kernels(rows)
    assert 0.22 < held.mean() < 0.28
    assert held_out_kernels(rows[::-3].assign(dtype="fp64")).equals(held[::-3])
    assert 0.45 < held_out_steps(rows.assign(context=rows["m"])).mean() < 0.55


@pytest.mark.parametrize("kind", ["kernel_times", "kernel_counters", "kernel_choices"])
def test_no_fit_sees_a_held_out_shape_of_any_card(kind):
    seen = {(it.m, it.n, it.k, it.batch) for _, it, _ in training_samples(RECORDS / "h100-sxm", kind, HOPPER)}
    held = pd.concat(held_out_rows(RECORDS / name, "kernel_times") for name in MEASURED)
    assert seen and not seen & set(held[["m", "n", "k", "batch"]].itertuples(index=False, name=None))


def test_least_squares_recovers_constants_despite_an_outlier_and_ties_those_that_earn_nothing():
    names = ["wgmma", "mma", "ffma", "norm"]
    families, sizes = [HOPPER.family(it) for it in np.repeat(names, 20)], np.tile(np.arange(20.0), 4)
    measured = 4000 + np.repeat([100, 101, 99, 700], 20) * sizes
    measured[5] *= 3

    def errors(fit):
        steps = np.array([fit.constants_of(family).step_cycles for family in families])
        return np.log((fit.chip.profiler_cycles + steps * sizes) / measured)

    of_chip = {"profiler_cycles": bounds_of(ChipTiming)["profiler_cycles"]}
    search = ConstantSearch(
        errors, families, of_chip, {"step_cycles": bounds_of(FamilyTiming)["step_cycles"]}
    )
    fit = search.fitted(search.untied(Fit("toy", "hopper", load_fit("h100-sxm").measured)), 50)
    fit = search.fitted(search.pruned(fit, worth=0.5), 50)
    assert [name for name in names if fit.families[name]] == ["norm"]
    found = fit.chip.profiler_cycles, fit.usual.step_cycles, fit.families["norm"]["step_cycles"]
    assert found == pytest.approx((4000, 100, 700), rel=0.03)


def test_a_network_learns_a_curve_and_stays_flat_beyond_it():
    x = np.random.default_rng(0).uniform(1, 5, (300, 2))
    wanted = np.sin(x[:, 0]) * x[:, 1] / 5
    network = train(x, lambda y: (((y - wanted) ** 2).sum(), 2 * (y - wanted)), 8, decay=1e-4, iterations=500)
    network = Network.load(network.store())
    assert network(np.array([2.0, 3.0])) == pytest.approx(np.sin(2) * 3 / 5, abs=0.02)
    assert network(np.array([500.0, 3.0])) == network(np.array([x[:, 0].max(), 3.0]))


def test_a_saved_fit_loads_unchanged(tmp_path):
    fits = sorted(map(load_fit, fitted_devices()), key=lambda fit: fit.base)
    for fit in fits:
        save_fit(fit, tmp_path)
    for fit in fits:
        again = load_fit(fit.device, tmp_path)
        assert replace(again, revision=fit.revision) == fit


def test_a_fit_with_other_numbers_has_another_revision(tmp_path):
    fit = load_fit("h100-sxm")
    changed = replace(fit, chip=replace(fit.chip, switch_cycles=1.0))
    revisions = [json.loads(save_fit(it, tmp_path).read_text())["revision"] for it in (fit, changed, fit)]
    assert revisions[0] == revisions[2] != revisions[1]


@pytest.mark.parametrize("name", MEASURED)
def test_a_fit_holds_its_records_microbenchmarks(name):
    assert asdict(load_fit(name).measured) == pytest.approx(
        asdict(measured_rates(RECORDS / name, load_device(name))), rel=1e-4
    )


def test_the_committed_times_are_near_the_best_for_the_records():
    """The whole refit takes minutes, so it is checked under tests/benchmarks."""
    fit, card = load_fit("h100-sxm"), recorded_card(RECORDS / "h100-sxm")
    search = timing_search(fit, [replace(card, times=card.times[::2], counters=card.counters[::2])])
    committed, better = (np.abs(search.errors(it)).mean() for it in (fit, search.fitted(fit, 3)))
    assert committed < 0.055 and better > 0.85 * committed


@pytest.mark.parametrize("name", fitted_devices())
def test_no_constant_implies_more_than_the_rated_bandwidth(name):
    fit = load_fit(name)
    for family in load_architecture(fit.architecture).families:
        assert fit.measured.dram_read_share * fit.constants_of(family).dram_efficiency <= 1
