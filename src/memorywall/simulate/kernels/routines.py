"""The work of a library routine, such as a factorisation or a sort, whose many kernels are costed as one."""

from memorywall.simulate.kernels.timing import Work
from memorywall.simulate.machines.machine import Machine
from memorywall.simulate.memory.reuse import Use
from memorywall.workloads.kernel import Kernel
from memorywall.workloads.operand import Operand
from memorywall.workloads.ops.op import LibraryRoutine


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
