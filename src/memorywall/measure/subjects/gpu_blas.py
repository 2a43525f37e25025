"""The GPU's side of the offload experiment: copies and cuBLAS calls in one stream."""

import ctypes

import numpy as np
import torch

from memorywall.measure.harness.libraries import cublas
from memorywall.measure.harness.native import CallLoop, NativeCall, address_of
from memorywall.measure.harness.protocol import use_side_stream
from memorywall.workloads.blas import BlasCall


class Gpu:
    """Device copies of the host's operands, and pinned ones."""

    def __init__(self, pageable: list[np.ndarray]) -> None:
        use_side_stream()
        torch.set_float32_matmul_precision("highest")
        self.pinned = [torch.from_numpy(operand).pin_memory().numpy() for operand in pageable]
        self._device = [torch.from_numpy(operand).cuda() for operand in pageable]
        self._reals = np.array([1, 0], pageable[0].dtype)
        self._driver = ctypes.CDLL("libcuda.so.1")
        self._handle, self._stream = torch.cuda.current_blas_handle(), torch.cuda.current_stream().cuda_stream

    def erase(self, product: BlasCall) -> None:
        """Zeroes the operands, so that a result cannot be left over from an earlier run."""
        for tensor, count in zip(self._device, product.elements, strict=True):
            tensor[:count].zero_()
        torch.cuda.synchronize()

    def script(self, product: BlasCall, transfer: str, host: list[np.ndarray]) -> CallLoop:
        ends = list(zip(self._device, host, product.operand_bytes, strict=True))
        fetch = [
            self._driver_call("cuMemcpyHtoDAsync_v2", on.data_ptr(), off.ctypes.data, n)
            for on, off, n in ends
        ]
        on, off, n = ends[-1]
        finish = [
            self._driver_call("cuMemcpyDtoHAsync_v2", off.ctypes.data, on.data_ptr(), n),
            self._driver_call("cuStreamSynchronize"),
        ]
        call = self._cublas_call(product)
        if transfer == "once":
            return CallLoop([call], before=fetch, after=finish)
        if transfer == "always":
            return CallLoop([*fetch, call, *finish])
        return CallLoop([fetch[1], call, *finish], before=fetch[:1])

    def _driver_call(self, symbol: str, *arguments: int) -> NativeCall:
        return (address_of(self._driver, symbol), *arguments, self._stream)

    def _cublas_call(self, product: BlasCall) -> NativeCall:
        function = address_of(cublas().symbols, f"cublas{product.routine.capitalize()}_v2")
        a, b, c = (tensor.data_ptr() for tensor in self._device)
        one, zero, plain = self._reals.ctypes.data, self._reals[1:].ctypes.data, 0
        m, n, k = product.m, product.n, product.k
        if product.op == "gemm":
            return (function, self._handle, plain, plain, m, n, k, one, a, m, b, k, zero, c, m)
        return (function, self._handle, plain, m, n, one, a, m, b, 1, zero, c, 1)
