import pytest

from memorywall._base.errors import InputError
from memorywall.records.foreign.gpu_blob import ProblemType, Sweep, pair_sweeps, read_sweeps, write_sweep
from memorywall.workloads.blas import SHAPES

HEADER = "Device,Kernel,M,N,K,Total Problem Size (KiB),Iterations,Total Seconds,GFLOP/s\n"
# 8 × (2·64·4·4 + 64·4) = 18,432 FLOPs on 528 doubles, then 32,320,000 on 82,500.
CPU_ROWS = "cpu,dgemm,64,4,4,4.125,8,0.00000,9.216\n", "cpu,dgemm,800,50,50,644.531,8,0.00202,16.000\n"
GPU_ROWS = (
    "gpu_offloadOnce,dgemm,64,4,4,4.125,8,0.00018,0.100\n",
    "gpu_offloadOnce,dgemm,800,50,50,644.531,8,0.00032,101.000\n",
)
BOTH = HEADER + CPU_ROWS[0] + GPU_ROWS[0] + CPU_ROWS[1] + GPU_ROWS[1]
SWEEP = Sweep(
    ProblemType("dgemm", "tall-thin_square_K=N_M=16K", 8),
    {"cpu": {4: 9.216e9, 50: 16e9}, "gpu_offloadOnce": {4: 0.1e9, 50: 101e9}},
)


@pytest.fixture
def read(tmp_path):
    def read(*texts):
        for index, text in enumerate(texts):
            (tmp_path / f"{index}.csv").write_text(text, encoding="utf-8")
        return pair_sweeps(s for index in range(len(texts)) for s in read_sweeps(tmp_path / f"{index}.csv"))

    return read


def test_the_written_file_is_the_benchmarks(tmp_path):
    path = write_sweep(SWEEP, tmp_path)
    assert (path.name, path.read_text()) == ("dgemm_tall-thin_square_K=N_M=16K.csv", BOTH)


def test_a_vector_product_has_k_zero(tmp_path):
    sweep = Sweep(ProblemType("sgemv", "short-wide_vector_M=32_N", 1000), {"gpu_unified": {96: 1e9}})
    assert (
        write_sweep(sweep, tmp_path).read_text()
        == HEADER + "gpu_unified,sgemv,32,96,0,12.500,1000,0.00618,1.000\n"
    )


@pytest.mark.parametrize("sizes", [(32,), (1, 2, 32, 33)])
def test_every_shape_reads_back(tmp_path, sizes):
    problems = [ProblemType(f"s{shape.op}", shape.benchmark_name, 1) for shape in SHAPES]
    assert len(problems) == 9 + 5
    for problem in problems:
        sweep = Sweep(problem, {"cpu": {size: size * 1e9 for size in sizes}})
        assert read_sweeps(write_sweep(sweep, tmp_path)) == [sweep]


def test_each_shape_obeys_the_equations_in_its_name():
    for op, name, _ in SHAPES:
        values = dict(zip("MNK", ProblemType(f"d{op}", name, 1).dimensions(5), strict=True))
        values |= {f"16{name}": 16 * value for name, value in values.items()} | {"32": 32}
        assert all(len({values[t] for t in part.split("=")}) == 1 for part in name.split("_")[2:])


@pytest.mark.parametrize(
    "texts",
    [
        [BOTH],
        [HEADER + "".join(GPU_ROWS), HEADER + "".join(CPU_ROWS)],
        [HEADER + CPU_ROWS[1], HEADER + "".join(GPU_ROWS), HEADER + CPU_ROWS[0]],
        [HEADER + "".join(CPU_ROWS) + HEADER + "".join(GPU_ROWS)],
        ["\ufeffNode 3\n" + BOTH.replace(",", ";").replace(".", ",")],
        [BOTH.replace(",", "\t")],
        [BOTH.replace(",Iterations", ",sparsity,Iterations").replace(",8,", ",0.99,8,")],
    ],
    ids=["whole", "pair", "three parts", "joined", "decimal commas", "tabs", "extra column"],
)
def test_every_form_gives_the_same_sweep(read, texts):
    assert read(*texts) == [SWEEP]


def test_whole_files_of_one_problem_stay_apart(read):
    assert read(BOTH, BOTH) == [SWEEP, SWEEP]


CPU_ONLY, GPU_ONLY = HEADER + CPU_ROWS[0], HEADER + GPU_ROWS[0]
REFUSED = {
    "only CPU rows.*Add the GPU file": [CPU_ONLY],
    "only GPU rows.*at 9 iterations": [GPU_ONLY.replace(",8,", ",9,"), CPU_ONLY],
    "cpu rows twice": [CPU_ONLY, GPU_ONLY, CPU_ONLY],
    "row 6: cpu has a second result": [BOTH + CPU_ROWS[0].replace("9.216", "9.3")],
    "row 4: .* no one shape": [BOTH.replace("800", "50")],
    "row 3, column device.*gpu_offloadOnce": [BOTH.replace("gpu_offloadOnce", "gpu_once")],
    "row 2, column kernel": [BOTH.replace("dgemm", "spmm")],
    "row 2, column m: needs a whole number": [BOTH.replace(",64,", ",6.5,")],
    "row 2, column gflop/s.*not a rate": [BOTH.replace("9.216", "-9")],
    "could be 9216 or a decimal": ["Device;Kernel;M;N;K;Iterations;GFLOP/s\ncpu;dgemm;1;1;1;1;9,216\n"],
    "gflop/s is missing": [BOTH.replace("GFLOP/s", "Rate")],
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(read, message):
    with pytest.raises(InputError, match=f"0.csv.*{message}"):
        read(*REFUSED[message])
