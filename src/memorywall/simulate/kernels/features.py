"""The features of a candidate kernel, and the small network that scores them."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from memorywall._base.compiling.formulas import Numbers, clip, exp, log, maximum, minimum, parts
from memorywall.hardware.architecture import KernelFamily
from memorywall.hardware.constants import ChipConstants, FamilyConstants
from memorywall.simulate.kernels.tiling import (
    REDUCE,
    SERIAL,
    STREAM,
    ProductFigures,
    Tiling,
    partial_bytes,
    requested_bytes,
    work_of,
)
from memorywall.simulate.kernels.timing import Flow, times_of
from memorywall.simulate.machines.machine import CardRates, Machine
from memorywall.workloads.ops.products import Matmul

_UNITS_AT = 3


class Network(NamedTuple):
    """Inputs are held to the range that the fit saw, so the network never extrapolates."""

    least: np.ndarray
    most: np.ndarray
    hidden: np.ndarray  # [inputs + 1, units]
    output: np.ndarray  # [units + inputs + 1]: the inputs also reach the output directly

    @classmethod
    def load(cls, stored: Mapping[str, Any]) -> "Network":
        return cls(*(np.array(stored[name], float) for name in cls._fields))

    def store(self) -> dict[str, Any]:
        return {name: values.tolist() for name, values in self._asdict().items()}

    def scaled(self, features: np.ndarray) -> np.ndarray:
        """Each input from -1 to 1, and a constant."""
        varying = _scaled(features, self.least, self.most)
        return np.concatenate([varying, np.ones((*features.shape[:-1], 1))], axis=-1)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        inputs, units = self.scaled(features), self.hidden.shape[1]
        return np.tanh(inputs @ self.hidden) @ self.output[:units] + inputs @ self.output[units:]

    def table(self) -> np.ndarray:
        """For `add_scores`. Each input has a row: its range, its direct weight, and its weight in each unit.

        Then come the constant's row, and one with the units' weights in the output.
        """
        inputs, units = self.hidden.shape
        table = np.zeros((inputs + 1, _UNITS_AT + units))
        table[: inputs - 1, 0], table[: inputs - 1, 1] = self.least, self.most
        table[:inputs, 2], table[:inputs, _UNITS_AT:] = self.output[units:], self.hidden
        table[inputs, _UNITS_AT:] = self.output[:units]
        return table


def _scaled(feature: Numbers, least: Numbers, most: Numbers) -> Numbers:
    return (clip(feature, least, most) - least) * (2 / maximum(most - least, 1e-9)) - 1


def add_scores(
    network: np.ndarray, features: np.ndarray, first: int, end: int, count: int, scores: np.ndarray
) -> None:
    """What the inputs from `first` to `end` give directly, for `count` columns. It leaves them scaled."""
    for row in range(first, end):
        least, most, weight = network[row, 0], network[row, 1], network[row, 2]
        for column in range(count):
            features[row, column] = _scaled(features[row, column], least, most)
            scores[column] += weight * features[row, column]


def add_hidden_scores(
    network: np.ndarray, inputs: np.ndarray, count: int, scores: np.ndarray, sums: np.ndarray
) -> None:
    """What the hidden units give, from scaled inputs. `sums` is room to work in."""
    constant = len(network) - 2
    for unit in range(_UNITS_AT, network.shape[1]):
        for column in range(count):
            sums[column] = network[constant, unit]
        for row in range(constant):
            weight = network[row, unit]
            for column in range(count):
                sums[column] += weight * inputs[row, column]
        weight = network[constant + 1, unit]
        for column in range(count):
            scores[column] += weight * (1 - 2 / (exp(2 * sums[column]) + 1))  # tanh


# A candidate's features are those relative to its rivals, then its popularity, then its own.
RELATIVE, POPULARITY, FEATURES = 6, 4, 41


class Surroundings(NamedTuple):
    """Of a product, for a rough estimate that takes DRAM to be read at most once."""

    spilled: float  # the share of its operands that L2 does not keep from call to call
    spilled_within: float  # the same for its inputs, from one slice of a split to the next
    # Logarithms of the largest powers of two, up to a line, that divide the bytes of a row.
    a_alignment: float
    b_alignment: float
    result_alignment: float


class Estimate(NamedTuple):
    """Logarithms."""

    total: Numbers
    l2_bytes: Numbers
    split: Numbers
    sm: Numbers
    arithmetic: Numbers


def surroundings_of(product: Matmul, machine: Machine) -> Surroundings:
    inputs, size = product.input_bytes, product.element_bytes
    return Surroundings(
        1 - machine.cache.survival(1.5 * (inputs + product.result_bytes)),
        1 - machine.cache.survival(2 * inputs),
        *[math.log(math.gcd(math.ceil(row * size), 128)) for row in (*product.row_lengths, product.n)],
    )


def estimated(
    product: ProductFigures,
    around: Surroundings,
    tiling: Tiling,
    traits: KernelFamily,
    constants: FamilyConstants,
    chip: ChipConstants,
    rates: CardRates,
) -> tuple[Estimate, tuple[Numbers, ...]]:
    """And the candidate's own features."""
    work, (of_a, of_b) = work_of(product, tiling, traits, rates), requested_bytes(product, tiling)
    through_l2 = of_a + of_b + product.result_bytes + 2 * partial_bytes(product, tiling)
    from_dram = around.spilled * product.input_bytes
    flow = Flow(through_l2, from_dram, from_dram, around.spilled * product.result_bytes, around.spilled)
    times = times_of(work, flow, constants, chip, rates)

    m, n, k, split = log(product.m), log(product.n), log(product.k), log(tiling.split)
    tile_m, tile_n, tile_k = log(tiling.tile_m), log(tiling.tile_n), log(tiling.tile_k)
    cluster_m, cluster_n, slots = log(tiling.cluster_m), log(tiling.cluster_n), work.sms * work.resident
    waves = (
        work.blocks / (parts(work.blocks, slots) * slots),
        work.blocks / (parts(work.blocks, work.sms) * rates.sms),
        clip(log(work.blocks / slots), -3, 4),
        work.blocks > slots,
    )
    joins = (tiling.join == SERIAL, tiling.join == REDUCE, tiling.join == STREAM)
    sizes = (tile_m, tile_n, tile_k, log(tiling.blocks_per_sm), cluster_m, cluster_n)
    fit = (
        log(work.steps * tiling.tile_k),
        clip(m - tile_m - cluster_m, -3, 3),
        clip(n - tile_n - cluster_n, -3, 3),
        work.padding,
        minimum(k - tile_k - split, log(16.0)),
        clip((tile_m - tile_n) * (m - n), -4, 4),
    )
    alignments = (around.a_alignment, around.b_alignment, around.result_alignment)
    family = (traits.few_rows, traits.alternate)
    of_product = (m, n, k, product.batch > 1, product.a_along_k, product.b_along_k, product.bias)
    estimate = Estimate(log(times.total), log(through_l2), split, log(times.sm), log(times.arithmetic))
    return estimate, waves + joins + sizes + fit + alignments + family + of_product


def relative(own: Estimate, least: Estimate) -> tuple[Numbers, ...]:
    """Its features against the least among the candidates."""
    total, l2_bytes = minimum(own.total - least.total, 3), minimum(own.l2_bytes - least.l2_bytes, 3)
    sm, arithmetic = minimum(own.sm - least.sm, 3), minimum(own.arithmetic - least.arithmetic, 3)
    return total, l2_bytes, own.split, sm, arithmetic, log(total + 0.02)


def cold_reads(
    product: ProductFigures, around: Surroundings, tiling: Tiling, interleaved: float, fetch_bytes: float
) -> float:
    """A rough estimate of DRAM reads, enough to tell how much a split would change them."""
    fetched = fetch_bytes / (tiling.tile_k * product.element_bytes)
    refetches = interleaved * (clip(fetched, 1, tiling.split) - 1) / 2
    partials = partial_bytes(product, tiling) * (1 if tiling.join == REDUCE else around.spilled_within)
    return product.input_bytes * (1 + around.spilled_within * refetches) + partials
