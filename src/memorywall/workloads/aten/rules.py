"""Which kernels an operator launches. One that no rule knows gets a lower bound."""

from contextlib import suppress

from memorywall.workloads.aten import (
    attention,
    convolutions,
    fft,
    linalg,
    lookups,
    pointwise,
    products,
    quantized,
    recurrent,
    reductions,
    resampling,
    sorting,
)
from memorywall.workloads.aten.launches import Launches, Rule
from memorywall.workloads.aten.names import NAMES
from memorywall.workloads.aten.recording import Operator
from memorywall.workloads.aten.unknown import lower_bound

_KINDS = (
    *(pointwise, reductions, products, quantized, convolutions, attention, recurrent),
    *(linalg, fft, sorting, lookups, resampling),
)
_RULES: dict[str, Rule] = {name: rule for kind in _KINDS for name, rule in kind.RULES.items()}
_ALL_RULES = _RULES | pointwise.COMPOSITE_RULES | lookups.COMPOSITE_RULES | resampling.COMPOSITE_RULES
_OVER_LISTS = ("_foreach_", "_fused_adam", "_fused_sgd")


def rule_for(name: str, has_results: bool) -> Rule | None:
    if name.startswith(_OVER_LISTS):
        return pointwise.over_lists
    rules = _ALL_RULES if has_results else _RULES
    return rules.get(name) or rules.get(name.removesuffix("_"))  # an operator in place has the same kernels


def launches_of(operator: Operator, tf32: bool = False) -> Launches:
    out = Launches(operator, tf32)
    if operator.base_name in NAMES.without_kernel:
        return out
    if rule := rule_for(operator.base_name, bool(operator.results)):
        # Arguments that the rule cannot read, as of a rare overload, make the operator an unknown one.
        with suppress(TypeError, ValueError, LookupError, AttributeError, ArithmeticError):
            rule(out, *operator.arguments)
            return out
    return lower_bound(Launches(operator, tf32))
