"""The matmul ops: GEMM, GEMV, linear and grouped GEMM. However a call is written, it is one `Matmul`."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from memorywall._base.units import NARROW_BYTES, PRECISION_BYTES
from memorywall.workloads.operand import Operand, result
from memorywall.workloads.ops.op import (
    LONGEST_MEASURED_SIDE,
    MEASURED_PRECISIONS,
    UNMEASURED,
    LibraryRoutine,
    Op,
    Problem,
    measured_in_bf16,
)


def result_precision(dtype: str) -> str:
    return "bf16" if dtype in NARROW_BYTES else dtype


class Matmul(NamedTuple):
    """C[m,n] = A[m,k] B[k,n], `batch` times. A GEMV is the matmul with m = 1 whose B is the matrix."""

    dtype: str
    m: int
    n: int
    k: int
    batch: int = 1
    a_along_k: bool = True  # whether A's rows in memory run along k
    b_along_k: bool = False
    bias: bool = False
    b_scale: float = 1.0  # B's stored size over its size in `dtype`

    @property
    def element_bytes(self) -> float:
        return PRECISION_BYTES[self.dtype]

    @property
    def result_element_bytes(self) -> int:
        return int(PRECISION_BYTES[result_precision(self.dtype)])

    @property
    def row_lengths(self) -> tuple[int, int]:
        """Counts the elements in a row of A, and of B, as they lie in memory."""
        return self.k if self.a_along_k else self.m, self.k if self.b_along_k else self.n

    @property
    def alignment(self) -> int:
        """Returns the largest power of two, up to 16 bytes, that divides every row's length."""
        of_a, of_b = self.row_lengths
        lengths = math.ceil((of_a | of_b | self.n) * self.element_bytes) | 16
        return lengths & -lengths

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    @property
    def result_bytes(self) -> int:
        return self.batch * self.m * self.n * self.result_element_bytes

    @property
    def input_bytes(self) -> float:
        return self.batch * self.k * (self.m + self.n * self.b_scale) * self.element_bytes


@dataclass(frozen=True, kw_only=True)
class Gemm(Op):
    """A layout has a letter for A and one for B: `T` where that matrix is stored transposed."""

    sizes: tuple[str, ...] = ("m", "n", "k")
    factors: tuple[str, str] = ("A", "B")  # the operands that are its `Matmul`'s A and B
    bias: bool = False
    takes_narrow: bool = True

    def operands(self, kernel: Problem) -> tuple[Operand, ...]:
        m, n, k = kernel.m, kernel.n, kernel.k
        a, b = _matrix("A", kernel, m, k, kernel.layout[0]), _matrix("B", kernel, k, n, kernel.layout[1])
        wide = result_precision(kernel.dtype)
        bias = [Operand("bias", wide, (1, n))] if self.bias else []
        return a, b, *bias, result(wide, kernel.batch * m, n)

    def flops(self, kernel: Problem) -> int:
        return 2 * kernel.batch * kernel.m * kernel.n * kernel.k

    def matmul(self, kernel: Problem) -> Matmul:
        a, b, *_ = kernel.operands
        return Matmul(
            *(kernel.dtype, kernel.m, kernel.n, kernel.k, kernel.batch),
            a_along_k=a.layout != "transposed" or kernel.m == 1,  # one row lies the same either way
            b_along_k=b.layout == "transposed",
            bias=self.bias,
            b_scale=b.element_bytes / kernel.element_bytes,
        )


@dataclass(frozen=True, kw_only=True)
class Gemv(Gemm):
    """A matrix-vector product computes y[m] = A[m,n] x[n]."""

    sizes: tuple[str, ...] = ("m", "n")
    factors: tuple[str, str] = ("x", "A")
    takes_narrow: bool = False

    def operands(self, kernel: Problem) -> tuple[Operand, ...]:
        matrix = _matrix("A", kernel, kernel.m, kernel.n, kernel.layout[0])
        return matrix, Operand("x", kernel.dtype, (1, kernel.n)), result(kernel.dtype, 1, kernel.m)

    def matmul(self, kernel: Problem) -> Matmul:
        matrix = kernel.operands[0]
        scale = matrix.element_bytes / kernel.element_bytes
        along_k = matrix.layout != "transposed"
        return Matmul(kernel.dtype, 1, kernel.m, kernel.n, b_along_k=along_k, b_scale=scale)


@dataclass(frozen=True, kw_only=True)
class GroupedGemm(Gemm):
    """The m rows of A fall into `batch` groups of about equal size. Each has a matrix of its own."""

    def operands(self, kernel: Problem) -> tuple[Operand, ...]:
        weights = Operand("B", kernel.dtype, (min(kernel.batch, kernel.m) * kernel.n, kernel.k), "transposed")
        wide = result_precision(kernel.dtype)
        return Operand("A", kernel.dtype, (kernel.m, kernel.k)), weights, result(wide, kernel.m, kernel.n)

    def flops(self, kernel: Problem) -> int:
        return 2 * kernel.m * kernel.n * kernel.k

    def matmul(self, kernel: Problem) -> Matmul:
        return (
            super()
            .matmul(kernel)
            ._replace(m=math.ceil(kernel.m / kernel.batch), batch=min(kernel.batch, kernel.m))
        )


def weight_only(family: str, k: int, widened: int, flops: int) -> LibraryRoutine:
    """Describes a weight-only quantised matmul. A step dequantises one group of weights, with its scale."""
    return LibraryRoutine(family, k / 128, widened, flops)


def _matrix(name: str, kernel: Problem, rows: int, columns: int, letter: str) -> Operand:
    if letter == "T":
        return Operand(name, kernel.dtype, (kernel.batch * columns, rows), "transposed")
    return Operand(name, kernel.dtype, (kernel.batch * rows, columns))


def _gemm_records(kernel: Problem) -> str:
    covered = max(kernel.m, kernel.n, kernel.k) <= LONGEST_MEASURED_SIDE and kernel.batch <= 2**10
    if kernel.dtype in NARROW_BYTES:  # the library has no other
        covered = covered and kernel.batch == 1 and kernel.n % 16 == kernel.k % 16 == 0
    return f"gemm {kernel.dtype}" if covered else UNMEASURED


def _linear_records(kernel: Problem) -> str:
    return _gemm_records(kernel) if kernel.dtype in MEASURED_PRECISIONS and kernel.n >= 384 else UNMEASURED


def _gemv_records(kernel: Problem) -> str:
    covered = min(kernel.m, kernel.n) >= 128 and max(kernel.m, kernel.n) <= LONGEST_MEASURED_SIDE
    return "gemv" if covered else UNMEASURED


OPS = (
    Gemm("gemm", layouts=("NN", "NT", "TN", "TT"), options=("batch",), error_class=_gemm_records),
    Gemm("linear", layouts=("NT",), bias=True, error_class=_linear_records),
    GroupedGemm(
        "grouped_gemm",
        layouts=("NT",),
        options=("batch",),
        error_class=measured_in_bf16("grouped", m=(1, 2**19), n=(256, 2**16), k=(256, 2**15), batch=(2, 256)),
        like="gemm",
    ),
    Gemv("gemv", layouts=("NN", "TN"), error_class=_gemv_records),
)
