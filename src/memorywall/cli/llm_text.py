"""The answers for a language model, in words."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from memorywall.answers import text
from memorywall.answers.bounds import BOUNDS

if TYPE_CHECKING:
    from memorywall.hardware.device import Device
    from memorywall.workloads.models.step import Step

Found = dict[str, Any]
_PHASES = ("prefill", "decode")
_VERDICTS = {True: "yes", False: "no", None: "unknown"}


def report(found: Found, prompt: "Step", device: "Device", groupings: Sequence[str]) -> str:
    totals = [[phase, *text.traffic_cells(found[phase]["traffic"])] for phase in _PHASES]
    heading = "one step" + ", on each GPU" * (prompt.gpus > 1)
    parts = [
        _title(found),
        _summary(found, prompt, device),
        *([_by_batch(found["batches"])] if "batches" in found else []),
        text.columns([[heading, *text.TRAFFIC_HEADINGS], *totals]),
        *(_grouped(phase, name, found[phase][f"per_{name}"]) for name in groupings for phase in _PHASES),
    ]
    return "\n\n".join(parts)


def _title(found: Found) -> str:
    active = found["active_parameters"]
    counts = f"{found['parameters']:,} parameters" + f", {active:,} active" * (active < found["parameters"])
    weights = f" with {found['weight_bits']}-bit weights" if found["weight_bits"] else ""
    if found["precisions"]["from_file"] and found["precisions"]["weights"] != [found["dtype"]]:
        weights = " with quantised weights"
    cards = f"{found['gpus']} × " * (found["gpus"] > 1) + found["device"]
    return (
        f"{text.shown(found['model'])} ({counts}) on {cards}: "
        f"{found['dtype']}{weights}, batch {found['batch']:,}, context {found['context']:,} (simulated)"
    )


def _summary(found: Found, prompt: "Step", device: "Device") -> str:
    memory = {part: text.size(size) for part, size in found["footprint_bytes"].items()}
    step_seconds = found["decode"]["seconds"]
    rate = f"{text.figure(found['tokens_per_second'])}, at {text.quantity(step_seconds, 'time')} a step"
    if prompt.batch > 1:
        rate += f"; {text.figure(1 / step_seconds)} for each sequence"
    costs = {}
    if found["price_per_hour"] is not None:
        read, written = (text.figure(found[phase]["cost_per_million_tokens"]) for phase in _PHASES)
        costs = {"a million tokens": f"cost {written} to write and {read} to read, at this batch and context"}
    return text.facts(
        {
            "fits": _verdict(found, prompt, device),
            "footprint": f"weights {memory['weights']}, KV cache {memory['kv_cache']}, "
            f"activations {memory['activations']}" + ", over all the GPUs" * (prompt.gpus > 1),
            "largest batch": "at most " * bool(prompt.model.uncounted)
            + f"{found['largest_batch']:,} at this context",
            "time to first token": text.quantity(found["time_to_first_token_seconds"], "time"),
            "  prefill bound by": _bound(found["prefill"]),
            "tokens per second": rate,
            "  decode bound by": _bound(found["decode"]),
            **costs,
            "assumed": " ".join([_assumed(found, prompt), *found["remarks"]]),
            "stack": _stack(prompt),
            "error": _trust(found, prompt),
        }
    )


def _verdict(found: Found, prompt: "Step", device: "Device") -> str:
    from memorywall.hardware.capacity import capacity_of

    capacity, each = capacity_of(device), " on each GPU," * (found["gpus"] > 1)
    needed = text.size(found["footprint_bytes_per_gpu"])
    is_bound = bool(prompt.model.uncounted)
    verdict = f"{_VERDICTS[found['fits']]}: {'at least ' * is_bound}{needed}{each} of {capacity}."
    flags = [
        " ".join(f"--{field.replace('_', '-')} {value}" for field, value in change.items())
        for change in found["would_fit_with"]
    ]
    if flags:
        verdict += f" It {'might' if is_bound else 'would'} fit with {', or '.join(flags)}."
    elif found["fits"] is False:
        verdict += " Its weights are too large even in 4 bits, on as many such GPUs as a machine has."
    if capacity.is_estimate:
        verdict += " This rests on an estimate of dram.capacity: check it against your card."
    return " ".join([verdict, *found["fits_caveats"]])


def _assumed(found: Found, prompt: "Step") -> str:
    used, model = found["precisions"], prompt.model
    words = (
        f"weights in {' and '.join(used['weights'])}, products in {' and '.join(used['products'])}, "
        f"the KV cache in {used['kv_cache']}"
    )
    if used["weights"] != [used["activations"]]:
        words += f", and the rest in {used['activations']}"
    if used["from_file"]:
        words += ", from the model's file" * bool(model.weight_formats)
        words += f"; the card has no {model.dtype}" * (model.dtype != used["activations"])
    elif model.weight_formats:
        words += "; the flags override the quantisation in the model's file"
    if towers := found["tower_parameters"]:
        count = f"{towers:,}" + " or more" * bool(model.uncounted)
        words += f". The prompt is text, so the {count} parameters for vision or audio only take memory"
    return f"{words}."


def _stack(prompt: "Step") -> str:
    kind = "PyTorch with its small kernels fused" if prompt.model.is_fused else "plain PyTorch"
    return f"{kind}, as a CUDA graph. llama.cpp, Ollama and MLX are other programs, with other speeds."


def _bound(phase: Found) -> str:
    bound = phase["bound_by"]
    share = phase["seconds_by_bound"][bound] / phase["seconds"]
    return f"{bound}, for {share:.0%} of the time: {BOUNDS[bound]}"


def _trust(found: Found, prompt: "Step") -> str:
    prefill, decode = found["prefill"]["expected_error"], found["decode"]["expected_error"]
    if prefill is not None and decode is not None:
        return (
            f"expect {prefill:.1%} for prefill and {decode:.1%} for decode: "
            f"the mean errors of held-out {'fused' if prompt.model.is_fused else 'GPT-2'} steps "
            f"on {found['device']}"
        )
    unmeasured = ", or ".join(found["unmeasured"])
    sentences = {
        "Fused steps were measured only under sustained load.": prompt.model.is_fused
        and found["decode"]["load"] == "burst",
        f"No measured step has {unmeasured}.": unmeasured,
        "Whole steps on several GPUs are simulated only.": prompt.gpus > 1,
    }
    return " ".join(["not validated.", *(it for it, applies in sentences.items() if applies), found["basis"]])


def _by_batch(rows: list[Found]) -> str:
    priced = rows[0]["cost_per_million_tokens"] is not None
    headings = ["batch", "tokens/s for each", "tokens/s in all", *["a million tokens"] * priced, "bound by"]
    keys = ["batch", "tokens_per_second_per_user", "tokens_per_second", *["cost_per_million_tokens"] * priced]
    return text.columns(
        [headings, *([*(text.figure(row[it]) for it in keys), row["bound_by"]] for row in rows)], 0
    )


def _grouped(phase: str, name: str, rows: list[Found]) -> str:
    if name == "tensor":
        headings, cells = ["role"], [[row["role"]] for row in rows]
    else:
        headings = ["bound by", "calls", "time"]
        cells = [[row["bound_by"], str(row["calls"]), text.quantity(row["seconds"], "time")] for row in rows]
    body = [[row[name], *own, *text.traffic_cells(row)] for row, own in zip(rows, cells, strict=True)]
    return text.columns([[f"{phase}, per {name}", *headings, *text.TRAFFIC_HEADINGS], *body], left=2)


def ranking(standings: list[Found], prompt: "Step", priced: bool) -> str:
    headings = ["rank", "device", "fits", "weights", "products", "first token", "tokens/s", "largest batch"]
    rows, notes = [[*headings, "error", *["a million tokens"] * priced]], []
    for each in standings:
        if each["lacks"]:
            rows.append(["-", each["device"], "unable", *["-"] * (len(rows[0]) - 3)])
            notes.append(f"{each['device']} has no {' or '.join(each['lacks'])}.")
            continue
        error, cost = each["decode"]["expected_error"], each["cost_per_million_tokens"]
        rows.append(
            [
                *(str(each["rank"] or "-"), each["device"], _VERDICTS[each["fits"]]),
                *("+".join(each["precisions"][it]) for it in ("weights", "products")),
                text.quantity(each["time_to_first_token_seconds"], "time"),
                *(text.figure(each[it]) for it in ("tokens_per_second", "largest_batch")),
                "not validated" if error is None else f"{error:.1%}",
                *["-" if cost is None else text.figure(cost)] * priced,
            ]
        )
        if each["memory_is_estimate"]:
            notes.append(f"The verdict on {each['device']} rests on an estimate of its memory.")
    case = f"batch {prompt.batch:,}, context {prompt.context:,}"
    case += f", on {prompt.gpus} GPUs" * (prompt.gpus > 1)
    title = f"{text.shown(prompt.model.name)}: {case} (simulated)"
    notes += prompt.caveats
    notes.append(f"The stack is {_stack(prompt)}")
    if priced:
        notes.append("The cost is that of writing tokens at this batch, in the currency of the prices.")
    return "\n\n".join([title, text.columns(rows, left=2), "\n".join(notes)])
