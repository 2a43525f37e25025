"""A plan does not keep the value of an array that is only in `writes`, so a task must not need it."""

import numpy as np
import pytest

from memorywall import InputError, TaskProgram


@pytest.fixture(params=["numpy", "cpu"])
def program(request):
    if request.param == "cpu":
        pytest.importorskip("torch")
    return TaskProgram(request.param)


def accumulate(x, total):
    total += x


def keep_the_larger(x, total):
    total[x > total] = x[x > total]


def fill_half(x, total):
    total[:2] = x[:2]


def use_and_reset(x, total, y):
    y[...] = x + total
    total[...] = 0


@pytest.mark.parametrize("dtype", ["float32", "float16", "complex64", "int64", "uint8"])
@pytest.mark.parametrize("task", [accumulate, fill_half, use_and_reset])
def test_a_task_that_needs_the_earlier_value_is_named_with_the_array(program, task, dtype):
    for name in ("x", "total", "y"):
        program.add_input(name, np.arange(1, 5, dtype=dtype), output=True)
    program.add_task("step", task, reads=["x"], writes=["total", "y"][: task.__code__.co_argcount - 1])
    with pytest.raises(InputError, match=r"task 'step' needs the earlier value of 'total'.* to `reads`"):
        program.run()


@pytest.mark.parametrize("dtype", ["float64", "int32"])
@pytest.mark.parametrize("task", [accumulate, keep_the_larger])
def test_so_is_one_that_accumulates_into_a_new_array(program, task, dtype):
    program.add_input("x", x := np.ones(4, dtype))
    program.add_array("total", (4,), program._backend.as_array(x).dtype, output=True)
    program.add_task("step", task, reads=["x"], writes=["total"])
    with pytest.raises(InputError, match=r"'step' needs the earlier value of 'total'.*Make it an input"):
        program.plan()


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_the_check_changes_no_result_of_a_sound_program(program, dtype):
    def count_and_fill_half(x, calls, y):
        calls += 1
        y[:2] = x[:2]

    def fill_the_rest(x, y):
        y[2:] = x[2:]

    program.add_input("x", x := np.array([1, 0, np.nan if dtype == "float32" else 7, 4], dtype))
    program.add_input("calls", np.zeros((), dtype), output=True)
    program.add_array("y", (4,), program._backend.as_array(x).dtype, output=True)
    program.add_task("first", count_and_fill_half, reads=["x", "calls"], writes=["calls", "y"])
    program.add_task("second", fill_the_rest, reads=["x", "y"], writes=["y"])
    outputs = program.run().outputs
    np.testing.assert_array_equal(outputs["y"], x)
    assert outputs["calls"] == 1


def test_a_device_that_is_examined_only_in_a_profile_is_checked_without_one(monkeypatch):
    program = TaskProgram("numpy")
    monkeypatch.setattr(program._backend, "is_host", False)
    for name in ("x", "total"):
        program.add_input(name, np.ones(4), output=True)
    program.add_task("step", accumulate, reads=["x"], writes=["total"])
    with pytest.raises(InputError, match="needs the earlier value of 'total'"):
        program.run()


def test_a_task_that_draws_a_random_bit_is_not_blamed():
    chance = np.random.default_rng(0)
    for _ in range(50):
        program = TaskProgram("numpy")
        program.add_input("bit", np.full(1, 5), output=True)
        program.add_task("draw", lambda bit: bit.fill(chance.integers(2)), writes=["bit"])
        assert program.run().outputs["bit"][0] in (0, 1)
