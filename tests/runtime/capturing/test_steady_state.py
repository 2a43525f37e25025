import itertools
import os
import tempfile
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from memorywall import InputError, capture, load_program, plan_program, predict  # noqa: E402
from memorywall._base.errors import InputNote  # noqa: E402

MIB = 2**20
WEIGHTS = 2 * 2048 * 2048 * 4
X = torch.empty(8, 2048, device="meta")


def trainer():
    """Functions for the forward and backward passes, and for the update."""
    model = nn.Sequential(*(nn.Linear(2048, 2048, bias=False, device="meta") for _ in range(2)))
    optimiser = torch.optim.AdamW(model.parameters())

    def update():
        optimiser.step()
        optimiser.zero_grad()

    return lambda x: model(x).sum().backward(), update


def accumulating(is_due):
    backward, update = trainer()

    def step(x):
        backward(x)
        if is_due():
            update()

    return step


def written_out(every):
    """The same period as one function, which needs no search."""
    backward, update = trainer()
    return capture(lambda x: ([backward(x) for _ in range(every)], update()), X)


def assert_same_per_call(program, whole, calls):
    found, expected = predict(program, "h100-sxm"), predict(whole, "h100-sxm")
    assert program.recording.calls == calls
    assert found.footprint_bytes == pytest.approx(expected.footprint_bytes, abs=4096)
    assert found.seconds == pytest.approx(expected.seconds / calls, rel=0.03)


def in_a_closure(every, start=0):
    count = start

    def is_due():
        nonlocal count
        count += 1
        return count % every == 0

    return is_due


def with_a_reset(every):
    state = SimpleNamespace(count=every - 1)

    def is_due():
        state.count += 1
        if state.count >= every:
            state.count = 0
        return not state.count

    return is_due


def with_a_deadline(every):
    state = {"nested": {"step": 7, "next": 9}}

    def is_due():
        own = state["nested"]
        own["step"] += 1
        own["due"] = own["step"] == own["next"]
        if own["due"]:
            own["next"] = own["step"] + every
        return own["due"]

    return is_due


def on_the_function(every):
    def is_due():
        is_due.count = getattr(is_due, "count", 0) + 1
        return is_due.count % every == 0

    return is_due


STEP = 0


def in_a_global(every):
    def is_due():
        global STEP
        STEP += 1
        return not STEP % every

    return is_due


def in_a_list_length(every):
    seen = []
    return lambda: seen.append(None) or len(seen) % every == 0


def in_an_iterator(every):
    counts = itertools.count(1)
    return lambda: next(counts) % every == 0


def in_a_cycle(every):
    flags = itertools.cycle([False] * (every - 1) + [True])
    return lambda: next(flags)


def in_a_number(make, step=1):
    def counter(every):
        count = [make()]

        def is_due():
            count[0] += step
            return bool(count[0] % (step * every) == 0)

        return is_due

    return counter


COUNTERS = {
    "closure": in_a_closure,
    "reset": with_a_reset,
    "deadline": with_a_deadline,
    "function": on_the_function,
    "global": in_a_global,
    "length": in_a_list_length,
    "iterator": in_an_iterator,
    "cycle": in_a_cycle,
    "float": in_a_number(float),
    "fraction, just before an update": in_a_number(lambda: 1.25, 0.25),
    "fraction, two calls before an update": in_a_number(lambda: 1.0, 0.25),
    "numpy": in_a_number(lambda: np.int64(0)),
    "host tensor": in_a_number(lambda: torch.zeros((), dtype=torch.int64)),
    "device tensor": in_a_number(lambda: torch.zeros(1, dtype=torch.int64)),
}


@pytest.fixture(autouse=True)
def no_notes():
    with warnings.catch_warnings():
        warnings.simplefilter("error", InputNote)
        yield


@pytest.mark.parametrize("counter", COUNTERS.values(), ids=COUNTERS)
def test_accumulation_is_found_wherever_the_counter_is_kept(counter):
    assert_same_per_call(capture(accumulating(counter(6)), X), written_out(6), 6)


@pytest.mark.parametrize(
    ("every", "start"), [(2, 0), (2, 1), (3, 1), (4, 0), (4, 1), (4, 2), (4, 3), (64, 17)]
)
def test_the_period_does_not_depend_on_where_the_counter_starts(every, start):
    assert_same_per_call(capture(accumulating(in_a_closure(every, start)), X), written_out(every), every)


def test_a_long_period_has_the_peak_of_a_hand_calculation_and_few_operators():
    program = capture(accumulating(in_a_closure(256)), X)
    # Weights, gradients, Adam's two moments and its temporary, with cuBLAS's workspaces.
    assert program.footprint.total == pytest.approx(5 * WEIGHTS + 65 * MIB, abs=MIB)
    assert program.recording.calls == 256 and len(program.recording.operators) < 50


def test_the_rarer_of_two_optimisers_sets_the_period():
    (critic, update_critic), (generator, update_generator), is_due = trainer(), trainer(), in_a_closure(5)

    def step(x, always=False):
        critic(x), update_critic()
        if always or is_due():
            generator(x), update_generator()

    whole = capture(lambda x: ([(critic(x), update_critic()) for _ in range(4)], step(x, always=True)), X)
    assert_same_per_call(capture(step, X), whole, 5)


