import math

from memorywall.calibrate.validation.comparison import count_fitted, verdict
from memorywall.hardware.constants import FamilyConstants, MeasuredRates
from memorywall.hardware.fit import Fit


def test_verdicts():
    found = [verdict(error, target=0.08, aim=0.04) for error in (0.04, 0.08, 0.081, math.nan)]
    assert found == ["aim met", "met", "missed", "not checked"]


def test_every_weight_of_a_fit_is_counted_and_the_ranges_of_inputs_are_not():
    network = {"least": [0], "most": [1], "hidden": [[1, 2, 3], [4, 5, 6]], "output": [1, 2, 3, 4, 5]}
    choices = {"a": {"ranking": network}, "b": {"ranking": network}}
    families = {"stream": {}, "flash": {"efficiency": 0.5, "step_cycles": 9}}
    rates = MeasuredRates(1, 1, 1, 1, 1)
    fit = Fit("card", "hopper", rates, families=families, choices=choices)
    assert list(count_fitted(fit).values()) == [5, 23, 2, len(vars(FamilyConstants())) + 2, 22, 0]
