"""Triton kernels as people write them. Each count is worked out by hand, or by the exact cache simulator."""

import json
import os
import runpy
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402
from triton.language.extra.libdevice import tanh  # noqa: E402
from triton.tools.tensor_descriptor import TensorDescriptor  # noqa: E402

from memorywall import InputError, capture, explain, load_device, load_program, predict, simulate_access  # noqa: E402
from memorywall.measure.subjects import triton_kernels as subjects  # noqa: E402
from memorywall.measure.subjects.ladder import triton_step  # noqa: E402
from memorywall.records.store import read_each_record  # noqa: E402

ROOT = Path(__file__).parents[2]
H100 = "h100-sxm"
TILES = {"BM": 128, "BN": 128, "BK": 32, "GROUP": 8}


def empty(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def kernel_of(launch, device=H100):
    [kernel] = explain(capture(launch), device, load="burst").explanation.triton_kernels
    return kernel


def matmul(size=2048, **config):
    return subjects.matmul("meta", torch.float16, size, size, size, **TILES | config).launch


@triton.jit
def strided_copy(x, y, n, STRIDE: tl.constexpr, BLOCK: tl.constexpr = 256):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + i * STRIDE, i < n)
    tl.store(y + i, values, i < n)


@pytest.mark.parametrize("stride", [1, 2, 8, 32])
def test_a_stride_costs_what_the_exact_simulator_says(stride):
    n, i = 2**22, np.arange(2**22)
    program = capture(lambda: strided_copy[(n // 256,)](empty(n * stride), empty(n), n, stride))
    exact, cold = simulate_access(H100, [i * stride], [i]), predict(program, H100, "cold").traffic
    assert cold.l2_sectors == pytest.approx(exact["l2_sectors"].item(), rel=0.01)
    assert cold.dram_read_bytes == pytest.approx(exact["dram_read_bytes"].item(), rel=0.01)
    load, store = explain(program, H100).explanation.triton_kernels[0].accesses
    assert (load.bytes, load.sector_efficiency, store.sector_efficiency) == (4 * n, 1 / min(stride, 8), 1)
    assert load.source == "values = tl.load(x + i * STRIDE, i < n)"


@pytest.mark.parametrize("table", [2**14, 2**24, 2**28])
def test_a_gather_follows_indices_that_are_on_the_cpu(table):
    n, indices = 2**22, torch.randint(table, (2**22,), dtype=torch.int32)
    program = capture(lambda: subjects.gather_kernel[(n // 256,)](empty(table), indices, empty(n), n, 1, 256))
    exact = simulate_access(H100, [np.arange(n), indices.numpy()], [np.arange(n)])
    assert predict(program, H100, "cold").traffic.dram_read_bytes == pytest.approx(
        exact["dram_read_bytes"].item(), rel=0.2
    )
    assert predict(program, H100).seconds == pytest.approx(exact["seconds"].item(), rel=0.25)


def test_a_stencil_reads_its_array_once_and_a_column_of_threads_is_slow():
    wide, tall = (
        subjects.stencil("meta", torch.float32, 4096, 4096, 1, BM=m, BN=n) for m, n in ((4, 64), (256, 1))
    )
    assert predict(capture(wide.launch), H100, "cold").traffic.dram_read_bytes == pytest.approx(
        2**26, rel=0.03
    )
    fast, slow = kernel_of(wide.launch), kernel_of(tall.launch)
    assert slow.seconds > 3 * fast.seconds
    assert "12% of the sectors" in slow.advice[0] and "Little is wasted" in fast.advice[0]


def test_a_matmuls_counts():
    program = capture(matmul(num_stages=4))
    [kernel] = explain(program, H100).explanation.triton_kernels
    assert program.calls[0].kernel.flops == 2 * 2048**3
    assert [row.bytes for row in kernel.accesses] == [2 * 2048**3 / 128] * 2 + [2 * 2048**2]
    assert (kernel.blocks, kernel.shared_bytes) == (256, 4 * 2 * 128 * 32 * 2)
    assert kernel.blocks_per_sm == min(3, 65_536 // (128 * -(-kernel.registers // 8) * 8))
    found = predict(program, H100)
    assert found.seconds > 2 * 2048**3 / 989.4e12
    assert found.expected_error is None and "Triton kernels' times are off by" in found.basis
    unpipelined = kernel_of(matmul(num_stages=1))
    assert unpipelined.seconds > kernel.seconds and "num_stages" in " ".join(unpipelined.advice)


def test_grouping_the_tiles_saves_dram_reads():
    rows, grouped = (
        predict(capture(matmul(8192, BK=64, GROUP=group)), "a100-sxm-80gb").traffic.dram_read_bytes
        for group in (1, 8)
    )
    assert 2 * 2 * 8192**2 < grouped < 0.7 * rows


def test_causal_attention_does_half_the_work():
    full, causal = (
        capture(subjects.attention("meta", torch.bfloat16, 8, 2048, 64, BM=64, BN=64, CAUSAL=causal).launch)
        for causal in (0, 1)
    )
    assert full.calls[0].kernel.flops == 4 * 8 * 2048**2 * 64
    assert causal.calls[0].kernel.flops / full.calls[0].kernel.flops == pytest.approx(33 / 64, rel=0.04)


def test_an_autotuned_kernel_is_ranked_on_each_card_and_saved(tmp_path):
    sizes = [(16, 16, 2), (128, 128, 3), (128, 256, 4), (48, 64, 2)]
    configs = [triton.Config({"BM": m, "BN": n, "BK": 64, "GROUP": 8}, 8, stages) for m, n, stages in sizes]
    tuned = triton.autotune(configs, key=["M"])(subjects.matmul_kernel)
    a, b, c = (empty(1024, 1024, dtype=torch.float16) for _ in range(3))
    program = capture(lambda: tuned[lambda at: (1024**2 // at["BM"] // at["BN"],)](a, b, c, 1024, 1024, 1024))
    hopper, ada = (explain(program, card).configs.to_table() for card in (H100, "rtx-4090"))
    assert hopper["config"].str[:13].tolist()[2:] == ["BM=16, BN=16,", "BM=48, BN=64,"]
    assert "power of 2" in hopper["error"].iloc[3] and "triton_kernels.py:" in hopper["error"].iloc[3]
    assert (
        ada["error"].str.contains("144 KiB of shared memory, and rtx-4090 allows a block 99 KiB").sum() == 1
    )
    assert predict(program, H100).seconds == pytest.approx(hopper["seconds"].min())

    program.save(tmp_path / "tuned.json")
    for card in (H100, "a100-sxm-80gb", "b200"):
        assert predict(load_program(tmp_path / "tuned.json"), card).seconds == predict(program, card).seconds
    assert not tuned.cache and program.calls[0].kernel.flops == 2 * 1024**3


def test_too_much_shared_memory_is_an_error_on_that_card_alone():
    program = capture(matmul(BN=256, BK=64, num_stages=4, num_warps=8))
    assert predict(program, H100).seconds
    with pytest.raises(InputError, match=r"matmul_kernel needs 144 KiB of shared memory.*fewer num_stages"):
        predict(program, "l4")


def test_a_kernel_among_pytorchs_operators():
    layer = torch.nn.Linear(1024, 1024, device="meta")

    def step(x):
        hidden = layer(x)
        out = torch.empty_like(hidden)
        subjects.softmax_kernel[(len(x),)](hidden, out, 1024, 1024)
        return (out * 2).relu()

    program = capture(step, empty(512, 1024))
    assert [call.name for call in program.calls] == ["addmm", "triton::softmax_kernel", "mul", "relu"]
    # Its input is still in L2.
    assert predict(program, H100).costs[1].traffic.dram_read_bytes < 2**16
    assert "triton::softmax_kernel" in [call.name for call in program.as_compiled().calls]
    assert not program.unknown_work and predict(program, H100).wall_seconds


@triton.jit
def unmasked(x, y, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(x + i))


@triton.jit
def histogram(x, bins, BINS: tl.constexpr):
    values = tl.load(x + tl.program_id(0) * 1024 + tl.arange(0, 1024))
    tl.atomic_add(bins + (values * BINS).to(tl.int32), 1)


@triton.jit
def with_assembly(x):
    place = x + tl.arange(0, 32)
    tl.store(
        place, tl.inline_asm_elementwise("abs.f32 $0, $1;", "=r,r", [tl.load(place)], tl.float32, True, 1)
    )


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        (
            lambda: unmasked[(4,)](empty(1000), empty(1024), 256),
            r"kernels.py:\d+, `tl.store.*byte 4,095 of x",
        ),
        (
            lambda: subjects.gather_kernel[(1,)](empty(8), torch.full([32], 2**40), empty(32), 32, 1, 32),
            "Check its mask",
        ),
        (
            lambda: histogram[(4,)](empty(4096), empty(16, dtype=torch.int32), 16),
            r"atomic_add.*in .*x.* on the CPU",
        ),
        (
            lambda: unmasked[(4,)](empty(1000), empty(1000), 250),
            r"cannot compile unmasked.*tl.arange.*power of 2",
        ),
        (lambda: with_assembly[(1,)](empty(32)), r"inline_asm_elementwise.*cannot follow"),
        (lambda: unmasked[(1, 70_000)](empty(32), empty(32), 32), "CUDA allows"),
    ],
)
def test_a_clear_error_and_triton_is_left_as_it_was(launch, message):
    before = tl.load, tl.range, triton.JITFunction.run, dict(vars(tl.tensor)), set(globals())
    with pytest.raises(InputError, match=message):
        capture(launch)
    assert (tl.load, tl.range, triton.JITFunction.run, dict(vars(tl.tensor)), set(globals())) == before


def test_few_bins_make_atomics_queue_and_the_users_tensors_stay():
    x, counts = torch.rand(2**20), torch.zeros(2**20, dtype=torch.int32)
    few, many = (kernel_of(lambda bins=bins: histogram[(1024,)](x, counts, bins)) for bins in (16, 2**20))
    assert few.seconds > 5 * many.seconds and "Atomics queue" in " ".join(few.advice)
    assert not counts.any()


@triton.jit
def csr_matvec(starts, columns, values, x, y, BLOCK: tl.constexpr):
    row, total = tl.program_id(0), tl.zeros((BLOCK,), tl.float32)
    end = tl.load(starts + row + 1)
    for first in range(tl.load(starts + row), end, BLOCK):
        at = first + tl.arange(0, BLOCK)
        total += tl.load(values + at, at < end, 0.0) * tl.load(
            x + tl.load(columns + at, at < end, 0), at < end
        )
    tl.store(y + row, total.sum())


def test_rows_of_uneven_length():
    rows, random = 2**15, np.random.default_rng(0)
    starts = torch.tensor(np.cumsum([0, *random.geometric(1 / 200, rows)]))
    columns = torch.randint(rows, (int(starts[-1]),), dtype=torch.int32)
    kernel = kernel_of(
        lambda: csr_matvec[(rows,)](starts, columns, empty(len(columns)), empty(rows), empty(rows), 64)
    )
    [values] = [row for row in kernel.accesses if row.array == "values"]
    assert values.bytes == pytest.approx(4 * len(columns), rel=0.1)


@triton.jit
def _welford(mean, count, other_mean, other_count):
    return (mean * count + other_mean * other_count) / (count + other_count), count + other_count


@triton.heuristics({"BLOCK": lambda given: given["N"]})
@triton.jit
def persistent_rows(x, y, scale, M, N, BLOCK: tl.constexpr):
    for row in tl.range(tl.program_id(0), M, tl.num_programs(0), num_stages=2):
        source = tl.make_block_ptr(x, (M, N), (N, 1), (row, 0), (1, BLOCK), (1, 0))
        values = tl.load(source, boundary_check=(0, 1)).to(tl.float32)
        mean, _ = tl.reduce((values, tl.full(values.shape, 1, tl.float32)), 1, _welford)
        noise = tl.rand(7, tl.arange(0, BLOCK))[None, :]
        y.store([row, 0], (tanh(values - mean[:, None]) * scale + noise).to(tl.bfloat16))


def test_persistent_blocks_with_block_pointers_descriptors_and_libdevice():
    x, y = (empty(1320, 256, dtype=torch.bfloat16) for _ in range(2))
    program = capture(
        lambda: persistent_rows[(132,)](x, TensorDescriptor.from_tensor(y, [1, 256]), 0.5, 1320, 256)
    )
    assert [row.bytes for row in explain(program, H100).explanation.triton_kernels[0].accesses] == [
        1320 * 512
    ] * 2
    assert program.calls[0].kernel.footprint_bytes == 2 * 1320 * 512


def test_a_billion_elements_are_sampled():
    n = 2**30
    program = capture(lambda: strided_copy[(n // 256,)](empty(n), empty(n), n, 1))
    assert predict(program, H100).traffic.dram_read_bytes == pytest.approx(4 * n, rel=0.01)


def test_the_measured_kernels_give_pytorchs_results(tmp_path):
    tiles = {"BM": 16, "BN": 16}
    cases = [
        ("matmul", 40, 50, 30, tiles | {"BK": 16, "GROUP": 2}),
        ("attention", 2, 32, 16, tiles | {"CAUSAL": 1}),
        ("softmax", 3, 50, 1, {}),
        ("rms_norm", 3, 50, 1, {"BLOCK": 16}),
        ("transpose", 20, 35, 1, tiles),
        ("stencil", 20, 35, 1, tiles),
        ("gather", 50, 9, 4, {"BLOCK": 16}),
    ]
    script = f"""
import torch, triton.language as tl, triton.runtime.interpreter as interpreter
from memorywall.measure.subjects.triton_kernels import SUBJECTS
patch = interpreter._patch_lang_tensor
def for_new_numpy(tensor, scope):
    patch(tensor, scope)
    scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))
interpreter._patch_lang_tensor = for_new_numpy
for name, *sizes, config in {json.dumps(cases)}:
    launch, expected = SUBJECTS[name]("cpu", torch.float32, *sizes, **config)
    torch.testing.assert_close(launch(), expected(), atol=1e-4, rtol=1e-4, msg=name)
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)


@triton.jit
def persistent_matmul(a, b, c, N, B: tl.constexpr):
    i = tl.arange(0, B)
    for tile in range(tl.program_id(0), (N // B) * (N // B), tl.num_programs(0)):
        rows, columns = tile // (N // B) * B + i[:, None], tile % (N // B) * B + i[None, :]
        sums = tl.zeros((B, B), tl.float32)
        for k in range(0, N, B):
            sums += tl.dot(
                tl.load(a + rows * N + k + i[None, :]), tl.load(b + (k + i[:, None]) * N + columns)
            )
        tl.store(c + rows * N + columns, sums)


def test_a_persistent_matmul_reads_b_again_in_each_round():
    a, b, c = (empty(8192, 8192, dtype=torch.float16) for _ in range(3))
    program = capture(lambda: persistent_matmul[(132,)](a, b, c, 8192, 128, num_warps=8))
    assert program.calls[0].kernel.flops == 2 * 8192**3
    # The 132 tiles of a round span all of b, which L2 cannot hold.
    assert predict(program, H100).traffic.dram_read_bytes == pytest.approx(2**27 * (1 + 4096 / 132), rel=0.1)


@triton.jit
def partial_sums(x, sums, rows, B: tl.constexpr):
    total = tl.zeros((B,), tl.float32)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        total += tl.load(x + row * B + tl.arange(0, B))
    tl.store(sums + tl.program_id(0) * B + tl.arange(0, B), total)


def test_a_store_after_a_grid_stride_loop_counts_once():
    kernel = kernel_of(lambda: partial_sums[(64,)](empty(1024, 256), empty(64, 256), 1024, 256))
    assert [row.bytes for row in kernel.accesses] == [1024 * 1024, 64 * 1024]


@triton.jit
def early_return(x, y, n, B: tl.constexpr):
    if tl.program_id(0) * B >= n:
        return
    i = tl.program_id(0) * B + tl.arange(0, B)
    tl.store(y + i, tl.load(x + i))


@pytest.mark.parametrize(("kernel", "last"), [(early_return, ()), (strided_copy, (1,))])
def test_a_few_working_blocks_in_a_padded_grid_are_found(kernel, last):
    found = kernel_of(lambda: kernel[(2**16,)](empty(2**17), empty(2**17), 2**17, *last, 256))
    assert [row.bytes for row in found.accesses] == pytest.approx([2**19] * 2, rel=0.05)


@triton.jit
def _later(first, second):
    return tl.where(second != 0, second, first)


@triton.jit
def own_scan_and_reduction(marks, x, y, B: tl.constexpr):
    places = tl.load(marks + tl.arange(0, B))
    values = tl.load(x + tl.associative_scan(places, 0, _later))
    tl.store(y + tl.arange(0, B), tl.sort(values), tl.arange(0, B) < tl.reduce(places, 0, _later))


def test_a_users_own_scan_and_reduction_decide_addresses():
    marks = torch.zeros(32, dtype=torch.int32)
    marks[[3, 10, 11, 29]] = torch.tensor([8, 16, 64, 20], dtype=torch.int32)
    kernel = kernel_of(lambda: own_scan_and_reduction[(1,)](marks, empty(65), empty(32), 32, num_warps=1))
    assert (kernel.accesses[1].sector_bytes, kernel.accesses[2].bytes) == (4 * 32, 20 * 4)


def test_parts_of_one_tensor_are_arrays_of_their_own():
    x, y = empty(2, 2**26)
    program = capture(lambda: strided_copy[(2**18,)](x, y, 2**26, 1))
    traffic = predict(program, H100).traffic
    assert (traffic.dram_read_bytes, traffic.dram_write_bytes) == pytest.approx((2**28, 2**28), rel=0.02)
    assert explain(program, H100).accesses["array"].values.tolist() == ["x", "y"]


def test_an_update_in_place_wastes_nothing():
    x = empty(2**26)
    assert "Little is wasted" in kernel_of(lambda: strided_copy[(2**18,)](x, x, 2**26, 1)).advice[0]


@triton.jit
def random_numbers(y, B: tl.constexpr):
    i = tl.program_id(0) * B + tl.arange(0, B)
    tl.store(y + i, tl.randn(1, i))


def test_instructions_that_are_no_flops_are_arithmetic_too():
    kernel = kernel_of(lambda: random_numbers[(2**14,)](empty(2**26, dtype=torch.float16), 4096))
    assert kernel.bound_by == "compute"


def test_a_warmed_up_kernel_tells_its_registers_and_runs():
    def launch():
        arguments = empty(2**16), empty(2**16), 2**16, 1, 256
        warm = strided_copy.warmup(*arguments, num_warps=2, grid=(1,))
        warm._init_handles()
        assert warm.n_regs > 0 and warm.metadata.shared == 0
        warm[(256, 1, 1)](*arguments)

    assert kernel_of(launch).threads == 64


def test_a_saved_kernel_takes_code_that_the_card_can_run(tmp_path):
    a, c = empty(1024, 1024, dtype=torch.float8_e4m3fn), empty(1024, 1024, dtype=torch.float16)
    capture(lambda: persistent_matmul[(256,)](a, a, c, 1024, 64)).save(tmp_path / "fp8.json")
    for card in ("rtx-4090", "rtx-5090", "mi300x"):
        [kernel] = explain(load_program(tmp_path / "fp8.json"), card).explanation.triton_kernels
        assert kernel.compiled_for == "sm_89"


@triton.jit
def wrapped_copy(x, y, B: tl.constexpr):
    i = tl.program_id(0) * B + tl.arange(0, B)
    values = tl.load(
        x + i,
    )
    tl.store(y + i, values)


def test_a_load_on_several_lines_is_as_wide_as_on_one():
    program = capture(lambda: wrapped_copy[(64,)](empty(2**16), empty(2**16), 1024))
    load, store = program.calls[0].kernel.configs[0].accesses
    assert load.requests.issued == store.requests.issued == 4 * 1024 / (32 * 16)


@pytest.mark.parametrize("step", ["tensor_cores", "pipelined", "tma"])
def test_the_instructions_of_a_matmuls_loop_are_those_counted_by_hand(step):
    a, b, c = (empty(1024, 1024, dtype=torch.bfloat16) for _ in range(3))
    loops = capture(triton_step(step, a, b, c, 8)).calls[0].kernel.configs[0].builds[90].loops
    [looped] = [code for _, code in loops if code.mma_flops]
    # Eight warps share a step of 128 × 256 × 64. Each group of four reads its 64 rows and all the columns.
    assert looped.mma_flops == 2 * 128 * 256 * 64 / 8 and looped.operand_bytes == 2 * 64 * (64 + 256) / 4
    assert looped.shared_bytes == (2 * 64 * (128 + 256) / 8 if step == "tensor_cores" else 0)


@triton.jit
def powers(x, B: tl.constexpr):
    i = tl.program_id(0) * B + tl.arange(0, B)
    value = tl.load(x + i)
    total = value
    for _ in tl.static_range(64):
        total = total * value + 1
    tl.store(x + i, total)


@triton.jit
def row_loops(x, y, n, FORM: tl.constexpr):
    i, total = tl.program_id(0) * 512 + tl.arange(0, 512), tl.zeros((512,), tl.float32)
    if FORM == "for":
        for row in range(n):
            total += tl.load(x + row * 4096 + i)
    elif FORM == "while":
        row = 0
        while row < n:
            total += tl.load(x + row * 4096 + i)
            row += 1
    else:
        for row in range(0, n, 2):
            for more in range(2):
                total += tl.load(x + (row + more) * 4096 + i)
    tl.store(y + i, total)


def test_a_loop_costs_about_the_same_however_it_is_written():
    x, y = empty(512, 4096), empty(4096)
    forms = [partial(row_loops[(8,)], x, y, 512, form) for form in ("for", "while", "nested")]
    first, *others = (kernel_of(launch).seconds for launch in forms)
    assert first > 10e-6 and all(first / 2.5 < other < first * 2.5 for other in others)


@triton.jit
def copy_rows(x, y, rows, n, IS_LOOPED: tl.constexpr):
    for row in range(rows):
        i, total = (tl.program_id(0) * rows + row) * 128 + tl.arange(0, 128), tl.zeros((128,), tl.float32)
        if IS_LOOPED:
            for start in range(0, n, 128):
                total += tl.load(x + i + start)
        else:
            total += tl.load(x + i)
        tl.store(y + i, total)


def test_a_loop_that_runs_once_waits_as_long_as_its_body_alone():
    x, y = empty(4096, 128), empty(4096, 128)
    alone, looped = (kernel_of(partial(copy_rows[(64,)], x, y, 64, 128, each)).seconds for each in (0, 1))
    assert alone <= looped < 1.5 * alone


@triton.jit
def sines(x, n):
    i = tl.program_id(0) * 512 + tl.arange(0, 512)
    value = tl.load(x + i)
    for _ in range(n):
        value = tl.sin(value)
    tl.store(x + i, value)


def test_the_slow_path_of_a_sine_is_not_counted():
    """A sine is a polynomial of 10 to 40 instructions, and an H100 runs 33 trillion in a second."""
    kernel = kernel_of(lambda: sines[(2048,)](empty(2**20), 100))
    assert kernel.bound_by == "compute" and 10 < kernel.seconds * 33e12 / (100 * 2**20) < 60


def test_fp64_arithmetic_runs_at_its_own_peak():
    x, card = empty(2**24, dtype=torch.float64), load_device("rtx-4090")
    seconds = predict(capture(lambda: powers[(2**14,)](x, 1024)), card, load="burst").seconds
    assert seconds == pytest.approx(2 * 64 * 2**24 / card.peak_flops("fp64"), rel=0.25)


def test_times_follow_the_held_out_records():
    """It takes the first config of each kind of kernel. The benchmarks take them all."""
    rows = read_each_record(ROOT / "data/measurements/h100-sxm", "triton_times")[1].drop_duplicates("subject")
    programs = [capture(subjects.subject_of(row, "meta").launch) for row in rows.to_dict("records")]
    ratios = [predict(program, H100, load="burst").seconds for program in programs] / rows["seconds"]
    assert len(ratios) == 10 and (ratios - 1).abs().mean() < 0.25


def test_advice_fits_the_cause():
    unaligned = subjects.matmul("meta", torch.float16, 2048, 2048, 1000, **TILES | {"num_stages": 3}).launch
    assert "multiples of 16" in " ".join(kernel_of(unaligned).advice)
    a, b, c = (empty(4096, 4096, dtype=torch.float16) for _ in range(3))
    uneven = kernel_of(lambda: persistent_matmul[(132,)](a, b, c, 4096, 64), "rtx-4090")
    assert "a multiple of 128" in " ".join(uneven.advice)


@triton.jit
def with_logic(x, y, n, unused, B: tl.constexpr):
    i = tl.arange(0, B)
    if unused is not None and unused > 0:
        return
    print("made up", i)
    values = tl.load(x + i, i < n and i >= 8)
    tl.store(y + i, values, not (i >= n or i < 16))


@pytest.mark.filterwarnings("ignore:Logical operators")
def test_and_or_and_not_go_element_by_element(capsys):
    kernel = kernel_of(lambda: with_logic[(1,)](empty(100), empty(100), 100, None, 128))
    assert [row.bytes for row in kernel.accesses] == [4 * 92, 4 * 84]
    assert not capsys.readouterr().out


@triton.jit
def within_rows(x, READ: tl.constexpr, AT: tl.constexpr, WRITTEN: tl.constexpr):
    row = x + tl.program_id(0).to(tl.int64) * 1024
    tl.store(row + AT + tl.arange(0, WRITTEN), tl.sum(tl.load(row + tl.arange(0, READ))))


@pytest.mark.parametrize(
    ("columns", "row_bytes"),
    [
        ((512, 512, 512), (2048, 2048)),  # one half into the other
        ((1024, 0, 1), (4096, 64)),  # a whole row into one of its elements
        ((16, 0, 1024), (64, 4096)),
        ((512, 256, 512), (2048, 2048)),
        ((16, 512, 1), (128, 64)),  # A burst that is partly written is read first.
        ((1024, 0, 1024), (4096, 4096)),
    ],
)
def test_an_update_in_place_reads_and_writes_only_its_own_parts(columns, row_bytes):
    rows = 2**23
    traffic = predict(capture(lambda: within_rows[(rows,)](empty(rows, 1024), *columns)), H100).traffic
    found = traffic.dram_read_bytes / rows, traffic.dram_write_bytes / rows
    assert found == pytest.approx(row_bytes, rel=0.05)


@triton.jit
def repeated_dot(a, c, PRECISION: tl.constexpr):
    i = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    tile, sums = tl.load(a + i), tl.zeros((64, 64), c.dtype.element_ty)
    for _ in range(64):
        sums = tl.dot(tile, tile, sums, input_precision=PRECISION, out_dtype=sums.dtype)
    tl.store(c + tl.program_id(0) * 64 * 64 + i, sums)


@pytest.mark.parametrize(
    ("dtype", "sums", "precision", "peak"),
    [(torch.int8, torch.int32, None, 1978.9e12), (torch.float32, torch.float32, "tf32x3", 494.7e12 / 3)],
)
def test_a_dot_counts_its_own_flops_and_runs_at_its_units_rate(dtype, sums, precision, peak):
    a, c = empty(64, 64, dtype=dtype), empty(1320, 64, 64, dtype=sums)
    program = capture(lambda: repeated_dot[(1320,)](a, c, precision, num_warps=4))
    flops, [cost] = 1320 * 64 * 2 * 64**3, predict(program, H100, load="burst").costs
    assert cost.kernel.flops == flops
    assert cost.times.arithmetic == pytest.approx(flops / peak, rel=0.1)
    assert cost.seconds > flops / peak


@triton.jit
def _step(a, b, tile, k, COLUMNS: tl.constexpr):
    """A tile reads one panel of each array, in 16 steps. A panel has 1 MiB."""
    i = k * 2**14 + tl.arange(0, 2**14)
    return tl.sum(tl.load(a + tile // COLUMNS * 2**18 + i) * tl.load(b + tile % COLUMNS * 2**18 + i))


@triton.jit
def _whole_tile(a, b, c, tile, total, COLUMNS: tl.constexpr):
    for k in range(16):
        total += _step(a, b, tile, k, COLUMNS)
    tl.store(c + tile, total)


@triton.jit
def persistent_forms(a, b, c, tiles, COLUMNS: tl.constexpr, FORM: tl.constexpr):
    tile, blocks, total = tl.program_id(0), tl.num_programs(0), 0.0
    if FORM == "while":
        while tile < tiles:
            _whole_tile(a, b, c, tile, total, COLUMNS)
            tile += blocks
    elif FORM == "chunks":
        for own in range(tile * (tiles // blocks), (tile + 1) * (tiles // blocks)):
            _whole_tile(a, b, c, own, total, COLUMNS)
    elif FORM == "load first":
        total = tl.load(c + tiles)
        for own in range(tile, tiles, blocks):
            _whole_tile(a, b, c, own, total, COLUMNS)
    else:
        for step in range(tiles // blocks * 16):
            total += _step(a, b, tile, step % 16, COLUMNS)
            if FORM == "flattened" and step % 16 == 15:
                tl.store(c + tile, total)
            if step % 16 == 15:
                tile += blocks


@pytest.mark.parametrize(
    ("form", "columns", "panels"),
    [
        # A round reads one panel of a and all 128 of b, which L2 cannot hold.
        *((form, 128, 8 * (1 + 128)) for form in ("while", "load first", "flattened", "no store")),
        ("chunks", 8, 8 * (128 + 1)),  # Each block reads its own panel of a in every round.
        ("while", 8, 128 + 8),  # L2 keeps b.
    ],
)
def test_any_persistent_loop_reads_again_what_l2_cannot_keep(form, columns, panels):
    a, b = empty(1024 // columns, 2**18), empty(columns, 2**18)
    program = capture(lambda: persistent_forms[(128,)](a, b, empty(1025), 1024, columns, form, num_warps=16))
    assert predict(program, H100, "cold").traffic.dram_read_bytes / 2**20 == pytest.approx(panels, rel=0.1)


@triton.jit
def matmul_in_a_while_loop(a, b, c, N, B: tl.constexpr):
    tile, i = tl.program_id(0), tl.arange(0, B)
    while tile < (N // B) * (N // B):
        rows = (tile // (8 * N // B) * 8 + tile % 8) * B + i[:, None]
        columns = tile % (8 * N // B) // 8 * B + i[None, :]
        sums, left, right = (
            tl.zeros((B, B), tl.float32),
            a + rows * N + i[None, :],
            b + i[:, None] * N + columns,
        )
        for _ in range(0, N, B):
            sums += tl.dot(tl.load(left), tl.load(right))
            left, right = left + B, right + B * N
        tl.store(c + rows * N + columns, sums)
        tile += tl.num_programs(0)


def test_a_matmul_in_a_while_loop_reads_what_the_exact_simulator_does():
    n, a, b, c = 4096, *(empty(4096, 4096, dtype=torch.float16) for _ in range(3))
    program = capture(lambda: matmul_in_a_while_loop[(128,)](a, b, c, n, 128, num_warps=8, num_stages=2))
    # The axes are the round, the step along k, the block, and one element in each burst of a tile.
    tile, k = np.arange(1024).reshape(8, 1, 128, 1), np.arange(0, n, 128).reshape(32, 1, 1)
    bursts = np.add.outer(np.arange(128) * n, np.arange(0, 128, 32)).ravel()
    rows, columns = (tile // 256 * 8 + tile % 8) * 128, tile % 256 // 8 * 128
    reads = [(rows * n + k + bursts).ravel(), (k * n + columns + bursts).ravel()]
    exact = simulate_access(H100, reads, element_bytes=2, block_threads=512)["dram_read_bytes"].item()
    assert predict(program, H100, "cold").traffic.dram_read_bytes == pytest.approx(exact, rel=0.15)


@torch.library.triton_op("own_kernels::copy", mutates_args=[])
def copy_op(x: torch.Tensor) -> torch.Tensor:
    assert x.is_cuda
    y = torch.empty(x.shape, device="cuda")
    torch.library.wrap_triton(strided_copy)[(x.numel() // 256,)](x, y, x.numel(), 1)
    return y


copy_op.register_autograd(lambda _, gradient: copy_op(gradient))


def test_a_kernel_inside_a_triton_op_is_recorded_forward_and_backward():
    x = empty(2**20).requires_grad_()
    program = capture(lambda: torch.autograd.grad(copy_op(x).relu(), x, empty(2**20)))
    copy = "triton::strided_copy"
    assert [call.name for call in program.calls] == [copy, "relu", "threshold_backward", copy]
    assert not program.unknown_work and program.calls[0].kernel.footprint_bytes == 8 * 2**20
    wrapped = kernel_of(lambda: torch.library.wrap_triton(unmasked)[(4,)](empty(1024), empty(1024), 256))
    assert wrapped.blocks == 4


def test_the_manuals_example(tmp_path, monkeypatch, capsys):
    manual = (Path(__file__).parents[2] / "book/manual/own-kernels.md").read_text()
    monkeypatch.chdir(tmp_path)
    Path("example.py").write_text(manual.split("```python")[2].split("```")[0])
    runpy.run_path("example.py")
    assert "BM=16, BN=16" in capsys.readouterr().out.splitlines()[1]
    assert explain(load_program("transpose.json"), H100).configs.sizes["row"] == 3
