"""Against a stand-in for `nvidia-smi`."""

import pytest

from memorywall._base.errors import InputError
from memorywall.measure.harness import provenance


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def install(card, cuda):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{card}'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.setattr(provenance, "_torch_cuda", lambda: cuda)

    return install


@pytest.mark.parametrize("cuda", ["13.0", ""])
def test_a_card_that_cuda_13_dropped_is_told_what_to_install_before_all_else(machine, cuda):
    machine("Tesla V100-PCIE-32GB, 7.0", cuda)
    with pytest.raises(InputError, match=r"Tesla V100-PCIE-32GB has compute capability 7\.0.*cu126"):
        provenance.require_gpu()
    assert "cu126" in provenance.gpu_lack()


@pytest.mark.parametrize(
    ("card", "cuda"), [("Tesla V100, 7.0", "12.6"), ("Tesla T4, 7.5", "13.0"), ("RTX 5090, 12.0", "13.0")]
)
def test_other_cards_and_builds_are_not(machine, card, cuda):
    machine(card, cuda)
    assert "cu126" not in provenance.gpu_lack()
