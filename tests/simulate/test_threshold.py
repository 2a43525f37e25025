import math
import random

import pytest

from memorywall._base.errors import InputError
from memorywall.simulate.offload.model import RULES, offload_threshold


@pytest.mark.parametrize(
    ("gpu", "strict", "forgiving"),
    [
        ([5, 12, 8, 13, 14, 15], 4, 2),
        ([5, 12, 8, 8, 14, 15], 5, 5),
        ([5, 12, 13, 14, 15, 8], None, 2),
        ([5, 12, 13, 14, 8, 8], None, None),
        ([5, 5, 5, 5, 5, 5], None, None),
        ([11, 11, 11, 11, 11, 11], 1, 1),
        ([10, 10, 10, 10, 10, 10], None, None),
        ([5, 12, 10, 10, 14, 15], 5, 5),
    ],
)
def test_against_a_cpu_at_ten(gpu, strict, forgiving):
    assert offload_threshold(range(1, 7), [10] * 6, gpu) == strict
    assert offload_threshold(range(1, 7), [10] * 6, gpu, "forgiving") == forgiving


def test_forgiveness_compares_with_the_cpu_at_this_size():
    assert offload_threshold([1, 2, 3], [1, 20, 1], [12, 8, 12], "forgiving") == 3


@pytest.mark.parametrize(
    ("cpu", "gpu", "forgiving", "lookahead"),
    [
        ([5, 5, 5, 20, 5, 5], [1, 10, 10, 10, 30, 30], 5, 2),
        ([5, 5, 20, 5], [10, 10, 10, 15], 4, 4),  # the next size wins, but not against this size's CPU
        ([5, 5, 5], [10, 1, 1], None, None),  # the last size has no next one
        ([5, 5, 5], [10, 10, 1], 1, 1),
        ([5, 5, 5], [1, 10, 10], 2, 2),
    ],
)
def test_lookahead_also_forgives_by_the_next_rate(cpu, gpu, forgiving, lookahead):
    sizes = range(1, len(cpu) + 1)
    assert offload_threshold(sizes, cpu, gpu, "forgiving") == forgiving
    assert offload_threshold(sizes, cpu, gpu, "lookahead") == lookahead


def test_a_forgiven_loss_never_starts_a_threshold():
    assert offload_threshold([1, 2, 3], [20, 10, 10], [15, 8, 12], "forgiving") == 3


def test_the_strict_rule_is_its_definition_in_any_order():
    generator = random.Random(0)
    for _ in range(300):
        sizes = generator.sample(range(1, 100), generator.randint(0, 7))
        cpu, gpu = ([generator.randint(0, most) for _ in sizes] for most in (3, 6))
        losses = [size for size, c, g in zip(sizes, cpu, gpu, strict=True) if g <= c]
        expected = min((size for size in sizes if all(loss < size for loss in losses)), default=None)
        strict, forgiving, lookahead = (offload_threshold(sizes, cpu, gpu, rule) for rule in RULES)
        assert strict == expected
        assert (lookahead or math.inf) <= (forgiving or math.inf) <= (strict or math.inf)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1], [1], [2], "forgive"), "Did you mean forgiving"),
        (([1, 1], [1, 1], [2, 2]), "stands twice"),
        (([1], [1], [math.nan]), "lacks a rate"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(InputError, match=message):
        offload_threshold(*arguments)
