import random
from collections import deque
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.linalg import lapack

from memorywall import InputError, Link, TaskGraph, TaskProgram, make_plan
from memorywall.plan import search
from memorywall.plan.replay import validate
from memorywall.runtime.execute import task_program
from memorywall.runtime.execute.backend import Backend
from memorywall.runtime.execute.executor import LANES
from memorywall.workloads import tiled

from ...plan.cases import PCIE, TILE, random_graph


class RacingBackend(Backend):
    """Lanes run late, and one far ahead of the others: in any order that their waits allow."""

    def __init__(self, seed, waits=True):
        self.pick, self.lanes, self.waits = random.Random(seed), [deque() for _ in LANES], waits

    def on_host(self, shape, dtype):
        return np.full(shape, 255, dtype)

    def issue(self, lane, work, *arguments):
        self.lanes[lane].append((None, partial(work, *arguments)))

    def mark(self, lane, timed=False):
        reached = []
        self.issue(lane, reached.append, True)
        return reached

    def wait(self, lane, mark):
        if self.waits:
            self.lanes[lane].append((mark, lambda: None))

    def session(self, planned_bytes):
        self.pick.shuffle(priority := list(self.lanes))
        self.priority = priority
        return super().session(planned_bytes)

    def finish(self):
        while any(self.lanes):
            next(lane for lane in self.priority if lane and lane[0][0] != []).popleft()[1]()

    def seconds(self, start, end):
        self.finish()
        return 1.0


@pytest.fixture(autouse=True)
def short_search(monkeypatch):
    monkeypatch.setattr(search, "_TRIALS", 30)


def mix(task, *arrays):
    """Every value written depends on the task and on every value read."""
    total = sum(int(array.sum()) * (n + 3) for n, array in enumerate(arrays[: len(task.reads)]))
    for name, array in zip(task.arrays, arrays, strict=True):
        if name in task.writes:
            array[...] = (total + int(task.name[1:]) + np.arange(len(array))) % 1009


