"""The unknown work of a comparison's row, as text."""

from typing import Any

from memorywall.workloads.program import UnknownWork


def unknown_work(row: dict[str, Any]) -> str:
    from memorywall.answers.explain_program import describe_unknown_work

    return describe_unknown_work([UnknownWork(operand_bytes=0, **work) for work in row["unknown_work"]])
