"""The `fresh_expressions` suite: calls as in `expressions`, but only at sizes that no fit may see."""

from memorywall.calibrate.validation.holdout import is_held_out_expression
from memorywall.measure.harness.job import Job, SuiteOptions
from memorywall.measure.suites.expressions import cases, job_of


def jobs(options: SuiteOptions) -> list[Job]:
    drawn = cases(options.seed, 4 * options.count / SuiteOptions.count)  # a quarter are held out
    return [job_of("fresh_expressions", [it for it in drawn if is_held_out_expression(it["sizes"])])]
