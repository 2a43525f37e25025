"""The suites that time whole prefill and decode steps of language models."""

import random
from itertools import product

from memorywall.measure.harness.job import Job, SuiteOptions
from memorywall.measure.subjects.jobs import times_and_counters, visible_card
from memorywall.records.foreign.model_config import load_model
from memorywall.records.recorder import Case
from memorywall.workloads.models.step import PHASES, Step, footprint
from memorywall.workloads.models.transformer import GPT2
from memorywall.workloads.shapes import drawn_size

# (batch, context). The largest fp32 prefill takes a quarter of a second on an H100.
_GPT2_STEPS = {
    "prefill": (
        (1, 32),
        (1, 128),
        (1, 512),
        (1, 1024),
        (2, 200),
        (3, 48),
        (4, 256),
        (4, 1024),
        (8, 96),
        (16, 128),
    ),
    "decode": (
        (1, 128),
        (1, 1024),
        (2, 700),
        (3, 64),
        (4, 512),
        (8, 256),
        (12, 900),
        (16, 128),
        (32, 384),
        (64, 200),
    ),
}
# (phase, batch, context) of the short form: those of the GPT-2 chapter, then more. Fits never see three.
_CHAPTER_STEPS = (("prefill", 1, 32), ("prefill", 1, 1024), ("decode", 1, 1024))
_HELD_OUT_STEPS = (("prefill", 2, 200), ("decode", 4, 512), ("decode", 16, 128))
_SHORT_STEPS = (*_CHAPTER_STEPS, *_HELD_OUT_STEPS, ("decode", 8, 256))

# Each model is measured in these precisions.
_LANGUAGE_MODELS = {
    "qwen3-0.6b": ("bf16",),
    "llama-3.2-1b": ("bf16",),
    "qwen2.5-1.5b": ("bf16",),
    "llama-3.2-3b": ("bf16", "fp8"),
    "llama-3.1-8b": ("bf16", "fp8"),
    "phi-4": ("bf16",),
    "gemma-3-1b": ("bf16",),
    "gemma-3-27b": ("bf16",),
    "olmoe-1b-7b": ("bf16",),
    "qwen3-30b-a3b": ("bf16",),
}
_STEPS_PER_PHASE = 3
_EXTREMES = (
    ("llama-3.2-3b", "prefill", 1, 32_768),
    ("llama-3.2-3b", "prefill", 256, 128),
    ("llama-3.2-3b", "decode", 4, 32_768),
    ("llama-3.2-3b", "decode", 256, 1024),
)
_MOST_BATCH, _LEAST_CONTEXT, _MOST_CONTEXT = 256, 128, 32_768
_MOST_BYTES = 68e9  # so that an H100 and an H200 take the same cases
_MOST_COUNTED_BYTES = 20e9  # the profiler copies all memory between its passes


def gpt2_jobs(options: SuiteOptions) -> list[Job]:
    """Times whole steps of the four GPT-2 models."""
    steps: list[Case] = [
        _case(model, dtype, phase, batch, context)
        for model, dtype, phase in product(GPT2, ("fp32", "bf16"), _GPT2_STEPS)
        for batch, context in _GPT2_STEPS[phase]
    ]
    if not options.short:
        return times_and_counters("gpt2", "step", steps, options)
    card = visible_card()
    steps = [step for step in steps if _shape(step) in _SHORT_STEPS and card.holds(step["model"])]
    return times_and_counters("gpt2", "step", steps, options, list(filter(_is_in_the_chapter, steps)))


def _case(model: str, dtype: str, phase: str, batch: int, context: int) -> Case:
    return {"model": model, "dtype": dtype, "phase": phase, "batch": batch, "context": context}


def _is_in_the_chapter(step: Case) -> bool:
    """Tells whether the GPT-2 chapter draws this step's counters, or scores on them."""
    if step["dtype"] == "fp32":
        return _shape(step) in _CHAPTER_STEPS
    return _shape(step) in _HELD_OUT_STEPS[:2] and step["model"] in ("gpt2", "gpt2-medium")


def _shape(step: Case) -> tuple[str, int, int]:
    return step["phase"], step["batch"], step["context"]


def language_model_jobs(options: SuiteOptions) -> list[Job]:
    """Times the fused step of dense, sliding-window and mixture-of-experts models, at seeded sizes."""
    draws = random.Random(options.seed)
    cases: list[Case] = []
    counted: list[Case] = []
    for name, dtypes in _LANGUAGE_MODELS.items():
        for dtype in dtypes:
            for phase in PHASES * _STEPS_PER_PHASE:
                step = _drawn_step(name, dtype, phase, draws)
                cases.append(_case(name, dtype, phase, step.batch, step.context))
                if footprint(step).total < _MOST_COUNTED_BYTES:
                    counted.append(cases[-1])
    for name, phase, batch, context in _EXTREMES:
        cases.append(_case(name, "bf16", phase, batch, context))
    return times_and_counters("language_models", "fused", cases, options, counted)


def _drawn_step(name: str, dtype: str, phase: str, draws: random.Random) -> Step:
    model = load_model(name)
    while True:
        context = drawn_size(draws, _LEAST_CONTEXT, min(_MOST_CONTEXT, model.max_context), 64)
        step = Step(model, dtype, phase, drawn_size(draws, 1, _MOST_BATCH), context)
        if step.tokens <= _MOST_CONTEXT and footprint(step).total <= _MOST_BYTES:
            return step
