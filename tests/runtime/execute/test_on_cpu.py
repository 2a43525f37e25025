"""`TaskProgram` on real PyTorch tensors, with no GPU."""

import warnings
from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch")

from memorywall import InputError, Link, TaskProgram, make_plan  # noqa: E402
from memorywall.plan import search  # noqa: E402
from memorywall.runtime.execute import link_rates, task_program, torch_backends  # noqa: E402
from memorywall.workloads import tiled  # noqa: E402

SIDE, TILES = 16, 3
TILE_BYTES = SIDE**2 * 8


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(search, "_TRIALS", 30)
    monkeypatch.setattr(link_rates, "COPY_BYTES", 2**16)
    monkeypatch.setattr(link_rates, "_TIMED_BYTES", 2**17)
    torch.manual_seed(0)


def tiled_product(a, b, c):
    program = TaskProgram("cpu")
    for name, matrix in zip("ABC", (a, b, c), strict=True):
        for i, row in enumerate(matrix.split(SIDE)):
            for j, tile in enumerate(row.split(SIDE, dim=1)):
                program.add_input(f"{name}[{i},{j}]", tile, output=name == "C")
    for task in tiled.matrix_product(TILES, 0, gemm=0).tasks.values():
        program.add_task(task.name, lambda a, b, c: c.addmm_(a, b), reads=task.reads, writes=task.writes)
    return program


def one_task(function, value, writes=()):
    program = TaskProgram("cpu")
    program.add_input("x", value, output=True)
    program.add_task("only", function, reads=["x"], writes=writes)
    return program


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_planned_product_is_the_product_and_leaves_its_inputs_alone(mode):
    with mode():
        matrices = torch.randn(3, TILES * SIDE, TILES * SIDE, dtype=torch.float64)
        given = matrices.clone()
        program = tiled_product(*matrices)
        resident, migrated = program.run(), program.run(program.plan(max_memory=4 * TILE_BYTES))
    rows = [torch.hstack([migrated.outputs[f"C[{i},{j}]"] for j in range(TILES)]) for i in range(TILES)]
    torch.testing.assert_close(torch.vstack(rows), given[2] + given[0] @ given[1])
    assert migrated.peak_bytes <= 4 * TILE_BYTES and resident.peak_bytes == 27 * TILE_BYTES
    assert matrices.equal(given)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.bfloat16, torch.float64, torch.complex64])
@pytest.mark.parametrize("shape", [(), (0, 2), (1,), (3, 5)])
def test_every_type_and_shape_survives_a_trip_through_the_host(dtype, shape):
    value, program = (3 * torch.rand(shape)).to(dtype), TaskProgram("cpu")
    names = [program.add_input("given", value)]
    for step in range(3):
        names.append(program.add_array(f"copy {step}", shape, dtype, output=True))
        program.add_task(f"t{step}", lambda a, b: b.copy_(a), reads=[names[-2]], writes=[names[-1]])
    plan = make_plan(program.profile()[0], Link(1e9, 1e9), max_overhead=1e6, method="scalable").plan
    assert [it.equal(value) for it in program.run(plan).outputs.values()] == [True] * 3


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.mul_(2),
        lambda x: x[1:].zero_(),
        lambda x: torch.neg(x, out=x),
        lambda x: x.data.add_(1),
        lambda x: x.numpy().sort(),
    ],
    ids=["in place", "through a view", "as out", "through data", "by NumPy"],
)
@pytest.mark.parametrize("call", [TaskProgram.run, TaskProgram.plan])
def test_an_undeclared_write_is_refused_every_time(write, call):
    program = one_task(write, torch.tensor([3.0, 1.0, 2.0]))
    for _ in range(2):
        with pytest.raises(InputError, match="task 'only' changes 'x', which is only in its `reads`"):
            call(program)


def test_a_write_that_first_comes_in_a_later_run_is_refused():
    writing = []
    program = one_task(lambda x: x.add_(1) if writing else None, torch.ones(2))
    program.run()
    writing.append(True)
    with pytest.raises(InputError, match="changes 'x'"):
        program.run()


def test_a_write_to_the_users_own_tensor_is_refused():
    value = torch.ones(2)
    with pytest.raises(InputError, match="changes the value given for 'x'"):
        one_task(lambda x: value.add_(x).tolist(), value, ["x"]).run()


def test_a_write_that_needs_fortran_order_is_refused():
    def double(x):
        x.mT.contiguous().mul_(2)

    with pytest.raises(InputError, match="task 'only' gets 'x' in C order"):
        one_task(double, torch.ones(2, 3).mT, ["x"]).run()


@pytest.mark.parametrize(
    "double", [lambda x: x.mul_(2), lambda x: x.view(-1).mul_(2), lambda x: x.reshape(-1).mul_(2)]
)
def test_any_other_task_gets_a_transposed_input_as_a_contiguous_tensor(double):
    value = torch.arange(6.0).reshape(2, 3).mT
    with warnings.catch_warnings(action="error"):
        assert one_task(double, value, ["x"]).run().outputs["x"].tolist() == [[0, 6], [2, 8], [4, 10]]


def test_a_program_larger_than_this_machine_is_planned_from_tensors_without_data():
    program = TaskProgram("cpu")
    for i in range(10):
        part = program.add_input(f"part {i}", torch.empty(2**38, device="meta"))
        program.add_task(f"read {i}", torch.sum, reads=[part])
    seconds = {f"read {i}": 10.0 for i in range(10)}
    assert program.plan(link=Link(2**40, 2**40), seconds=seconds).peak_bytes == 2 * 2**40


@pytest.fixture
def two_gpus(monkeypatch):
    """A stand-in for `torch.cuda`, whose `set_stream` moves to the stream's GPU, as the real one does."""
    cuda = SimpleNamespace(gpu=0)

    class Stream:
        def __init__(self):
            self.gpu = cuda.gpu

        def record_event(self, event):
            return SimpleNamespace(elapsed_time=lambda end: 1.0 + self.gpu)

        def wait_event(self, event):
            pass

    stand_ins = {
        "Stream": Stream,
        "Event": dict,
        "current_stream": Stream,
        "current_device": lambda: cuda.gpu,
        "set_stream": lambda stream: setattr(cuda, "gpu", stream.gpu),
        "mem_get_info": lambda: (2**30, 2**30),
        "is_available": lambda: True,
    }
    idle = ["synchronize", "empty_cache", "reset_peak_memory_stats"]
    idle += [f"{most}memory_{kind}" for most in ("", "max_") for kind in ("reserved", "allocated")]
    for name, stand_in in (stand_ins | dict.fromkeys(idle, int)).items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch._C, "_cuda_clearCublasWorkspaces", int, raising=False)
    for method in ("on_host", "on_device"):
        monkeypatch.delattr(torch_backends.CudaBackend, method)
    backend = torch_backends.CudaBackend()
    monkeypatch.setattr(task_program, "backend_of", lambda device: backend)
    return cuda


def test_tasks_times_and_the_link_follow_the_current_gpu(two_gpus):
    seen = []
    program = one_task(lambda x: seen.append(two_gpus.gpu), torch.ones(2))
    first_graph, first_link = program.profile()
    two_gpus.gpu = 1
    assert program.run().predicted_seconds is None
    graph, link = program.profile()
    assert (seen, two_gpus.gpu) == ([0, 0, 1, 1, 1], 1)
    assert [it.tasks["only"].seconds for it in (first_graph, graph)] == [1e-3, 2e-3]
    assert first_link.to_host_bytes_per_s == 2 * link.to_host_bytes_per_s
