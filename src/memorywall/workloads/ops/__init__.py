"""Every op that a `Kernel` can name. Each is defined once, in the module of its kind."""

from memorywall.workloads.ops import attention, matmul, rowwise, selection, solvers
from memorywall.workloads.ops.op import Op

OPS: dict[str, Op] = {
    op.name: op
    for op in (*matmul.OPS, *attention.OPS, *rowwise.OPS, *selection.OPS, *solvers.OPS, rowwise.ALL_REDUCE)
}
