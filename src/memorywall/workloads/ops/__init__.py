"""Every op that a `Kernel` can name. Each is defined once, in the module of its kind."""

from memorywall.workloads.ops import (
    attention,
    collective,
    elementwise,
    gather,
    products,
    reduction,
    selection,
    solvers,
)
from memorywall.workloads.ops.op import Op

OPS: dict[str, Op] = {
    op.name: op
    for kind in (products, attention, elementwise, gather, reduction, selection, solvers, collective)
    for op in kind.OPS
}