def program_of(graph):
    """The graph on small arrays, and its outputs by a plain loop."""
    program, values = TaskProgram("numpy"), {}
    for number, array in enumerate(graph.arrays.values()):
        values[array.name] = np.arange(array.bytes // TILE * 64) + number
        if array.input:
            program.add_input(array.name, values[array.name].copy(), output=array.output)
        else:
            program.add_array(array.name, values[array.name].shape, np.int64, output=array.output)
    for task in graph.tasks.values():
        program.add_task(task.name, partial(mix, task), reads=task.reads, writes=task.writes)
        mix(task, *(values[name] for name in task.arrays))
    return program, {name: values[name].tolist() for name, array in graph.arrays.items() if array.output}


def racing_results(monkeypatch, seed, waits=True):
    monkeypatch.setattr(task_program, "backend_of", lambda _: RacingBackend(seed, waits))
    graph = random_graph(seed, 30, 9, extremes=seed % 3 == 0)
    program, expected = program_of(graph)
    plan = make_plan(graph, PCIE, max_overhead=(0.3, 10)[seed % 2], method="scalable").plan
    runs = [program.run(plan) for _ in range(6)] + [program.run()]
    return [{name: value.tolist() for name, value in run.outputs.items()} == expected for run in runs]


@pytest.mark.parametrize("seed", range(12))
def test_results_do_not_depend_on_which_lane_is_ahead(monkeypatch, seed):
    assert all(racing_results(monkeypatch, seed))


def test_without_the_waits_they_would(monkeypatch):
    assert not all(racing_results(monkeypatch, 1, waits=False))


def test_a_plan_of_frugals_with_its_needless_copies_runs_too():
    graph = random_graph(3, 8, 6)
    program, expected = program_of(graph)
    run = program.run(make_plan(graph, PCIE, max_overhead=1, method="frugal").plan)
    assert {name: value.tolist() for name, value in run.outputs.items()} == expected


def tiled_product(a, b, c, tiles):
    program, side = TaskProgram("numpy"), len(a) // tiles
    for name, matrix in zip("ABC", (a, b, c), strict=True):
        for i, j in np.ndindex(tiles, tiles):
            tile = matrix[i * side : (i + 1) * side, j * side : (j + 1) * side]
            program.add_input(f"{name}[{i},{j}]", tile, output=name == "C")
    for task in tiled.matrix_product(tiles, 0, gemm=0).tasks.values():
        program.add_task(
            task.name, lambda a, b, c: np.add(c, a @ b, out=c), reads=task.reads, writes=task.writes
        )
    return program


@pytest.mark.parametrize("free", [np.inf, 30 * 512], ids=["fits", "profiled while migrating"])
def test_profile_plan_and_run(monkeypatch, free):
    a, b, c = np.random.default_rng(0).normal(size=(3, 32, 32))
    expected, program = c + a @ b, tiled_product(a, b, c, 4)
    graph, link = program.profile()
    resident = program.run()
    monkeypatch.setattr(Backend, "free_bytes", lambda self: free)
    graph, link = program.profile()
    run = program.run(make_plan(graph, link, max_memory=6 * 512).plan)
    product = np.block([[run.outputs[f"C[{i},{j}]"] for j in range(4)] for i in range(4)])
    np.testing.assert_allclose(product, expected, atol=1e-12)
    assert all(np.array_equal(run.outputs[name], value) for name, value in resident.outputs.items())
    assert run.peak_bytes <= 6 * 512 and resident.peak_bytes == 48 * 512
    assert 0 < run.seconds <= run.seconds_with_transfers
    assert run.predicted_seconds >= sum(task.seconds for task in graph.tasks.values()) * (1 - 1e-9) > 0


def test_plan_profiles_once_and_its_plan_runs():
    calls, program = [], TaskProgram("numpy")
    program.add_input("total", np.zeros(64), output=True)
    for i in range(4):
        program.add_task(
            f"add {i}",
            lambda part, total: calls.append(np.add(part, total, out=total)),
            reads=[program.add_input(f"part {i}", np.full(64, 10.0**i)), "total"],
            writes=["total"],
        )
    plans = [program.plan(max_memory=1024), program.plan(max_overhead=1e6)]
    assert len(calls) == 2 * 4
    for run in map(program.run, plans):
        assert run.peak_bytes == 1024 and (run.outputs["total"] == 1111).all()


def test_a_run_too_large_for_the_device_says_so(monkeypatch):
    monkeypatch.setattr(Backend, "free_bytes", lambda self: 1024)
    with pytest.raises(InputError, match=r"needs 6 KiB, and the GPU has 1 KiB free.*max_memory"):
        tiled_product(*np.ones((3, 16, 16)), 2).run()


def doubling(function):
    program = TaskProgram("numpy")
    program.add_input("x", [1.0, 2.0])
    program.add_array("y", (2,), float, output=True)
    program.add_task("double", function, reads=["x", "x"], writes=["y"])
    return program


def test_an_array_read_twice_is_passed_twice():
    assert doubling(np.add).run().outputs["y"].tolist() == [2, 4]


def test_a_result_that_is_returned_and_not_written_is_refused():
    with pytest.raises(InputError, match="task 'double' returns a new array"):
        doubling(lambda a, b, y: a + b).run()


def test_an_undeclared_write_is_refused_also_in_a_task_added_after_a_run():
    program = doubling(np.add)
    program.run()
    program.add_task("negate", lambda y: np.negative(y, out=y), reads=["y"])
    with pytest.raises(InputError, match="task 'negate' changes 'y', which is only in its `reads`"):
        program.run()


def updating(function, value):
    program = TaskProgram("numpy")
    program.add_task("update", function, reads=[program.add_input("a", value, output=True)], writes=["a"])
    return program


def test_a_write_to_the_users_own_array_is_refused():
    value = np.ones(3)
    with pytest.raises(InputError, match="changes the value given for 'a'"):
        updating(lambda a: value.fill(2), value).run()


def factor(a):
    lapack.dpotrf(a, lower=True, overwrite_a=True)


@pytest.mark.parametrize("call", [TaskProgram.run, TaskProgram.plan])
def test_lapack_overwriting_a_fortran_input_is_refused_and_the_mend_works(call):
    value = np.array([[4.0, 2.0], [2.0, 10.0]], order="F")
    with pytest.raises(InputError, match=r"task 'update' gets 'a' in C order.*Give its transpose"):
        call(updating(factor, value))
    assert updating(lambda a: factor(a.T), value.T).run().outputs["a"].T.tolist() == [[2, 0], [1, 3]]


def test_a_lost_update_is_refused_however_small():
    def nudge(a):
        np.asfortranarray(a)[0, 1] += 1e-3

    with pytest.raises(InputError, match="overwrites only a copy"):
        updating(nudge, 1000 * np.eye(2, order="F")).run()


def test_a_task_that_loses_only_part_of_its_work_to_the_order_gets_a_warning():
    program = updating(lambda a: factor(np.multiply(a, 4, out=a)), np.eye(2, order="F"))
    with pytest.warns(UserWarning, match="its result differs between the two"):
        program.run()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("floor", "expected"), [(0, [[1, 2], [3, 4]]), (3, [[3, 3], [3, 4]])])
def test_a_task_that_takes_any_order_may_change_a_fortran_input_or_leave_it(floor, expected):
    program = updating(lambda a: np.maximum(a, floor, out=a), np.array([[1, 2], [3, 4]], order="F"))
    assert program.run().outputs["a"].tolist() == expected


@pytest.mark.parametrize(("fetch_seconds", "held"), [(0.5, 2), (500, 10)])
def test_a_plan_for_a_given_link_and_times_runs_and_measures_nothing(monkeypatch, fetch_seconds, held):
    monkeypatch.setattr(Backend, "session", None)
    program = TaskProgram("numpy")
    for i in range(10):
        program.add_task(f"t{i}", print, reads=[program.add_input(f"a{i}", np.zeros(64))])
    link = Link(512 / fetch_seconds, 1)
    plan = program.plan(link=link, seconds={f"t{i}": 1 for i in range(10)})
    assert (plan.peak_bytes, plan.seconds) == (held * 512, 10)


