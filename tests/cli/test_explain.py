import math
import subprocess
import sys

import pytest

from memorywall import Kernel, predict
from memorywall.workloads.ops import OPS

SQUARE = "explain gemm 4096 4096 4096 --dtype bf16 --device h100-sxm"


def test_a_square_product_adds_up(run):
    found = run(f"{SQUARE} --cache cold --json").json
    assert found["seconds"] == predict(Kernel("gemm", "bf16", 4096, 4096, 4096), "h100-sxm", "cold").seconds
    assert found["flops_per_second"] == pytest.approx(2 * 4096**3 / found["seconds"])
    sizes = {row["operand"]: row["bytes"] for row in found["operands"]}
    assert 0 < sizes.pop("code") < 2**17
    assert sizes == dict.fromkeys(("A", "B", "result"), 2**25)
    for key, total in found["traffic"].items():
        assert sum(row[key] for row in found["operands"]) == pytest.approx(total)
    tiling = found["tiling"]
    tiles = math.ceil(4096 / tiling["tile"][0]) * math.ceil(4096 / tiling["tile"][1])
    assert tiling["blocks"] == pytest.approx(tiles * tiling["split_k"], rel=0.1)  # clusters round up
    assert tiling["waves"] == tiling["blocks"] / tiling["sms"] / tiling["blocks_per_sm"]


def test_the_text_gives_the_bound_and_the_error(run):
    found, words = run(f"{SQUARE} --json").json, run(SQUARE).words
    assert f"bound by {found['bound_by']}: the" in words
    assert f"expect {found['expected_error']:.1%}" in words
    assert f"{found['tiling']['blocks']:,} blocks in" in words


def test_a_long_axpy_streams_through_dram_and_nothing_validates_a_t4(run):
    words = run(f"explain axpy {2**28} --device t4 --cache cold").words
    assert "bound by dram" in words
    assert "x 1 GiB 1 GiB 1 GiB 1 GiB 1 GiB 1 GiB 0 B" in words
    assert "not validated" in words and "t4 has no records" in words


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("size", [1, 2**40])
def test_every_op_prints_at_both_ends_of_the_range(run, op, size):
    dtype = "fp32" if OPS[op].precisions else "fp16"
    command = f"explain {op}{f' {size}' * len(OPS[op].sizes)} --dtype {dtype} --device h100-sxm"
    as_text, found = run(command), run(f"{command} --json").json
    assert as_text.words.startswith(f"{op} {size}")
    assert found["fits"] == (size == 1) == ("more than the 78.18 GiB usable" not in as_text.err)


@pytest.mark.parametrize(
    ("arguments", "kernel"),
    [
        ("GEMM 8 16 32 --layout nt --batch 4 --dtype half", ("gemm", "fp16", 8, 16, 32, "NT", 4)),
        ("gemv 8 16 --layout TN", ("gemv", "fp32", 8, 16, 1, "TN", 1)),
        ("axpy 1 1e3 1", ("axpy", "fp32", 1, 1000, 1, "NN", 1)),
    ],
)
def test_arguments_reach_the_kernel(run, arguments, kernel):
    assert tuple(run(f"explain {arguments} --device t4 --json").json["kernel"].values()) == kernel


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("gemn 8 8 8", "Did you mean gem"),
        ("gemm 8 8", "gemm takes 3 sizes, not 2"),
        ("gemm 8 0 8", "N: 0 is not a size"),
        ("gemm 8 8 1.5", "K: 1.5 is not a size"),
        ("gemm 4k 8 8", "M: '4k' is not a number"),
        ("axpy nan", "N: nan is not a size"),
        ("axpy inf", "N: inf is not a size"),
        ("axpy 1e13", "past the limit"),
        ("gemv 8 8 8", "K: gemv takes only m, n"),
        ("gemv 8 8 --layout NT", "--layout: gemv has no layout 'NT'"),
        ("gemm 8 8 8 --batch 0", "--batch: 0 is not a size"),
        ("axpy 8 --dtype int8", "--dtype: unknown precision"),
        ("axpy 8 --dtype bf16", "t4 has no bf16"),
        ("axpy 8 --cache hot", "'hot'"),
    ],
)
def test_bad_arguments_are_refused(run, arguments, message):
    assert message in run(f"explain {arguments} --device t4").refusal


def test_it_starts_without_the_book_s_libraries():
    command = [sys.executable, "-X", "importtime", "-m", "memorywall", *SQUARE.split()]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "numpy" in imported
    assert not imported & {"pandas", "xarray", "matplotlib", "scipy.optimize"}
