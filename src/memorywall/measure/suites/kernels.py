"""The suites that time single kernels. PyTorch is imported only by a suite that is asked for."""

from collections.abc import Mapping
from dataclasses import replace

from memorywall.calibrate.validation.holdout import is_held_out
from memorywall.measure.harness.job import Job, SuiteOptions
from memorywall.measure.subjects.jobs import (
    drawn_cases,
    kernel_cases,
    kernels_for,
    times_and_counters,
    visible_card,
)
from memorywall.records.recorder import Case
from memorywall.workloads.shapes import (
    ATTENTION_FAMILIES,
    BLAS_FAMILIES,
    FUSED_FAMILIES,
    MATMUL_FAMILIES,
    SUSTAINED_FAMILIES,
    TRANSFORMER_FAMILIES,
    VARIANT_FAMILIES,
    Draw,
    random_kernels,
    square_sweep,
)

_SIZES_IN_THE_CHAPTER = (256, 512, 1024, 2048, 4096, 6144, 8192)
_SHORT_COUNTERS = 48
_DRAWS_PER_FRESH_CASE = 6  # a quarter are held out
_CHOICES_PER_TIMING = 4

# Every kernel of the `access` suite writes this many elements, which is 64 MiB.
_ACCESS_ELEMENTS = 4096**2
_STRIDES = (1, 2, 4, 8, 16, 32)
_GATHER_TABLES = (2**14, 2**22, 2**24, 2**28)  # that fit in L1, that fit in L2, and that do not


def square_jobs(options: SuiteOptions) -> list[Job]:
    """Times the sweep of square sizes that the GEMM chapter draws."""
    if not options.short:
        return times_and_counters("square", "kernel", kernel_cases(square_sweep()), options)
    cases = kernel_cases(kernels_for(visible_card(), square_sweep()))
    matmuls = [case for case in cases if case["op"] == "gemm" and case["dtype"] in ("fp32", "fp16")]
    counted = [case for case in matmuls if case["n"] in _SIZES_IN_THE_CHAPTER]
    return times_and_counters("square", "kernel", cases, options, counted)


def random_jobs(options: SuiteOptions) -> list[Job]:
    """Times BLAS calls of random shapes."""
    if options.short:
        options = replace(options, counters=min(options.counters, _SHORT_COUNTERS))
    return times_and_counters("random", "kernel", drawn_cases(BLAS_FAMILIES, options.count, options), options)


def fresh_jobs(options: SuiteOptions) -> list[Job]:
    """Times BLAS calls as `random` does, but only of shapes that no fit may see.

    They are scored once a model is finished, so that they cannot shape it either.
    """
    drawn = random_kernels(BLAS_FAMILIES, _DRAWS_PER_FRESH_CASE * options.count, options.seed)
    unseen = [(family, kernel) for family, kernel in drawn if is_held_out(kernel)]
    return times_and_counters("fresh", "kernel", kernel_cases(unseen[: options.count]), options)


def operators_jobs(options: SuiteOptions) -> list[Job]:
    """Times the kernels of a transformer, at random shapes."""
    return _drawn_jobs("operators", TRANSFORMER_FAMILIES, -(-options.count * 2 // 7), options)


def attention_jobs(options: SuiteOptions) -> list[Job]:
    """Times attention with grouped queries, masks and long contexts."""
    return _drawn_jobs("attention", ATTENTION_FAMILIES, -(-options.count // 14), options)


def variants_jobs(options: SuiteOptions) -> list[Job]:
    """Times matmuls with A transposed, and in fp8."""
    from memorywall.measure.subjects.timings import measure_choices

    if options.short:
        return _drawn_jobs("variants", VARIANT_FAMILIES, -(-options.count // 7), options)
    cases = drawn_cases(VARIANT_FAMILIES, _CHOICES_PER_TIMING * options.count, options)
    timed = times_and_counters("variants", "kernel", cases[: options.count], options)
    return [*timed, Job("variants-choices", "kernel_choices", cases[options.count :], measure_choices)]


def fused_kernels_jobs(options: SuiteOptions) -> list[Job]:
    """Times the kernels that only the fused step has, one by one, at random shapes."""
    cases = drawn_cases(FUSED_FAMILIES, -(-options.count // 2), options)
    return times_and_counters("fused_kernels", "kernel", cases, options, counted=())


def sustained_jobs(options: SuiteOptions) -> list[Job]:
    """Repeats kernels for long enough that the power limit acts."""
    from memorywall.measure.subjects.timings import measure_sustained

    # A case takes nearly a second.
    count = -(-options.count // (70 if options.short else 5))
    cases = drawn_cases(SUSTAINED_FAMILIES, count, options)
    return [Job("sustained", "sustained_times", cases, measure_sustained)]


def choices_jobs(options: SuiteOptions) -> list[Job]:
    """Records which kernels cuBLAS picks for matmuls of random shapes, with no timing."""
    from memorywall.measure.subjects.timings import measure_choices

    cases = drawn_cases(MATMUL_FAMILIES, options.count, options)
    return [Job("choices", "kernel_choices", cases, measure_choices)]


def access_jobs(options: SuiteOptions) -> list[Job]:
    """Times one copy, with its addresses strided, random or transposed."""
    sources = [("strided", stride * _ACCESS_ELEMENTS) for stride in _STRIDES] + [
        ("gather", size) for size in _GATHER_TABLES
    ]
    sources += [(transpose, _ACCESS_ELEMENTS) for transpose in ("naive", "tiled", "padded")]
    cases: list[Case] = [
        {"pattern": pattern, "dtype": "fp32", "elements": _ACCESS_ELEMENTS, "source_elements": size}
        for pattern, size in sources
    ]
    return times_and_counters("access", "access", cases, options)


def table_jobs(options: SuiteOptions) -> list[Job]:
    """Times the kernels in a user's table."""
    return times_and_counters("table", "kernel", kernel_cases(options.table), options)


def _drawn_jobs(
    suite: str, families: Mapping[str, tuple[int, Draw]], short_count: int, options: SuiteOptions
) -> list[Job]:
    """Draws kernels from the families. The short form times `short_count` of them, with no counters."""
    cases = drawn_cases(families, short_count if options.short else options.count, options)
    return times_and_counters(suite, "kernel", cases, options, counted=() if options.short else cases)
