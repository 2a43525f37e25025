"""The precisions, and the other names that people give them."""

from memorywall._base.errors import InputError, suggest
from memorywall._base.units import ELEMENT_BYTES, NARROW_BYTES

_SYNONYMS = {
    "float64": "fp64",
    "f64": "fp64",
    "double": "fp64",
    "float32": "fp32",
    "f32": "fp32",
    "single": "fp32",
    "float": "fp32",
    "tfloat32": "tf32",
    "bfloat16": "bf16",
    "float16": "fp16",
    "f16": "fp16",
    "half": "fp16",
    "float8": "fp8",
    "float8_e4m3fn": "fp8",
    "e4m3": "fp8",
    "nvfp4": "fp4",
}


def precision_named(text: str, narrow: bool = False) -> str:
    """`FP16`, `float16` and `torch.half` are all `fp16`. With `narrow`, fp8 and fp4 are allowed."""
    name = str(text).strip().lower().removeprefix("torch.")
    name = _SYNONYMS.get(name, name)
    if name in NARROW_BYTES and not narrow:
        raise InputError(f"only a gemm or a linear can be in {name}. Choose from {', '.join(ELEMENT_BYTES)}.")
    if name not in (known := [*ELEMENT_BYTES, *(NARROW_BYTES if narrow else ())]):
        raise InputError(f"unknown precision {text!r}. {suggest(name, known)}")
    return name
