"""The report on a PyTorch program, as text."""

import textwrap
from typing import TYPE_CHECKING, Any

from memorywall.answers import text
from memorywall.answers.bounds import BOUNDS

if TYPE_CHECKING:
    from memorywall.hardware.capacity import Capacity

Found = dict[str, Any]
_ROWS, _CHAINS, _WIDEST_LABEL, _SLICES = 10, 6, 48, 48
_BARS = "▁▂▃▄▅▆▇█"


def report(name: str, found: Found, capacity: "Capacity") -> str:
    kernels = text.counted(found["kernels"], "kernel")
    title = f"{text.shown(name)}: a {found['source']} of {kernels}, on {found['device']}"
    bounds = [[it["bound_by"], BOUNDS[it["bound_by"]], *_time(it, found)] for it in found["by_bound"]]
    parts = [
        title,
        text.facts(_summary(found, capacity)),
        text.columns([["bound", "", "simulated", "share"], *bounds], 2),
    ]
    parts.append(_table(found, "by_operator", "operator"))
    if len(found["by_module"]) > 1:
        parts.append(_table(found, "by_module", "module"))
    if "measured_seconds" in found:
        parts.append(_room(found))
    if found["memory"]:
        parts.append(_memory(found["memory"]))
    if found["fusions"]:
        parts.append(_fusions(found))
    return "\n\n".join(parts)


def _seconds(value: float) -> str:
    return text.quantity(value, "time")


def _time(row: Found, found: Found, key: str = "seconds") -> list[str]:
    return [_seconds(row[key]), f"{row[key] / found['seconds']:.0%}"]


def _label(name: str) -> str:
    shown = text.shown(name) or "(outside any module)"
    return shown if len(shown) <= _WIDEST_LABEL else f"…{shown[1 - _WIDEST_LABEL :]}"


def _summary(found: Found, capacity: "Capacity") -> dict[str, str]:
    at_least = "at least " if found["is_lower_bound"] else ""
    time = f"{at_least}{_seconds(found['seconds'])} of kernels, with no Python (simulated, {found['load']})"
    facts = {"time": time + "; fp32 products in tf32 where the card has it" * found["tf32"]}
    if (calls := found["calls_per_period"]) > 1:
        facts["period"] = (
            f"the function repeats every {calls:,} calls. Times are the mean per call, "
            "and memory is the peak over all of them."
        )
    if "measured_seconds" in found:
        card = text.shown(found["measured_on"]) or "a GPU"
        facts["measured"] = f"{_seconds(found['measured_seconds'])} on {card}"
        if nccl := found["measured_nccl_seconds"]:
            facts["measured"] += (
                f", of which {_seconds(nccl)} ({found['nccl_share']:.0%}) is NCCL communication"
            )
    if "steps" in found:
        steps, each = text.counted(found["steps"], "ProfilerStep"), _seconds(found["seconds_per_step"])
        facts["steps"] = f"{steps}; per step, {at_least}{each} simulated"
        if "measured_seconds_per_step" in found:
            facts["steps"] += f" and {_seconds(found['measured_seconds_per_step'])} measured"
    if "transfer_bytes" in found:
        seconds, share = _time(found, found, "transfer_seconds")
        moved = text.size(found["transfer_bytes"])
        facts["transfers"] = f"{moved} over the host link, in {seconds} ({share} of the simulated time)"
    if len(found["by_phase"]) > 1:
        facts["passes"] = ", ".join(f"{it['phase']} {_seconds(it['seconds'])}" for it in found["by_phase"])
    if (size := found["footprint_bytes"]) is None:
        facts["memory"] = "not in this trace. Record it with profile_memory=True, or capture the function."
    else:
        origin, verdict = (
            "simulated" if found["memory"] else "measured",
            "fits" if found["fits"] else "does NOT fit",
        )
        facts["memory"] = f"{text.size(size)} at the peak ({origin}), which {verdict} in {capacity}"
    facts["coverage"] = "every operator has kernels of its own"
    if found["unknown_work"]:
        facts["coverage"] = f"the time is a lower bound, since this work is unknown: {unknown_work(found)}"
    if found["unknown_could_matter"]:
        facts["error"] = f"none can be given, since the unknown work could matter. {found['basis']}"
    elif (error := found["expected_error"]) is None:
        facts["error"] = f"not validated: no such program was measured on this device. {found['basis']}"
    else:
        facts["error"] = f"expect {error:.1%}, the mean on such work that no fit has seen. {found['basis']}"
    return facts


