"""Questions about offloading a square BLAS call from a system's CPU to its GPU."""

import math
from numbers import Real
from pathlib import Path
from typing import Any

from memorywall._base.errors import InputError, suggest
from memorywall.answers.results import Results, one_answer, simulated
from memorywall.answers.sweeping import sweep
from memorywall.hardware.system import link_named, load_system
from memorywall.records.offload_times import Route
from memorywall.simulate.offload.model import MEASURED_SYSTEM, OffloadModel, model_of
from memorywall.workloads.blas import Shape, blas_precision, shape_named
from memorywall.workloads.kernel import whole_size

_CHOICES = {
    "op": ("gemm", "gemv"),
    "transfer": ("once", "always", "resident", "unified"),
    "memory": ("pinned", "pageable"),
}


def offload_times(
    op: Any,
    side: Any,
    *,
    calls: Any = 1,
    dtype: Any = "fp64",
    system: Any = MEASURED_SYSTEM,
    link: Any = None,
    transfer: Any = "once",
    memory: Any = "pinned",
) -> Results:
    """The time of `calls` calls on either side, transfers included. Any argument may be a list."""
    models = _Models()

    def answer(op: str, side: int, calls: int, dtype: str, system: str, link: str, **route: str) -> Results:
        work = _square(op).product(blas_precision(dtype), whole_size("side", side))
        found = models[system, link].verdict(work, whole_size("calls", calls), _route(route))
        return one_answer(
            cpu_seconds=(found.cpu_seconds, simulated("s", "Time on the CPU")),
            gpu_seconds=(found.gpu_seconds, simulated("s", "Time on the GPU, transfers included")),
            transfer_seconds=(found.transfer_seconds, simulated("s", "The part of that which is paid once")),
            pays_after=(found.pays_after or math.inf, simulated("1", "Fewest calls with which the GPU wins")),
        )

    where = {"system": system, "link": link, "transfer": transfer, "memory": memory}
    return sweep(answer, op=op, side=side, calls=calls, dtype=dtype, **where)


def offload_threshold(
    op: Any,
    *,
    calls: Any = 1,
    dtype: Any = "fp64",
    system: Any = MEASURED_SYSTEM,
    link: Any = None,
    transfer: Any = "once",
    memory: Any = "pinned",
) -> Results:
    """The side from which the GPU wins at every larger one, or infinity. Any argument may be a list."""
    models = _Models()

    def answer(op: str, calls: int, dtype: str, system: str, link: str, **route: str) -> Results:
        case = _square(op), blas_precision(dtype), whole_size("calls", calls), _route(route)
        side = models[system, link].threshold(*case) or math.inf
        return one_answer(threshold=(side, simulated("1", "Side from which the GPU wins")))

    where = {"system": system, "link": link, "transfer": transfer, "memory": memory}
    return sweep(answer, op=op, calls=calls, dtype=dtype, **where)


class _Models(dict[tuple[str | Path, str | None], OffloadModel]):
    """Reads each system's file once."""

    def __missing__(self, key: tuple[str | Path, str | None]) -> OffloadModel:
        system, link = load_system(key[0]), key[1]
        link = f"{link} B/s" if isinstance(link, Real) else link
        self[key] = model_of(system.model_copy(update={"link": link_named(str(link))}) if link else system)
        return self[key]


def _square(op: str) -> Shape:
    return shape_named(_chosen("op", op), "square")


def _route(route: dict[str, str]) -> Route:
    return Route(**{key: _chosen(key, value) for key, value in route.items()})


def _chosen(key: str, value: str) -> str:
    if value not in _CHOICES[key]:
        raise InputError(f"unknown {key} {value!r}. {suggest(str(value), _CHOICES[key])}")
    return value