def test_a_given_link_is_not_measured_and_the_tasks_are(monkeypatch):
    monkeypatch.setattr(task_program, "link_for", None)
    program = tiled_product(*np.ones((3, 16, 16)), 2)
    assert program.plan(link=Link(1, 1), max_memory=3 * 512).seconds > 8 * 512


@pytest.mark.parametrize("seed", range(6))
def test_a_plans_times_are_those_of_the_given_link(seed):
    graph, link = random_graph(seed, 20, 8), Link(1e6, 5e5, 1e-5)
    program, expected = program_of(graph)
    seconds = {name: task.seconds for name, task in graph.tasks.items()}
    plan, small = program.plan(max_overhead=0.1, link=link, seconds=seconds), program.profile()[0]
    validate(small.with_seconds(seconds), link, plan)
    for kind, name, start, end in plan.events:
        if kind in ("fetch", "store"):
            rate = 1e6 if kind == "fetch" else 5e5
            assert end - start == pytest.approx(1e-5 + small.arrays[name].bytes / rate)
    assert plan.seconds <= 1.1 * sum(seconds.values())
    assert {name: value.tolist() for name, value in program.run(plan).outputs.items()} == expected


def test_a_tasks_own_error_names_the_task():
    with pytest.raises(TypeError) as caught:
        doubling(lambda a: None).run()
    assert "in task 'double'" in caught.value.__notes__[0]


def test_another_programs_plan_is_refused():
    graph = TaskGraph()
    graph.add_task("other", 1.0, writes=[graph.add_array("y", 16)])
    outcome = make_plan(graph, Link(1, 1), method="scalable")
    with pytest.raises(InputError, match=r"not one for this program.*'other'"):
        doubling(np.add).run(outcome.plan)
    with pytest.raises(InputError, match="'double' never runs"):
        doubling(np.add).run(replace(outcome.plan, events=()))
    with pytest.raises(InputError, match=r"make_plan\(...\).plan"):
        doubling(np.add).run(outcome)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda it: TaskProgram("gpu"), "unknown device 'gpu'"),
        (lambda it: it.add_input("x", [1]), "two arrays are named 'x'"),
        (lambda it: it.add_input("z", [[1], [1, 2]]), "array 'z'.*not an array of numbers"),
        (lambda it: it.add_input("z", None), "array 'z'.*not a type of number"),
        (lambda it: it.add_array("z", (-1, -1), float), "array 'z': its shape"),
        (lambda it: it.add_array("z", (1,), "flaot"), "array 'z': 'flaot' is not a type of number"),
        (lambda it: it.plan(link=48e9), r"link is 48000000000.0. Give a `memorywall.Link`"),
        (lambda it: it.plan(link=PCIE, seconds={"dubble": 1}), "seconds lacks the task 'double'"),
        (lambda it: it.plan(link=PCIE, seconds=[1]), "Give a dictionary"),
        (lambda it: it.add_task("t", None), "task 't': None is not a function"),
        (lambda it: it.add_task("t", print, reads={"x", "y"}), "task 't': give reads and writes as lists"),
        (lambda it: it.add_task("t", print, reads=["X"]), "task 't' reads the unknown array 'X'"),
    ],
)
def test_a_bad_declaration_is_refused_by_name(declare, message):
    with pytest.raises(InputError, match=message):
        declare(doubling(np.add))


def adopting(arrays):
    program = TaskProgram("numpy")
    for n, array in enumerate(arrays):
        name = program.add_input(f"a{n}", array, output=True, adopt=True)
        program.add_task(f"double {n}", lambda a: np.multiply(a, 2, out=a), reads=[name], writes=[name])
    return program


def test_an_adopted_input_is_the_hosts_only_copy():
    arrays = [np.full(1024, float(n)) for n in range(4)]
    program = adopting(arrays)
    plan = program.plan(max_memory=2 * arrays[0].nbytes)
    assert [it[0] for it in arrays] == [0, 1, 2, 3]  # profiling has changed none
    outputs = program.run(plan).outputs
    assert all(outputs[f"a{n}"] is it and (it == 2 * n).all() for n, it in enumerate(arrays))


def test_profiling_never_overwrites_an_adopted_input(monkeypatch):
    arrays = [np.ones(1024) for _ in range(4)]
    monkeypatch.setattr(
        "memorywall.runtime.execute.backend.Backend.free_bytes", lambda _: 3 * arrays[0].nbytes
    )
    with pytest.raises(InputError, match="give their times"):
        adopting(arrays).profile()
    assert all((it == 1).all() for it in arrays)


@pytest.mark.parametrize("value", [[1.0, 2.0], np.ones((4, 4))[:, ::2]])
def test_what_would_have_to_be_copied_cannot_be_adopted(value):
    with pytest.raises(InputError, match="cannot be adopted"):
        adopting([value])
