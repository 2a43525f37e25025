"""Which kernels an operator launches. One that no rule knows is costed by its bytes."""

from contextlib import suppress

from memorywall.workloads.aten import attention, convolutions, indexing, pointwise, products, reductions
from memorywall.workloads.aten.launches import Launches, Rule
from memorywall.workloads.aten.names import NAMES
from memorywall.workloads.aten.recording import Operator
from memorywall.workloads.aten.unknown import by_its_bytes

_RULES = (
    pointwise.RULES
    | reductions.RULES
    | products.RULES
    | convolutions.RULES
    | indexing.RULES
    | attention.RULES
)
_COMPOSITE_RULES = pointwise.COMPOSITE_RULES | indexing.COMPOSITE_RULES
_OVER_LISTS = ("_foreach_", "_fused_adam", "_fused_sgd")


def rule_for(name: str, has_results: bool) -> Rule | None:
    if name.startswith(_OVER_LISTS):
        return pointwise.over_lists
    return _RULES.get(name) or (_COMPOSITE_RULES.get(name) if has_results else None)


def launches_of(operator: Operator, tf32: bool = False) -> Launches:
    out = Launches(operator, tf32)
    if operator.base_name in NAMES.without_kernel:
        return out
    if rule := rule_for(operator.base_name, bool(operator.results)):
        # Arguments that the rule cannot read, as of a rare overload, make the operator an unknown one.
        with suppress(TypeError, ValueError, LookupError, AttributeError, ArithmeticError):
            rule(out, *operator.arguments)
            return out
    return by_its_bytes(Launches(operator, tf32))
