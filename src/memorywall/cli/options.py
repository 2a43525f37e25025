"""The arguments and options that the predicting commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from memorywall._base.errors import InputError
from memorywall.workloads.kernel import FieldError


class CacheMode(StrEnum):
    warm = "warm"
    cold = "cold"


class LoadMode(StrEnum):
    burst = "burst"
    sustained = "sustained"


TableArgument = Annotated[
    Path,
    typer.Argument(
        help="A CSV of kernels (op,dtype,m,n,k) or of transformer steps (model,dtype,phase,batch,context).",
        show_default=False,
    ),
]
DeviceOption = Annotated[
    str, typer.Option(help="A catalogue name, or the path of a YAML file.", show_default=False)
]
DtypeOption = Annotated[
    str, typer.Option(help="fp64, fp32 (no tensor cores), tf32, bf16 or fp16; for a product also fp8 or fp4.")
]
CacheOption = Annotated[
    CacheMode,
    typer.Option(
        case_sensitive=False, help="warm: the same call repeated. cold: one call on an empty cache."
    ),
]
LoadOption = Annotated[
    LoadMode | None,
    typer.Option(
        case_sensitive=False,
        help="burst: milliseconds, as for a kernel if left out. sustained: seconds, as for a step.",
    ),
]
PricesOption = Annotated[
    Path | None, typer.Option(help="A CSV with device,price_per_hour.", show_default=False)
]
ForceOption = Annotated[
    bool, typer.Option("--force", help="Replace the output file even if it may have been edited.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, in seconds, bytes and FLOP/s.")]


@contextmanager
def blame_options() -> Iterator[None]:
    """Names a bad field as the user typed it: a size by its capital letter, the rest as options."""
    try:
        yield
    except FieldError as error:
        field = error.field
        name = field.upper() if field in ("op", "m", "n", "k") else f"--{field.replace('_', '-')}"
        raise InputError(f"{name}: {error.problem}") from None


def allows_tf32(dtype: str | None) -> bool:
    """All that --dtype can say of a PyTorch program."""
    if (name := (dtype or "fp32").lower()) not in ("fp32", "tf32"):
        raise InputError(
            f"--dtype: a program keeps its own precisions. For {dtype}, change it and capture it again. "
            "Only tf32 can be given here."
        )
    return name == "tf32"
