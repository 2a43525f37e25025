"""The text of the answer for a language model."""

from typing import TYPE_CHECKING

from memorywall.answers import text
from memorywall.answers.bounds import BOUNDS

if TYPE_CHECKING:
    from memorywall.answers.llm import BatchSpeed, LlmAnswer, Phase
    from memorywall.workloads.models.transformer import Transformer


def report(answer: "LlmAnswer") -> str:
    phases = answer.prefill, answer.decode
    heading = "one step, on each GPU" if answer.step.gpus > 1 else "one step"
    totals = [[phase.step.phase, *text.traffic_cells(phase.prediction.traffic._asdict())] for phase in phases]
    parts = [_title(answer), _summary(answer)]
    if answer.shows_batches:
        parts.append(_batch_table(answer.batches))
    parts.append(text.columns([[heading, *text.TRAFFIC_HEADINGS], *totals]))
    parts += [_traffic_table(phase, grouping) for grouping in answer.groupings for phase in phases]
    return "\n\n".join(parts)


def software_stack(model: "Transformer") -> str:
    kind = "PyTorch with its small kernels fused" if model.is_fused else "plain PyTorch"
    return f"{kind}, as a CUDA graph. llama.cpp, Ollama and MLX are other programs, with other speeds."


def _title(answer: "LlmAnswer") -> str:
    step, counts = answer.step, f"{answer.parameters:,} parameters"
    if answer.active_parameters < answer.parameters:
        counts += f", {answer.active_parameters:,} active"
    weights = f" with {step.weight_bits}-bit weights" if step.weight_bits else ""
    if answer.precisions.from_file and answer.precisions.weights != [answer.dtype]:
        weights = " with quantised weights"
    gpus = f"{step.gpus} × {answer.device}" if step.gpus > 1 else answer.device
    return (
        f"{text.shown(step.model.name)} ({counts}) on {gpus}: "
        f"{answer.dtype}{weights}, batch {step.batch:,}, context {step.context:,} (simulated)"
    )


def _summary(answer: "LlmAnswer") -> str:
    step, prefill, decode = answer.step, answer.prefill, answer.decode
    weights, kv_cache, activations = map(text.size, answer.total_footprint)
    over_gpus = ", over all the GPUs" if step.gpus > 1 else ""
    at_most = "at most " if step.model.uncounted else ""
    rate = f"{text.figure(decode.tokens_per_second)}, at {text.quantity(decode.seconds, 'time')} a step"
    if step.batch > 1:
        rate += f"; {text.figure(1 / decode.seconds)} for each sequence"
    facts = {
        "fits": _verdict(answer),
        "footprint": f"weights {weights}, KV cache {kv_cache}, activations {activations}{over_gpus}",
        "largest batch": f"{at_most}{answer.largest_batch:,} at this context",
        "time to first token": text.quantity(prefill.seconds, "time"),
        "  prefill bound by": _bound(prefill),
        "tokens per second": rate,
        "  decode bound by": _bound(decode),
    }
    input_cost, output_cost = prefill.cost_per_million_tokens, decode.cost_per_million_tokens
    if input_cost is not None and output_cost is not None:
        facts["a million tokens"] = (
            f"cost {text.figure(output_cost)} to write and {text.figure(input_cost)} to read, "
            "at this batch and context"
        )
    facts["assumed"] = " ".join([_assumptions(answer), *step.model.remarks])
    facts["stack"] = software_stack(step.model)
    facts["error"] = _expected_error(answer)
    return text.facts(facts)


def _verdict(answer: "LlmAnswer") -> str:
    at_least, would = ("at least ", "might") if answer.step.model.uncounted else ("", "would")
    needed = text.size(answer.footprint.total) + (" on each GPU," if answer.step.gpus > 1 else "")
    sentences = [f"{text.VERDICTS[answer.fits]}: {at_least}{needed} of {answer.capacity}."]
    flags = [
        " ".join(f"--{field.replace('_', '-')} {value}" for field, value in change.items())
        for change in answer.would_fit_with
    ]
    if flags:
        sentences.append(f"It {would} fit with {', or '.join(flags)}.")
    elif answer.fits is False:
        sentences.append("Its weights are too large even in 4 bits, on as many such GPUs as a machine has.")
    if answer.capacity.is_estimate:
        sentences.append("This rests on an estimate of dram.capacity: check it against your card.")
    return " ".join([*sentences, *answer.fits_caveats])


def _assumptions(answer: "LlmAnswer") -> str:
    used, model = answer.precisions, answer.step.model
    words = (
        f"weights in {' and '.join(used.weights)}, products in {' and '.join(used.products)}, "
        f"the KV cache in {used.kv_cache}"
    )
    if used.weights != [used.activations]:
        words += f", and the rest in {used.activations}"
    if model.weight_formats and used.from_file:
        words += ", from the model's file"
    elif model.weight_formats:
        words += "; the flags override the quantisation in the model's file"
    if used.from_file and model.dtype != used.activations:
        words += f"; the card has no {model.dtype}"
    if answer.tower_parameters:
        count = f"{answer.tower_parameters:,}{' or more' if model.uncounted else ''}"
        words += f". The prompt is text, so the {count} parameters for vision or audio only take memory"
    return f"{words}."


def _bound(phase: "Phase") -> str:
    bound = phase.prediction.bound_by
    share = phase.seconds_by_bound[bound] / phase.seconds
    return f"{bound}, for {share:.0%} of the time: {BOUNDS[bound]}"


def _expected_error(answer: "LlmAnswer") -> str:
    prefill, decode = answer.prefill.prediction, answer.decode.prediction
    is_fused = answer.step.model.is_fused
    if prefill.expected_error is not None and decode.expected_error is not None:
        return (
            f"expect {prefill.expected_error:.1%} for prefill and {decode.expected_error:.1%} for decode: "
            f"the mean errors of held-out {'fused' if is_fused else 'GPT-2'} steps on {answer.device}"
        )
    sentences = ["not validated."]
    if is_fused and decode.load == "burst":
        sentences.append("Fused steps were measured only under sustained load.")
    if answer.unmeasured:
        sentences.append(f"No measured step has {', or '.join(answer.unmeasured)}.")
    if answer.step.gpus > 1:
        sentences.append("Whole steps on several GPUs are simulated only.")
    return " ".join([*sentences, answer.basis])


def _batch_table(speeds: list["BatchSpeed"]) -> str:
    cost_heading = [] if speeds[0].cost_per_million_tokens is None else ["a million tokens"]
    rows = [["batch", "tokens/s for each", "tokens/s in all", *cost_heading, "bound by"]]
    for speed in speeds:
        numbers = [speed.batch, speed.tokens_per_second_per_user, speed.tokens_per_second]
        if speed.cost_per_million_tokens is not None:
            numbers.append(speed.cost_per_million_tokens)
        rows.append([*map(text.figure, numbers), speed.bound_by])
    return text.columns(rows, left=0)


def _traffic_table(phase: "Phase", grouping: str) -> str:
    rows = phase.per(grouping)
    if grouping == "tensor":
        headings, cells = ["role"], [[row["role"]] for row in rows]
    else:
        headings = ["bound by", "calls", "time"]
        cells = [[row["bound_by"], str(row["calls"]), text.quantity(row["seconds"], "time")] for row in rows]
    body = [[row[grouping], *own, *text.traffic_cells(row)] for row, own in zip(rows, cells, strict=True)]
    title = f"{phase.step.phase}, per {grouping}"
    return text.columns([[title, *headings, *text.TRAFFIC_HEADINGS], *body], left=2)
