"""The host's BLAS libraries, called through their Fortran interface."""

import ctypes
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from memorywall._base.errors import InputError
from memorywall.measure.harness.native import CallLoop, address_of
from memorywall.measure.harness.provenance import usable_cores
from memorywall.workloads.blas import BlasCall

_ROUTINES = ("sgemm", "dgemm", "sgemv", "dgemv")


@dataclass(frozen=True)
class CpuLibrary:
    name: str
    threads: int
    addresses: dict[str, int]


def find_libraries(named: Path | None) -> tuple[list[CpuLibrary], list[str]]:
    """Returns SciPy's BLAS, PyTorch's and the user's, and a note for each that is missing."""
    libraries, notes = [_scipy_blas()], []
    if not find_spec("torch"):
        notes.append("PyTorch is not installed, so its BLAS is left out")
    else:
        try:
            libraries.append(_torch_blas())
        except (OSError, AttributeError):
            notes.append("this PyTorch exports no BLAS, so it is left out")
    if named:
        try:
            addresses = _addresses(ctypes.CDLL(str(named.absolute())))
        except (OSError, AttributeError) as error:
            raise InputError(f"--blas: {error}. Name a shared library that exports dgemm_.") from None
        libraries.append(CpuLibrary(named.name, _pool_of(named)[1], addresses))
    return list({library.name: library for library in libraries}.values()), notes


def _addresses(library: ctypes.CDLL) -> dict[str, int]:
    return {routine: address_of(library, f"{routine}_") for routine in _ROUTINES}


def _pool_of(file: Path | None) -> tuple[str | None, int]:
    """Returns the kind and thread count of that file's BLAS, or SciPy's. Unknown ones may use all cores."""
    from threadpoolctl import threadpool_info

    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    if file:
        pools = [pool for pool in pools if Path(pool["filepath"]).resolve() == file.resolve()]
    pools.sort(key=lambda pool: "scipy" not in Path(pool["filepath"]).parent.name)
    return (pools[0]["internal_api"], pools[0]["num_threads"]) if pools else (None, usable_cores())


def _scipy_blas() -> CpuLibrary:
    from numba.extending import get_cython_function_address

    addresses = {name: get_cython_function_address("scipy.linalg.cython_blas", name) for name in _ROUTINES}
    kind, threads = _pool_of(None)
    return CpuLibrary(kind or "scipy", threads, addresses)


def _torch_blas() -> CpuLibrary:
    import torch

    file = "libtorch_cpu.dylib" if sys.platform == "darwin" else "libtorch_cpu.so"
    addresses = _addresses(ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / file)))
    return CpuLibrary(
        "mkl" if torch.backends.mkl.is_available() else "torch", torch.get_num_threads(), addresses
    )


class FortranScript(CallLoop):
    """A loop of one BLAS call. It holds the scalars, in 64 bits to suit either width of integer."""

    def __init__(self, library: CpuLibrary, product: BlasCall, operands: list[np.ndarray]) -> None:
        self._integers = np.array([ord("N"), product.m, product.n, product.k, 1], np.int64)
        self._reals = np.array([1, 0], operands[0].dtype)
        plain, m, n, k, step = (self._integers[i:].ctypes.data for i in range(5))
        one, zero = (self._reals[i:].ctypes.data for i in range(2))
        a, b, c = (operand.ctypes.data for operand in operands)
        function = library.addresses[product.routine]
        call = (
            (function, plain, plain, m, n, k, one, a, m, b, k, zero, c, m)
            if product.op == "gemm"
            else (function, plain, m, n, one, a, m, b, step, zero, c, step)
        )
        super().__init__([call], checked=False)
