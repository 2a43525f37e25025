"""A captured program's memory over time, and what is alive at its peak."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from memorywall.records.program_file import TorchProgram
from memorywall.workloads.aten.recording import KINDS

_NUMBER = re.compile(r"(?<![^._])\d+\b")


def unnumbered(name: str) -> str:
    """The layers of a stack count as one: `layers.3.mlp` is `layers.*.mlp`."""
    return _NUMBER.sub("*", name)


def memory_use(program: TorchProgram, call_seconds: Sequence[float]) -> dict[str, Any]:
    """`over_time` has, for the start of each call, the bytes of each kind."""
    changes = {kind: [0] * (len(program.calls) + 1) for kind in KINDS}
    buffers = list(zip(program.buffers, program.buffer_kinds, strict=True))
    for buffer, kind in buffers:
        changes[kind][buffer.lifetime.start] += buffer.bytes
        changes[kind][buffer.lifetime.stop] -= buffer.bytes
    levels = {kind: list(accumulate(steps))[:-1] for kind, steps in changes.items()}
    totals = list(map(sum, zip(*levels.values(), strict=True)))
    peak, starts = totals.index(max(totals)), [0.0, *accumulate(call_seconds[:-1])]
    sizes, counts = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for buffer, kind in buffers:
        if peak in buffer.lifetime and buffer.bytes:
            sizes[kind, unnumbered(buffer.name)] += buffer.bytes
            counts[kind, unnumbered(buffer.name)] += 1
    operator = program.calls[peak].operator
    return {
        "peak_seconds": starts[peak],
        "peak_in": {"operator": operator.base_name, "module": operator.module, "phase": operator.phase},
        "peak_bytes_by_kind": {kind: levels[kind][peak] for kind in KINDS},
        "alive_at_peak": [
            {"name": name, "kind": kind, "tensors": counts[kind, name], "bytes": size}
            for (kind, name), size in sizes.most_common()
        ],
        "over_time": {"seconds": starts, **levels},
    }