def unknown_work(found: Found) -> str:
    names = []
    for work in found["unknown_work"]:
        share = work["measured_share"]
        names.append(
            _label(work["name"]) + ("" if share is None else f" ({100 * share:.3g}% of the measured time)")
        )
    return ", ".join(names[:_ROWS]) + (f" and {len(names) - _ROWS:,} more" if names[_ROWS:] else "")


def _table(found: Found, key: str, label: str) -> str:
    is_measured, rows = "measured_seconds" in found, found[key]
    table = [[label, "bound by", "calls", *["measured"] * is_measured, "simulated", "share"]]
    for row in rows[:_ROWS]:
        measured = [_seconds(row["measured_seconds"])] if is_measured else []
        table.append(
            [_label(row[label]), row["bound_by"], f"{row['calls']:,}", *measured, *_time(row, found)]
        )
    if rest := rows[_ROWS:]:
        total = {
            name: sum(it.get(name, 0) for it in rest) for name in ("calls", "seconds", "measured_seconds")
        }
        measured = [_seconds(total["measured_seconds"])] * is_measured
        table.append([f"{len(rest):,} more", "", f"{total['calls']:,}", *measured, *_time(total, found)])
    return text.columns(table, 2)


def _room(found: Found) -> str:
    rows = sorted(found["by_shape"], key=lambda it: it["least_seconds"] - it["measured_seconds"])[:_ROWS]
    table = [["most room to improve", "inputs", "bound by", "calls", "measured", "simulated", "roofline"]]
    for row in rows:
        times = (_seconds(row[it]) for it in ("measured_seconds", "seconds", "least_seconds"))
        inputs = textwrap.shorten(row["inputs"], 36, placeholder=" …")
        table.append(
            [
                _label(row["operator"].removeprefix("_scaled_dot_product_")),
                inputs,
                row["bound_by"],
                f"{row['calls']:,}",
                *times,
            ]
        )
    return f"{text.columns(table, 3)}\nSimulated times and rooflines are those of {found['device']}."


def _memory(memory: Found) -> str:
    starts, *levels = memory["over_time"].values()
    totals, tallest = list(map(sum, zip(*levels, strict=True))), [0] * _SLICES
    for start, end, total in zip(starts, [*starts[1:], starts[-1]], totals, strict=True):
        first, last = (min(int(it / (starts[-1] or 1) * _SLICES), _SLICES - 1) for it in (start, end))
        tallest[first : last + 1] = (max(it, total) for it in tallest[first : last + 1])
    where = memory["peak_in"]
    facts = {
        "memory over time": "".join(_BARS[round(it / max(totals) * (len(_BARS) - 1))] for it in tallest),
        "peak": f"at {_seconds(memory['peak_seconds'])}, in {_label(where['operator'])}"
        + f" of {_label(where['module'])}" * bool(where["module"])
        + f" ({where['phase']})",
        "made of": ", ".join(
            f"{kind} {text.size(it)}" for kind, it in memory["peak_bytes_by_kind"].items() if it
        ),
    }
    rows = [
        [_label(it["name"]), it["kind"], f"{it['tensors']:,}", text.size(it["bytes"])]
        for it in memory["alive_at_peak"][:_ROWS]
    ]
    return (
        f"{text.facts(facts)}\n\n{text.columns([['alive at the peak', 'kind', 'tensors', 'size'], *rows], 2)}"
    )


def _fusions(found: Found) -> str:
    saved = sum(it["saved_seconds"] for it in found["fusions"])
    lines = [
        f"Fusing every element-wise chain would save {_seconds(saved)}, or {saved / found['seconds']:.0%}:"
    ]
    for row in found["fusions"][:_CHAINS]:
        place = f" in {_label(row['module'])}" * bool(row["module"])
        lines.append(
            f"{_seconds(row['saved_seconds']):>10} of {_seconds(row['seconds'])}: "
            f"{text.counted(row['chains'], 'chain')}{place} ({row['phase']})"
        )
        lines.append(" " * 14 + textwrap.shorten(text.shown(row["operators"]), 86, placeholder=" …"))
    if any("_foreach" in it["operators"] for it in found["fusions"][:_CHAINS]):
        lines.append("Adam, AdamW and SGD fuse their update if you give them fused=True.")
    return "\n".join(lines)
