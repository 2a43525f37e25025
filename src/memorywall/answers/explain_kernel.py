"""How long one kernel takes, and why: the answer of `memorywall explain` for an op and its sizes."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from memorywall.answers import text
from memorywall.answers.text import BOUNDS
from memorywall.hardware.capacity import capacity_of
from memorywall.hardware.device import Device
from memorywall.simulate.breakdown import per_tensor
from memorywall.simulate.machines.machine import Machine
from memorywall.simulate.memory.traffic import Traffic
from memorywall.simulate.model import Cost
from memorywall.simulate.prediction import predict_on
from memorywall.workloads.kernel import SIZED_FIELDS, Kernel

if TYPE_CHECKING:
    from memorywall.answers.results import Results

_LIMITS = {
    "arithmetic": "arithmetic at the peak, in whole tiles and waves",
    "sms": "the SMs, with their loads and waits",
    "l2": "L2",
    "dram": "DRAM",
    "power": "the power limit",
    "link": "the link to the other GPUs",
    "throttled": "lost to a lower clock, which adds to the rest",
    "launch": "start and drain, which add to the rest",
}


class Limits(NamedTuple):
    """The seconds that the kernel would take if each resource were its only limit."""

    launch: float
    arithmetic: float
    sms: float
    l2: float
    dram: float
    power: float
    throttled: float
    link: float


class OperandTraffic(NamedTuple):
    """One operand's size, and its traffic at each level of memory."""

    name: str
    bytes: float
    traffic: Traffic


class LaunchConfig(NamedTuple):
    """The kernel's tiles and grid. Only a matmul has tiles, and a routine of many kernels has no one grid."""

    summary: str
    tile: list[int] | None
    cluster: list[int] | None
    split_k: int | None
    blocks: int | None
    sms: int
    blocks_per_sm: int | None
    waves: float | None  # a wave is as many blocks as the SMs hold at once


@dataclass(frozen=True)
class KernelExplanation:
    """The simulated time and traffic of one kernel, in seconds, bytes and FLOP/s."""

    kernel: Kernel
    device: Device
    cache: str
    load: str
    seconds: float
    bound_by: str
    seconds_alone: Limits
    correction: float  # the factor that allows for the other kernels that the library might choose
    traffic: Traffic
    operands: tuple[OperandTraffic, ...]
    tiling: LaunchConfig
    footprint_bytes: int
    fits: bool
    expected_error: float | None  # None if no held-out record on this device is like the kernel
    basis: str

    @property
    def flops_per_second(self) -> float:
        return self.kernel.flops / self.seconds

    @property
    def dram_bytes_per_second(self) -> float:
        return (self.traffic.dram_read_bytes + self.traffic.dram_write_bytes) / self.seconds

    @property
    def memory_warning(self) -> str | None:
        """Returns the warning for stderr if the operands do not fit, or fit only by an estimate."""
        capacity, operand_bytes = capacity_of(self.device), self.kernel.footprint_bytes
        if not self.fits:
            return (
                f"Warning: the operands take {text.size(operand_bytes)}, more than the "
                f"{capacity} on {self.device.name}. The prediction assumes that they fit."
            )
        if capacity.is_doubtful(operand_bytes):
            return f"Note: the operands are taken to fit in {capacity}. Check that estimate."
        return None

    def to_json(self) -> dict[str, Any]:
        kernel = self.kernel
        arguments = {field: getattr(kernel, field) for field in SIZED_FIELDS}
        if "causal" in kernel.definition.options:
            arguments |= {"group": kernel.group, "causal": kernel.is_causal, "window": kernel.window}
        return {
            "device": self.device.name,
            "kernel": arguments,
            "cache": self.cache,
            "load": self.load,
            "seconds": self.seconds,
            "bound_by": self.bound_by,
            "flops": kernel.flops,
            "flops_per_second": self.flops_per_second,
            "dram_bytes_per_second": self.dram_bytes_per_second,
            "seconds_alone": self.seconds_alone._asdict(),
            "correction": self.correction,
            "traffic": self.traffic._asdict(),
            "operands": [
                {"operand": name, "bytes": size, **traffic._asdict()} for name, size, traffic in self.operands
            ],
            "tiling": self.tiling._asdict(),
            "footprint_bytes": self.footprint_bytes,
            "fits": self.fits,
            **capacity_of(self.device).as_json(),
            "expected_error": self.expected_error,
            "basis": self.basis,
        }

    def to_xarray(self) -> "Results":
        from memorywall.answers.results import one_answer, simulated

        return one_answer(
            device=self.device.name,
            bound_by=self.bound_by,
            seconds=(self.seconds, simulated("s", "Time")),
            flops_per_second=(self.flops_per_second, simulated("FLOP/s", "Arithmetic throughput")),
            dram_bytes_per_second=(self.dram_bytes_per_second, simulated("B/s", "DRAM throughput")),
            footprint_bytes=(self.footprint_bytes, simulated("B", "Memory that the operands take")),
            fits=(self.fits, simulated("1", "Whether that fits in the device's memory")),
        ).assign_attrs(
            basis=self.basis,
            expected_error=math.nan if self.expected_error is None else self.expected_error,
            memory_is_estimate=int(capacity_of(self.device).is_estimate),
        )

    def to_text(self) -> str:
        total = OperandTraffic("total", self.footprint_bytes, self.traffic)
        traffic = [["operand", "size", *text.TRAFFIC_HEADINGS]] + [
            [operand.name, text.size(operand.bytes), *text.traffic_cells(operand.traffic._asdict())]
            for operand in (*self.operands, total)
        ]
        limits = [["each limit alone", "time"]] + [
            [meaning, text.quantity(seconds, "time")]
            for limit, meaning in _LIMITS.items()
            if (seconds := getattr(self.seconds_alone, limit))
        ]
        if self.correction != 1:
            limits.append(["allowance for the other likely kernels", f"{self.correction - 1:+.1%}"])
        parts = self._title(), text.facts(self._summary()), text.columns(traffic), text.columns(limits)
        return "\n\n".join(parts)

    def _title(self) -> str:
        kernel = self.kernel
        shape = " × ".join(str(getattr(kernel, name)) for name in kernel.definition.sizes)
        counts = {"batch": kernel.batch, "group": kernel.group, "gpus": kernel.gpus}
        traits = [f"{name} {count}" for name, count in counts.items() if count > 1]
        if kernel.window:
            traits.append(f"window {kernel.window}")
        if len(kernel.definition.layouts) > 1:
            traits.append(kernel.layout)
        return ", ".join([f"{kernel.op} {shape}", *traits, kernel.dtype, f"on {self.device.name}"])

    def _summary(self) -> dict[str, str]:
        facts = {
            "time": f"{text.quantity(self.seconds, 'time')} (simulated, {self.cache} cache, {self.load})",
            "rate": self._rates(),
            "bound by": f"{self.bound_by}: {BOUNDS[self.bound_by]}",
        }
        tiling = self.tiling
        if tiling.blocks is None or tiling.waves is None:
            if self.bound_by == "latency":
                facts["bound by"] = "latency: its steps wait for each other"
            facts["runs as"] = f"{tiling.summary}, in many kernels"
        else:
            waves = math.ceil(tiling.waves)
            last = "the last " if waves > 1 else ""
            facts["tiling"] = tiling.summary
            facts["grid"] = (
                f"{text.counted(tiling.blocks, 'block')} in {text.counted(waves, 'wave')}, "
                f"{last}{1 - (waves - tiling.waves):.0%} full; "
                f"a wave is {tiling.blocks_per_sm} on each of {tiling.sms} SMs"
            )
        if self.expected_error is None:
            error = "not validated: no record on this device is like this kernel."
        else:
            error = f"expect {self.expected_error:.1%}, the mean on held-out kernels of this kind."
        return facts | {"error": f"{error} {self.basis}"}

    def _rates(self) -> str:
        flops, bandwidth, dtype = self.flops_per_second, self.dram_bytes_per_second, self.kernel.dtype
        share = bandwidth / self.device.dram.bandwidth
        dram = f"{text.quantity(bandwidth, 'bandwidth')} through DRAM, {share:.0%} of its peak"
        if not flops:
            return dram
        share = flops / self.device.peak_flops(dtype)
        return f"{text.quantity(flops, 'flop rate')}, {share:.0%} of the {dtype} peak; {dram}"


