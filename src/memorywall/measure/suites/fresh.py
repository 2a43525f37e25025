"""The `fresh` suite: BLAS calls as in `random`, but only of shapes that no fit may see.

They are scored once a model is finished, so that they cannot shape it either.
"""

from memorywall.calibrate.validation.holdout import is_held_out
from memorywall.measure.harness.job import Job, SuiteOptions
from memorywall.measure.subjects.jobs import kernel_cases, times_and_counters
from memorywall.workloads.shapes import BLAS_FAMILIES, random_kernels

_DRAWS_PER_CASE = 6  # a quarter are held out


def jobs(options: SuiteOptions) -> list[Job]:
    drawn = random_kernels(BLAS_FAMILIES, _DRAWS_PER_CASE * options.count, options.seed)
    unseen = [(family, kernel) for family, kernel in drawn if is_held_out(kernel)]
    return times_and_counters("fresh", "kernel", kernel_cases(unseen[: options.count]), options)
