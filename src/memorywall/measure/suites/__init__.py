"""The suites by name. Each is a module here, with a function `jobs(options)`."""

from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal

from memorywall._base.errors import InputError

# Every command imports this module, for the help of `measure`. So it loads the rest only when it is needed.
if TYPE_CHECKING:
    from memorywall.measure.harness.job import Job, SuiteOptions


@dataclass(frozen=True)
class Suite:
    module: str  # imported only when it runs, since it may need PyTorch, CuPy or Numba
    gpu: Literal["needed", "optional", "unused"] = "needed"
    packages: tuple[str, ...] = ()  # what a node that runs the source tree may lack
    in_all: bool = True


SUITES = {
    "latency": Suite("latency"),
    "daxpy": Suite("daxpy"),
    "bandwidth": Suite("bandwidth"),
    "launch": Suite("launch"),
    "link": Suite("link"),
    "access": Suite("access", packages=("cupy",)),
    "square": Suite("square"),
    "random": Suite("random"),
    "operators": Suite("operators"),
    "variants": Suite("variants"),
    "attention": Suite("attention"),
    "sustained": Suite("sustained"),
    "choices": Suite("choices"),
    "gpt2": Suite("gpt2"),
    "blas": Suite("blas.suite"),
    "offload": Suite("offload.suite", gpu="optional", packages=("numba", "scipy", "threadpoolctl")),
    "migration": Suite("migration.suite"),
    "fused_kernels": Suite("fused_kernels", packages=("triton",), in_all=False),
    "language_models": Suite("language_models", packages=("triton",), in_all=False),
    "aten": Suite("aten", packages=("transformers",), in_all=False),
    "expressions": Suite("expressions", in_all=False),
    "fresh_expressions": Suite("fresh_expressions", in_all=False),
    "programs": Suite("programs", packages=("transformers", "triton"), in_all=False),
    "training": Suite("training", packages=("transformers", "numba"), in_all=False),
    "out_of_core": Suite("migration.out_of_core", packages=("numba",), in_all=False),
    "fresh": Suite("fresh", in_all=False),
    "table": Suite("table", in_all=False),
    "cpu": Suite("cpu", gpu="unused", packages=("numba",)),
}


def uses_gpu(name: str) -> bool:
    from memorywall.measure.harness.provenance import gpu_lack

    return not gpu_lack() if SUITES[name].gpu == "optional" else SUITES[name].gpu == "needed"


def jobs_of(name: str, options: "SuiteOptions") -> "list[Job]":
    from memorywall.measure.harness.job import Unavailable

    for package in SUITES[name].packages:
        if not find_spec(package):
            lack = Unavailable if options.short else InputError
            raise lack(f"the `{name}` suite needs the package {package}. Run `pip install {package}`.")
    return import_module(f"{__name__}.{SUITES[name].module}").jobs(options)
