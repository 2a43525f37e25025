"""Everything that the model can say about one kernel, as plain data in seconds, bytes and FLOP/s."""

from typing import Any

from memorywall.hardware.capacity import capacity_of
from memorywall.simulate.breakdown import per_tensor
from memorywall.simulate.machines.machine import Machine
from memorywall.simulate.memory.traffic import Traffic
from memorywall.simulate.model import Cost
from memorywall.simulate.prediction import predict_on
from memorywall.workloads.kernel import SIZED_FIELDS, Kernel


def explain_kernel(
    kernel: Kernel, machine: Machine, cache: str = "warm", load: str | None = None
) -> dict[str, Any]:
    prediction = predict_on(kernel, machine, cache, load)
    (cost,), device, traffic = prediction.costs, machine.device, prediction.traffic
    sizes = {tensor.name: tensor.bytes for tensor in cost.call.tensors}
    of_attention = {"group": kernel.group, "causal": kernel.is_causal, "window": kernel.window}
    described = {field: getattr(kernel, field) for field in SIZED_FIELDS}
    # A cold kernel also reads its code, once, and that is no tensor of the call.
    return {
        "device": device.name,
        "kernel": described | (of_attention if "causal" in kernel.definition.options else {}),
        "cache": cache,
        "load": prediction.load,
        "seconds": prediction.seconds,
        "bound_by": prediction.bound_by,
        "flops": kernel.flops,
        "flops_per_second": kernel.flops / prediction.seconds,
        "dram_bytes_per_second": (traffic.dram_read_bytes + traffic.dram_write_bytes) / prediction.seconds,
        "seconds_alone": {
            "launch": cost.times.fixed,
            "arithmetic": cost.times.arithmetic,
            "sms": cost.times.sm,
            "l2": cost.times.l2,
            "dram": cost.times.dram,
            "power": cost.times.power,
            "throttled": cost.times.throttled,
            "link": cost.times.link,
        },
        "correction": cost.correction,
        "traffic": traffic._asdict(),
        "operands": [
            {
                "operand": row["tensor"],
                "bytes": sizes.get(row["tensor"], row["dram_read_bytes"]),
                **{key: row[key] for key in Traffic._fields},
            }
            for row in per_tensor([cost])
        ],
        "tiling": _tiling(cost),
        "footprint_bytes": prediction.footprint_bytes,
        "fits": prediction.fits,
        **capacity_of(machine.device).as_json(),
        "expected_error": prediction.expected_error,
        "basis": prediction.basis,
    }


def _tiling(cost: Cost) -> dict[str, Any]:
    """A wave is as many blocks as the SMs hold at once. Only a matrix product has tiles."""
    work, tiling = cost.work, cost.tiling
    is_grid = cost.family.kind != "routine"  # a routine's many kernels have no one grid
    return {
        "summary": tiling.describe(cost.family) if tiling else cost.family.summary,
        "tile": [tiling.tile_m, tiling.tile_n, tiling.tile_k] if tiling else None,
        "cluster": [tiling.cluster_m, tiling.cluster_n] if tiling else None,
        "split_k": tiling.split if tiling else None,
        "blocks": int(work.blocks) if is_grid else None,
        "sms": int(work.sms),
        "blocks_per_sm": int(work.resident) if is_grid else None,
        "waves": float(work.blocks / (work.sms * work.resident)) if is_grid else None,
    }
