"""How a kernel or a library routine runs: its work and the use of its operands, whatever its op."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from memorywall.simulate.kernels.attention import attention_tiling, attention_work
from memorywall.simulate.kernels.choice import Choice, choose
from memorywall.simulate.kernels.rowwise import elementwise_work, gather_work, reduction_work, sweep_work
from memorywall.simulate.kernels.tiles import grouped_tiling, tiles_work, with_uneven_groups
from memorywall.simulate.kernels.tiling import Tiling, product_work
from memorywall.simulate.kernels.timing import Flow, Work, kernel_times
from memorywall.simulate.machines.machine import Machine
from memorywall.simulate.memory.reuse import READ_ONCE, Use, product_uses
from memorywall.simulate.memory.traffic import Passage
from memorywall.workloads.kernel import Kernel
from memorywall.workloads.operand import Operand
from memorywall.workloads.ops.attention import Attention
from memorywall.workloads.ops.elementwise import Elementwise
from memorywall.workloads.ops.gather import Gather
from memorywall.workloads.ops.library import LibraryKernel
from memorywall.workloads.ops.op import LibraryRoutine
from memorywall.workloads.ops.products import GroupedProduct, Matmul, MatrixProduct, weight_only
from memorywall.workloads.ops.reduction import Reduction
from memorywall.workloads.program import Program


def routine_work(kernel: Kernel, routine: LibraryRoutine, machine: Machine) -> tuple[Work, list[Use]]:
    """Every SM takes each step together, with an even share of the work."""
    device, steps = machine.device, max(routine.steps, 1)
    dtype = kernel.dtype if routine.flops else "fp32"
    work = Work(
        family=machine.architecture.places[routine.family],
        blocks=float(device.sms),
        sms=device.sms,
        resident=1,
        steps=float(steps),
        step_flops=routine.flops / steps / device.sms,
        step_bytes=routine.on_chip_bytes / steps / device.sms,
        stored_bytes=0.0,
        peak=machine.flops_per_cycle(dtype),
        issue_peak=machine.issue_flops_per_cycle(dtype, is_shared=True),
        joules=routine.flops * machine.joules_per_flop(dtype),
    )

    def passes(operand: Operand) -> float:
        return routine.rewrites if operand.written else routine.rereads

    reused = sum(it.bytes for it in kernel.operands if passes(it))
    lost = 1 - machine.cache.survival(max(reused, 1) * machine.cache.carried_weight)

    def use(operand: Operand) -> Use:
        more = passes(operand)
        reads, misses = operand.read + more, operand.read + more * lost
        stores, write_backs = (1 + more, more * lost) if operand.written else (0, 0)
        return Use(reads, reads, misses, misses, stores, write_backs, is_input=operand.read)

    return work, [use(it) for it in kernel.operands]


_UNPACKED_FOR_ROWS = 128


class KernelRun(NamedTuple):
    work: Work
    uses: Sequence[Use]  # one for each operand
    tiling: Tiling | None = None  # of a product
    allowance: float = 1.0  # on its time, for the other kernels that the library may take


def kernel_run(
    kernel: Kernel, machine: Machine, isolated: bool = False, tiling: Tiling | None = None
) -> KernelRun:
    """`tiling` overrides the model's own choice. With `isolated`, the cache is emptied before each launch."""
    match op := kernel.definition:
        case _ if routine := op.routine(kernel):
            return KernelRun(*routine_work(kernel, routine, machine))
        case _ if op.sweep:
            return KernelRun(*sweep_work(kernel, op.sweep(kernel), machine))
        case _ if isinstance(kernel, LibraryKernel):
            return KernelRun(*tiles_work(kernel, machine))
        case MatrixProduct():
            return _product_run(kernel, op, machine, isolated, tiling)
        case Attention():
            return KernelRun(*attention_work(kernel, tiling or attention_tiling(kernel, machine), machine))
        case Elementwise():
            return KernelRun(*elementwise_work(kernel, op, machine))
        case Reduction():
            return KernelRun(*reduction_work(kernel, op, machine))
        case Gather():
            return KernelRun(*gather_work(kernel, machine))
    raise NotImplementedError(f"{op.name} is of a kind of op that has no cost yet")


def _product_run(
    kernel: Kernel, op: MatrixProduct, machine: Machine, isolated: bool, tiling: Tiling | None
) -> KernelRun:
    product, is_grouped = op.matmul(kernel), isinstance(op, GroupedProduct)
    if is_grouped and not tiling:
        tiling = grouped_tiling(product, machine)
    tiling, allowance = Choice(tiling) if tiling else choose(machine, product)
    uses = dict(zip((*op.factors, "result"), product_uses(product, tiling, machine, isolated), strict=True))
    work = product_work(product, tiling, machine)
    if is_grouped:
        work = with_uneven_groups(work, kernel, product, tiling)
    if product.b_scale < 1 and product.b_scale * product.element_bytes < 2:
        work = _with_unpacking(work, kernel, product, machine)
    return KernelRun(work, [uses.get(it.name, READ_ONCE) for it in kernel.operands], tiling, allowance)


def _with_unpacking(work: Work, kernel: Kernel, product: Matmul, machine: Machine) -> Work:
    """Quantised weights are widened in registers, once for each tile of rows, while the tensor cores work.

    That takes as long as PyTorch's own int4 kernel takes for one row, with its weights at hand.
    """
    weights = product.batch * product.n * product.k * math.ceil(product.m / _UNPACKED_FOR_ROWS)
    alone, _ = routine_work(kernel, weight_only("int4_matmul", product.k, weights, 2 * weights), machine)
    seconds = kernel_times(alone, Flow(0, 0, 0, 0, 0), machine).total - machine.rates.launch_seconds
    step_cycles = seconds * machine.device.clock / (work.steps * math.ceil(work.blocks / work.sms))
    efficiency = machine.constants(work.family).efficiency
    return work._replace(issue_peak=min(work.issue_peak, work.step_flops / step_cycles / efficiency))


def lone_flow(kernel: Kernel, run: KernelRun, machine: Machine, repeats: int) -> Flow:
    """The flow in the last of `repeats` identical calls."""
    (call,) = Program.of(kernel).calls
    return Passage([call.tensors] * repeats, [run.uses] * repeats, machine.cache).flows[-1]
