"""The report on a PyTorch program, as tables and plots for a notebook."""

import base64
import io
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from memorywall._base.errors import expect
from memorywall.answers.program import explain_program
from memorywall.answers.results import Results, given, measured, one_answer, simulated, table_answer
from memorywall.hardware.catalogue import load_device
from memorywall.hardware.device import Device
from memorywall.records.program_file import TorchProgram
from memorywall.simulate.machines.borrowing import machine_for
from memorywall.workloads.aten.recording import KINDS

_MEANINGS = {
    "calls": given("1", "Calls of operators"),
    "chains": simulated("1", "Chains"),
    "tensors": simulated("1", "Tensors"),
    "seconds": simulated("s", "Time"),
    "measured_seconds": measured("s", "Time in the trace"),
    "least_seconds": simulated("s", "Time by the roofline"),
    "saved_seconds": simulated("s", "Time that fusing would save"),
    "footprint_bytes": simulated("B", "Memory at the peak"),
    "fits": simulated("1", "Whether that fits in the device's memory"),
    "is_lower_bound": simulated("1", "Whether unknown work makes the time a lower bound"),
    "unknown_could_matter": simulated("1", "Whether that work could change the answer"),
    "unknown_share": simulated("1", "Share of the simulated time that is in unknown operators"),
    "measured_share": measured("1", "Share of the time in the trace"),
    "nccl_share": measured("1", "Share of the time in the trace that is NCCL communication"),
    "steps": measured("1", "ProfilerSteps in the trace"),
    "seconds_per_step": simulated("s", "Time per step"),
    "measured_seconds_per_step": measured("s", "Time per step in the trace"),
    "transfer_bytes": measured("B", "Copied between the host and the GPU"),
    "transfer_seconds": simulated("s", "Time of the transfers"),
    "expected_error": simulated("1", "Mean error on work that no fit has seen"),
    "bytes": simulated("B", "Memory"),
}
_SHOWN_ROWS = 10


@dataclass(frozen=True)
class ProgramReport:
    """Rows are longest or largest first. A trace shows no lifetimes, so its tables of memory are empty."""

    summary: Results
    by_bound: Results
    by_phase: Results
    by_operator: Results
    by_shape: Results
    by_module: Results
    fusions: Results
    alive_at_peak: Results
    memory: Results
    unknown_work: Results

    def plot(self) -> Figure:
        """The time of the longest operators, and memory over time."""
        has_memory = bool(self.memory.sizes["row"])
        figure = Figure((10 if has_memory else 6, 3.6), layout="constrained")
        times, *others = figure.subplots(1, 1 + has_memory, squeeze=False)[0]
        rows = self.by_operator.to_table().head(_SHOWN_ROWS)[::-1]
        rows.index = rows["operator"].str.removeprefix("_scaled_dot_product_").str.replace("$", r"\$")
        columns = {"seconds": "simulated", "measured_seconds": "measured"}
        (1e3 * rows.filter(list(columns)).rename(columns=columns)).plot.barh(
            ax=times, xlabel="Time, ms", ylabel=""
        )
        for axes in others:
            levels = self.memory.to_table().pivot(index="seconds", columns="kind", values="bytes")[
                list(KINDS)
            ]
            levels = levels.loc[:, levels.any()] / 2**30
            axes.stackplot(1e3 * levels.index, levels.T, labels=levels.columns, step="post", linewidth=0)
            axes.set(xlabel="Time, ms", ylabel="Memory, GiB (simulated)")
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, reverse=True)
        return figure

    def _repr_html_(self) -> str:
        self.plot().savefig(picture := io.BytesIO(), format="png")
        source = f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
        parts = [
            self.summary._repr_html_(),
            f'<img alt="Time by operator, and memory over time" src="{source}">',
        ]
        for name in ("unknown_work", "by_bound", "by_operator", "by_module", "fusions", "alive_at_peak"):
            if (table := getattr(self, name)).sizes["row"]:
                parts.append(f"<p><b>{escape(name)}</b></p>{table.head(row=_SHOWN_ROWS)._repr_html_()}")
        return "".join(parts)


def explain(program: TorchProgram, device: str | Path | Device, *, load: str | None = None) -> ProgramReport:
    """Where the time and the memory of a captured or loaded program go on that device."""
    expect(program, TorchProgram, "Give what capture or load_program returns.")
    found = explain_program(program, machine_for(load_device(device)), load=load)
    memory = found["memory"] or {"alive_at_peak": [], "over_time": {"seconds": []}}
    over_time = pd.DataFrame(memory["over_time"]).melt("seconds", var_name="kind", value_name="bytes")
    numbers = {
        name: (found[name], _MEANINGS[name])
        for name in found
        if name in _MEANINGS and found[name] is not None
    }
    if found["source"] == "trace" and "footprint_bytes" in numbers:
        numbers["footprint_bytes"] = found["footprint_bytes"], measured("B", "Memory at the peak")
    return ProgramReport(
        summary=one_answer(device=found["device"], bound_by=found["bound_by"], **numbers),
        **{name: _table(rows) for name, rows in found.items() if name.startswith("by_")},
        fusions=_table(
            found["fusions"], ["operators", "module", "phase", "chains", "seconds", "saved_seconds"]
        ),
        alive_at_peak=_table(memory["alive_at_peak"], ["name", "kind", "tensors", "bytes"]),
        memory=_table(over_time),
        unknown_work=_table(found["unknown_work"], ["name", "kind", "measured_share"]),
    )


def _table(rows: Any, columns: list[str] | None = None) -> Results:
    table = pd.DataFrame(rows, columns=columns)
    return table_answer(table, "row", {name: _MEANINGS[name] for name in table if name in _MEANINGS})
