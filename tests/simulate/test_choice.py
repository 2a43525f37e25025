"""The compiled choice of a kernel, against the same code in Python and against the fit's own arrays."""

import numpy as np
import pytest

from memorywall import Kernel, load_device
from memorywall.calibrate.fit.choices import shortlist, with_features
from memorywall.simulate.kernels import choice
from memorywall.simulate.kernels.candidates import group_of, recorded_candidates
from memorywall.simulate.kernels.features import Network
from memorywall.simulate.machines.borrowing import machine_for
from memorywall.workloads.shapes import BLAS_FAMILIES, random_kernels


@pytest.mark.parametrize(
    ("device", "kernel"),
    [
        ("h100-sxm", Kernel("gemm", "bf16", 3000, 520, 8192)),
        ("h200-sxm", Kernel("gemm", "fp32", 77, 1001, 333)),
        ("t4", Kernel("gemm", "fp16", 16, 4096, 11008)),
    ],
)
def test_machine_code_chooses_as_python_does(device, kernel, monkeypatch):
    machine, choose = machine_for(load_device(device)), choice.choose.__wrapped__
    compiled = choose(machine, kernel.matmul)
    monkeypatch.setattr(choice, "rank", choice.rank.function)
    interpreted = choose(machine, kernel.matmul)
    assert compiled.tiling == interpreted.tiling
    assert compiled.allowance == pytest.approx(interpreted.allowance, rel=1e-7)


def test_a_kernel_that_the_fitted_networks_are_sure_of_is_chosen():
    machine, sure = machine_for(load_device("h100-sxm")), 0
    for _, kernel in random_kernels(BLAS_FAMILIES, 200, seed=3):
        if kernel.op != "gemm":
            continue
        product = kernel.matmul
        stored = machine.fit.choices[group_of(product)]
        candidates = recorded_candidates(stored["engines"], product.b_along_k, machine.architecture)
        tilings, features = with_features(product, candidates, machine)
        best = shortlist(features, Network.load(stored["sieve"]))
        chances = np.exp(Network.load(stored["ranking"])(features[best]))
        if chances.max() > 0.8 * chances.sum():
            likeliest = np.transpose(tilings)[best[chances.argmax()]]
            assert choice.choose(machine, product).tiling == tuple(likeliest)
            sure += 1
    assert sure >= 20