def test_gradients_that_the_user_adds_up_wait_for_their_update():
    weight, is_due = torch.empty(2048, 2048, device="meta", requires_grad=True), in_a_closure(4)
    optimiser = torch.optim.AdamW([weight])

    def step(x):
        gradient = torch.autograd.grad((x @ weight).sum(), weight)[0] / 4
        weight.grad = gradient if weight.grad is None else weight.grad + gradient
        if is_due():
            optimiser.step(), optimiser.zero_grad()

    assert capture(step, X).recording.calls == 4


def test_a_second_optimiser_that_is_never_reached_gets_a_note():
    (first, update_first), (_, update_second), batches = trainer(), trainer(), iter([X] * 3)
    is_due = in_a_closure(5)
    with pytest.warns(InputNote, match="3 calls .* no step of one optimiser"):
        capture(lambda: (first(next(batches)), update_first(), is_due() and update_second()))


def test_an_update_by_hand_sets_the_period():
    weight, is_due = torch.empty(2048, 2048, device="meta", requires_grad=True), in_a_closure(4)

    average = weight.detach().clone()

    def step(x):
        (x @ weight).sum().backward()
        average.lerp_(weight.detach(), 0.1)
        if is_due():
            weight.data.sub_(0.1 * weight.grad)
            weight.grad.zero_()

    assert capture(step, X).recording.calls == 4


def test_an_ordinary_step_is_called_twice(capsys):
    model, state = nn.Linear(2048, 8, device="meta"), SimpleNamespace(step=0, losses=[])
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: step / 50 if step < 50 else 1.0)

    def step(x):
        print("called")
        loss = model(x).sum()
        loss.backward(), optimiser.step(), optimiser.zero_grad(), schedule.step()
        state.losses.append(loss.detach())
        state.step += 1
        if state.step % 100 == 0:
            print(f"step {state.step}, with {len(state.losses)} losses")

    assert capture(step, X).recording.calls == 1
    assert capsys.readouterr().out.count("called") == 2


def test_a_step_that_never_updates_ends_at_once(capsys):
    backward, _ = trainer()

    def step(x):
        print("called")
        backward(x)

    # Weights and gradients, and one layer's new gradient before it is added.
    assert capture(step, X).footprint.total == pytest.approx(2.5 * WEIGHTS + 65 * MIB, abs=MIB)
    assert capsys.readouterr().out.count("called") == 2


def test_a_step_that_drops_its_gradients_awaits_no_update(capsys):
    model, losses = nn.Linear(2048, 8, device="meta"), []
    optimiser = torch.optim.AdamW(model.parameters())
    capture(lambda: (print("called"), optimiser.zero_grad(), losses.append(model(X).sum().backward())))
    assert capsys.readouterr().out.count("called") == 2


def test_an_update_that_is_never_reached_gets_a_note():
    with pytest.warns(InputNote, match="no update of the weights"):
        capture(accumulating(in_a_closure(10**9)), X)


def test_training_goes_on_as_if_nothing_had_been_captured():
    def trained(captures):
        torch.manual_seed(0)
        model, x, is_due = nn.Linear(8, 8), torch.randn(4, 8), in_a_closure(4)
        optimiser = torch.optim.AdamW(model.parameters())

        def step(x):
            model(x).square().sum().backward()
            if is_due():
                optimiser.step(), optimiser.zero_grad()

        for call in range(9):
            if captures and call in (0, 2, 5):
                assert capture(step, x).recording.calls == 4
            step(x)
        return model.state_dict(), optimiser.state_dict()["state"], model.weight.grad

    torch.testing.assert_close(trained(True), trained(False), rtol=0, atol=0)


@pytest.mark.parametrize(
    "change", [lambda path: torch.save(X, path), lambda path: path.write_text("new"), os.remove]
)
def test_a_periodic_checkpoint_is_not_overwritten(tmp_path, change):
    (path := tmp_path / "checkpoint.pt").write_text("trained for a week")
    step, is_due = accumulating(in_a_closure(4)), in_a_closure(6)
    with pytest.raises(InputError, match=r"call 6 .*checkpoint.pt"):
        capture(lambda x: (step(x), is_due() and change(path)), X)
    assert path.read_text() == "trained for a week"


def test_a_step_may_use_temporary_files():
    step = accumulating(in_a_closure(4))
    assert capture(lambda x: (tempfile.NamedTemporaryFile().close(), step(x)), X).recording.calls == 4


def test_a_failure_before_the_first_update_is_an_error():
    step, batches = accumulating(in_a_closure(8)), iter([X] * 3)
    with pytest.raises(InputError, match=r"StopIteration.*enough batches"):
        capture(lambda: step(next(batches)))


def test_batches_of_varying_length_still_reach_the_update():
    step, batches = accumulating(in_a_closure(4)), (X[: 1 + it % 7] for it in itertools.count())
    assert capture(lambda: step(next(batches))).footprint.total > 5 * WEIGHTS


def test_a_period_is_saved_and_planned_per_call(tmp_path):
    capture(accumulating(in_a_closure(8)), X).save(tmp_path / "step.json")
    program, whole = load_program(tmp_path / "step.json"), written_out(8)
    assert_same_per_call(program, whole, 8)
    found, expected = (plan_program(it, "h100-sxm", max_overhead=0.1) for it in (program, whole))
    for name, calls in {"saving": 1, "peak_bytes": 1, "seconds": 8}.items():
        assert float(found[name]) == pytest.approx(float(expected[name]) / calls, rel=0.03)
