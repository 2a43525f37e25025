"""`TaskProgram` on a real GPU."""

from itertools import product

import pytest

torch = pytest.importorskip("torch")

from memorywall import InputError, Link, TaskProgram  # noqa: E402

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")

SIDE, TILES = 1024, range(3)
TILE_BYTES = SIDE**2 * 8


def one_task(function, value, writes=()):
    program = TaskProgram("cuda")
    program.add_input("x", value, output=True)
    program.add_task("only", function, reads=["x"], writes=writes)
    return program


@pytest.mark.parametrize("home", ["cpu", "cuda"])
@pytest.mark.parametrize("link", [None, Link(1e9, 1e9)], ids=["measured link", "given link"])
def test_a_planned_product_is_the_product_in_less_memory(home, link):
    torch.manual_seed(0)
    a, b, c = matrices = torch.randn(3, len(TILES), len(TILES), SIDE, SIDE, dtype=torch.float64, device=home)
    program = TaskProgram("cuda")
    for (name, matrix), i, j in product(zip("ABC", matrices, strict=True), TILES, TILES):
        program.add_input(f"{name}{i}{j}", matrix[i, j], output=name == "C")
    for i, j, k in product(TILES, repeat=3):
        reads = [f"A{i}{k}", f"B{k}{j}", f"C{i}{j}"]
        program.add_task(f"gemm {i}{j}{k}", lambda a, b, c: c.addmm_(a, b), reads=reads, writes=reads[2:])
    plan = program.plan(max_memory=5 * TILE_BYTES, link=link)
    resident, migrated = program.run(), program.run(plan)
    expected = (c.cuda() + torch.einsum("ikxy,kjyz->ijxz", a.cuda(), b.cuda())).cpu()
    for i, j in product(TILES, TILES):
        torch.testing.assert_close(migrated.outputs[f"C{i}{j}"], expected[i, j])
        assert migrated.outputs[f"C{i}{j}"].equal(resident.outputs[f"C{i}{j}"])
    assert resident.peak_bytes - migrated.peak_bytes >= 20 * TILE_BYTES


def test_an_undeclared_write_is_refused_without_a_profile():
    with pytest.raises(InputError, match="task 'only' changes 'x'"):
        one_task(lambda x: x.mul_(2), torch.ones(8)).run()


@pytest.mark.parametrize(("size", "dtype"), [(3, torch.half), (2**25, torch.float32)])
def test_a_write_that_pytorch_does_not_count_is_refused_by_the_profile(size, dtype):
    with pytest.raises(InputError, match="task 'only' changes 'x'"):
        one_task(lambda x: x.data[-1:].mul_(2), torch.ones(size, dtype=dtype)).profile()


def test_a_transposed_input_is_updated_unless_the_task_needs_its_order():
    def double_by_columns(x):
        x.mT.contiguous().mul_(2)

    value = torch.arange(6.0).reshape(2, 3).mT
    assert one_task(lambda x: x.mul_(2), value, ["x"]).run().outputs["x"].equal(2 * value)
    with pytest.raises(InputError, match="gets 'x' in C order"):
        one_task(double_by_columns, value, ["x"]).run()


def test_a_run_uses_the_current_gpu_and_gives_the_callers_stream_back():
    seen = []

    def double(x):
        seen.append((x.device.index, torch.cuda.current_stream().device.index))
        x.mul_(2)

    program = one_task(double, torch.ones(8, device="cuda:0"), ["x"])
    gpus = [*range(torch.cuda.device_count()), 0]
    for gpu in gpus:
        torch.cuda.set_device(gpu)
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            assert program.run().outputs["x"].tolist() == [2] * 8
            assert torch.cuda.current_stream() == stream
    assert seen == [(gpu, gpu) for gpu in gpus]