def explain_kernel(
    kernel: Kernel, machine: Machine, cache: str = "warm", load: str | None = None
) -> KernelExplanation:
    prediction = predict_on(kernel, machine, cache, load)
    (cost,) = prediction.costs
    times, sizes = cost.times, {tensor.name: tensor.bytes for tensor in cost.call.tensors}
    operands = []
    for row in per_tensor([cost]):
        traffic = Traffic(*(row[field] for field in Traffic._fields))
        # A cold kernel also reads its code, once, and that is no tensor of the call.
        size = sizes.get(row["tensor"], traffic.dram_read_bytes)
        operands.append(OperandTraffic(row["tensor"], size, traffic))
    return KernelExplanation(
        kernel=kernel,
        device=machine.device,
        cache=cache,
        load=prediction.load,
        seconds=prediction.seconds,
        bound_by=prediction.bound_by,
        seconds_alone=Limits(
            launch=times.fixed,
            arithmetic=times.arithmetic,
            sms=times.sm,
            l2=times.l2,
            dram=times.dram,
            power=times.power,
            throttled=times.throttled,
            link=times.link,
        ),
        correction=cost.correction,
        traffic=prediction.traffic,
        operands=tuple(operands),
        tiling=_launch_config(cost),
        footprint_bytes=prediction.footprint_bytes,
        fits=bool(prediction.fits),
        expected_error=prediction.expected_error,
        basis=prediction.basis,
    )


def _launch_config(cost: Cost) -> LaunchConfig:
    work, tiling = cost.work, cost.tiling
    is_grid = cost.family.kind != "routine"
    return LaunchConfig(
        summary=tiling.describe(cost.family) if tiling else cost.family.summary,
        tile=[tiling.tile_m, tiling.tile_n, tiling.tile_k] if tiling else None,
        cluster=[tiling.cluster_m, tiling.cluster_n] if tiling else None,
        split_k=tiling.split if tiling else None,
        blocks=int(work.blocks) if is_grid else None,
        sms=int(work.sms),
        blocks_per_sm=int(work.resident) if is_grid else None,
        waves=float(work.blocks / (work.sms * work.resident)) if is_grid else None,
    )
