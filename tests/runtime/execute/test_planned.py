"""The plain function is the independent answer: a planned one must leave the same bits everywhere."""

import argparse
import copy
import dataclasses
import functools
import gc
import io
import itertools
import random
import re
import time
import types
import warnings
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from memorywall import InputError, planned  # noqa: E402
from memorywall._base.errors import InputNote  # noqa: E402
from memorywall.plan.steady.planner import UnreachableError  # noqa: E402
from memorywall.runtime.stepping.gaps import nodes_in  # noqa: E402

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CALLS = 5
LARGER = 24 if DEVICE == "cuda" else 1  # there, values past 1 MiB are placed in another way than small ones
pytestmark = pytest.mark.filterwarnings(
    "ignore::memorywall._base.errors.InputNote", "error:.*without CUDA graphs"
)


@pytest.fixture(autouse=True)
def deterministic(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    # On a GPU, cuBLAS's workspace would dwarf these models, and leave a cap on memory nothing to decide.
    monkeypatch.setattr("memorywall.runtime.stepping.scheduling.BLAS_WORKSPACE_BYTES", {})
    monkeypatch.setattr("memorywall.runtime.stepping.scheduling.GRAPH_BYTES", 0)


class Block(nn.Module):
    def __init__(self, width=32):
        super().__init__()
        self.norm, self.qkv = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.mlp = nn.Sequential(nn.Linear(width, 128), nn.GELU(), nn.Dropout(0.2), nn.Linear(128, width))

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        x = x + functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        return x + self.mlp(x)


def transformer():
    return nn.Sequential(*(Block() for _ in range(3))), (16, 24, 32)


def convolutions():
    layers = [(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True)) for _ in range(4)]
    return nn.Sequential(*itertools.chain(*layers), nn.MaxPool2d(2)), (8, 8, 16, 16)


def mlp():
    return nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Dropout(0.1), nn.Linear(64, 16)), (256, 16)


def usual(world):
    def step(x):
        loss = world.model(x).square().mean()
        loss.backward()
        world.optimiser.step()
        world.optimiser.zero_grad()
        return loss

    return step


def made(network=mlp, optimiser=torch.optim.AdamW, **options):
    torch.manual_seed(0)
    random.seed(0)
    model, shape = network()
    model.to(DEVICE)
    shape = (shape[0] * LARGER, *shape[1:])
    generator = torch.Generator().manual_seed(1)
    batches = torch.randn(CALLS + 4, *shape, generator=generator).to(DEVICE)
    return types.SimpleNamespace(model=model, optimiser=optimiser(model.parameters(), **options)), batches


def everything(world):
    states = [torch.get_rng_state(), *(torch.cuda.get_rng_state_all() if DEVICE == "cuda" else ())]
    gradients = [it.grad for it in world.model.parameters()]
    rest = {key: it for key, it in vars(world).items() if isinstance(it, list | int | float | torch.Tensor)}
    state = world.optimiser.state_dict()
    rates = [it["lr"] for it in state["param_groups"]]
    return copy.deepcopy([world.model.state_dict(), state["state"], rates, gradients, states, rest])


def assert_same(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def smallest(function, *arguments):
    """Under nearly the tightest cap, a plan uses every means."""
    if DEVICE == "cuda":  # where the tightest leaves no room for the graphs
        return planned(function, *arguments, max_overhead=30)
    least = 0
    for _ in range(2):  # a first call, which makes the optimiser's state, may need more than the others
        try:
            return planned(function, *arguments, max_memory=1.3 * least)
        except UnreachableError as error:
            least = error.least_bytes
    return planned(function, *arguments, max_memory=1.3 * least)


def compared(make_step=usual, between=None, plan=smallest, calls=CALLS, **options):
    """Trains plainly and under a plan. Returns the planned step, and how often its function's Python ran."""
    ends, ran = [], []
    for is_planned in (False, True):
        world, batches = made(**options)
        step = make_step(world)
        if is_planned:
            before = everything(world)
            step = plan(step, batches[-1])
            assert_same(everything(world), before)
        results = []
        for number in range(calls):
            with counting_modules(ran if is_planned else []):
                results.append(step(batches[number]))
            if between:
                between(world, number)
        ends.append((results, everything(world)))
    assert_same(*ends)
    return step, ran.count(type(world.model)) // max(
        sum(type(it) is type(world.model) for it in world.model.modules()), 1
    )


def counting_modules(ran):
    return nn.modules.module.register_module_forward_pre_hook(lambda module, _: ran.append(type(module)))


def kinds(step):
    return {it.kind for it in step.plan.issued}


OPTIMISERS = {
    "sgd": (torch.optim.SGD, {"lr": 0.1}),
    "momentum": (torch.optim.SGD, {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1, "foreach": True}),
    "adamw": (torch.optim.AdamW, {"foreach": False}),
    "lists": (torch.optim.AdamW, {"foreach": True, "amsgrad": True}),
    "fused": (torch.optim.AdamW, {"fused": True}),
    "nadam": (torch.optim.NAdam, {}),
    "rmsprop": (torch.optim.RMSprop, {"foreach": True}),
}


@pytest.mark.parametrize("name", OPTIMISERS)
def test_stock_optimisers_train_to_the_same_bits_without_being_traced_again(name):
    optimiser, options = OPTIMISERS[name]
    step, traces = compared(network=transformer, optimiser=optimiser, **options)
    assert kinds(step) >= {"fetch", "store"}
    assert traces <= 2


@pytest.mark.parametrize("network", [transformer, convolutions])
def test_recomputing_repeats_dropout_and_counts_a_batch_once(network):
    step, traces = compared(network=network, plan=functools.partial(planned, max_overhead=3), foreach=True)
    assert "recompute" in kinds(step)
    assert step.saving > 0 and traces == 2


def test_autocast_and_clipping():
    def make(world):
        def step(x):
            world.optimiser.zero_grad()
            with torch.autocast(DEVICE, torch.bfloat16):
                output = world.model(x)
            (loss := output.float().square().mean()).backward()
            norm = nn.utils.clip_grad_norm_(world.model.parameters(), 0.1, foreach=True)
            world.optimiser.step()
            return {"loss": loss.item(), "norm": norm, "first": output[0].detach()}

        return step

    assert compared(make, network=transformer, foreach=True)[1] == 2


@pytest.mark.parametrize("is_inside", [False, True])
def test_a_scheduled_rate_is_followed(is_inside):
    def make(world):
        world.scheduler = torch.optim.lr_scheduler.OneCycleLR(world.optimiser, 0.1, total_steps=20)
        plain = usual(world)
        return (lambda x: (plain(x), world.scheduler.step())[0]) if is_inside else plain

    assert compared(make, None if is_inside else lambda world, _: world.scheduler.step())[1] == 2


def test_a_scheduler_that_is_called_out_of_sight_is_followed():
    def make(world):
        callback, plain = torch.optim.lr_scheduler.StepLR(world.optimiser, 3).step, usual(world)
        return lambda x: (plain(x), callback())[0]

    compared(make, calls=8)


@dataclasses.dataclass
class Batch:
    x: object
    scale: float = 2.0


def test_a_trainer_with_dataclasses_is_not_traced_again_for_what_its_step_never_reads():
    class Trainer:
        def __init__(self, world):
            self.plain, self.steps_done, self.data_set = usual(world), 0, np.zeros(2**20)
            world.trainer = self

        def train(self, batch):
            return Batch(self.plain(batch.x * batch.scale))

    def plan(function, x):
        step = planned(function.train, Batch(x))
        return lambda x: step(Batch(x)).x

    def make(world):
        trainer = Trainer(world)
        wrapped = functools.partial(lambda x: trainer.train(Batch(x)).x)
        wrapped.train = trainer.train
        return wrapped

    def between(world, number):
        world.trainer.steps_done += 1
        world.optimiser.param_groups[0]["lr"] = np.cos(number) ** 2

    assert compared(make, between, plan=plan)[1] == 2


def test_making_a_step_leaves_hooks_and_frozen_weights_as_they_were():
    world, batches = made()
    plain, weight = usual(world), world.model[0].weight

    def step(x):
        if weight.requires_grad:
            weight.register_hook(lambda gradient: 2 * gradient)
        plain(x)
        weight.requires_grad_(False)

    planned(step, batches[0])
    assert weight.requires_grad and not weight._backward_hooks


def test_a_larger_table_is_seen_before_any_operator_runs():
    model = nn.Sequential(nn.Embedding(4, 8)).to(DEVICE)
    step = planned(torch.no_grad()(model), torch.tensor([3], device=DEVICE))
    step(torch.tensor([3], device=DEVICE))
    model[0] = nn.Embedding(9, 8).to(DEVICE)
    assert step(torch.tensor([8], device=DEVICE)).equal(model[0].weight[8:])


def test_a_list_that_is_given_is_written_to_or_else_refused():
    world, batches = made()
    plain, log = usual(world), []
    step = planned(lambda x, log: log.append(len(log)) or plain(x), batches[0], log)
    step(batches[0], log), step(batches[1], log)
    assert log == [0, 1]
    with pytest.raises(InputError, match="gives it a copy"):
        planned(lambda batch: plain(batch.pop("x")), {"x": batches[0]})


def test_a_rate_that_the_function_reads_is_followed():
    def make(world):
        plain = usual(world)
        return lambda x: (plain(x), world.optimiser.param_groups[0]["lr"])

    compared(make, lambda world, number: world.optimiser.param_groups[0].update(lr=0.1 ** (number // 3)))


def test_an_optimiser_that_changes_its_operators_is_followed():
    assert compared(optimiser=torch.optim.RAdam, foreach=False, calls=9)[1] == 3


SCALE = 1.0


class Settings:
    scale = 1.0


@pytest.mark.parametrize(
    "where",
    ["attribute", "global", "class", "module", "array", "list", "mode", "namespace", "hook", "on a weight"],
)
def test_a_number_that_changes_late_is_followed(where, monkeypatch):
    def make(world):
        globals()["SCALE"] = Settings.scale = world.scale = 1.0
        world.array, world.scales, config = np.ones(2), [1.0], types.ModuleType("config")
        world.config, config.scale = config, 1.0
        world.options, world.factor, weight = argparse.Namespace(scale=1.0), [1.0], world.model[0].weight
        factor, weight.scale = world.factor, 1.0
        weight.register_hook(lambda gradient: gradient * factor[0])
        plain = usual(world)
        return lambda x: plain(
            x
            * (
                world.scale
                * SCALE
                * Settings.scale
                * config.scale
                * world.options.scale
                * weight.scale
                * float(world.array[1])
                * world.scales[0]
            )
        )

    def between(world, number):
        changes = {
            "attribute": lambda: setattr(world, "scale", 2.0),
            "global": lambda: globals().update(SCALE=2.0),
            "class": lambda: setattr(Settings, "scale", 2.0),
            "module": lambda: setattr(world.config, "scale", 2.0),
            "array": lambda: world.array.fill(2),
            "list": lambda: world.scales.insert(0, 2.0),
            "namespace": lambda: setattr(world.options, "scale", 2.0),
            "hook": lambda: world.factor.insert(0, 2.0),
            "on a weight": lambda: setattr(world.model[0].weight, "scale", 2.0),
            "mode": world.model.eval,
        }
        if number == 2:
            changes[where]()

    assert compared(make, between, network=convolutions, plan=planned)[1] == 3


def test_a_function_with_python_effects_has_them_in_every_call_and_is_told_the_cost():
    def make(world):
        world.calls, world.losses = 0, []

        def step(x):
            world.calls += 1
            loss = world.model(x * random.random()).square().mean()
            loss.backward()
            world.losses.append(loss.detach())
            if world.calls % 2 == 0:
                world.optimiser.step()
                world.optimiser.zero_grad()

        return step

    with pytest.warns(InputNote, match="traced afresh"):
        compared(make, plan=planned)


def test_gradients_accumulate_for_an_optimiser_outside():
    def between(world, number):
        if number > 2 and number % 2:
            world.optimiser.step()
            world.optimiser.zero_grad()

    _, traces = compared(lambda world: lambda x: world.model(x).square().mean().backward(), between, calls=8)
    assert traces == 4  # with gradients and without, before the optimiser had its state and after


def test_a_gradient_that_is_kept_is_not_overwritten():
    kept = {}

    def make(world):
        def step(x):
            world.optimiser.zero_grad()
            world.model(x).square().mean().backward()
            world.optimiser.step()

        return step

    def between(world, _):
        kept.setdefault(id(world), [world]).append(world.model[0].weight.grad)

    compared(make, between, plan=planned, calls=7)
    assert_same(*(it[1:] for it in kept.values()))


def test_an_update_by_hand_and_gradients_that_are_zeroed():
    def make(world):
        def step(x):
            world.model.zero_grad(set_to_none=False)
            for half in x.chunk(2):
                world.model(half).square().mean().backward()
            with torch.no_grad():
                for weight in world.model.parameters():
                    weight -= 0.1 * weight.grad
            for weight in world.model.parameters():
                weight.data.mul_(0.99)

        return step

    assert compared(make)[1] == 2 * 2


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoints_seeds_and_generators_draw_the_same_numbers(reentrant):
    def make(world):
        generator = torch.Generator(DEVICE).manual_seed(5)

        def step(x):
            x = x + torch.randn(x.shape, generator=generator, device=DEVICE)
            with torch.random.fork_rng():
                torch.manual_seed(3)
                x = (x + torch.rand_like(x)).requires_grad_()
            x = x * (1 + torch.initial_seed())
            if torch.rand([]) < 0.5:
                x = 2 * x
            checkpoint(world.model, x, use_reentrant=reentrant).square().mean().backward()
            world.optimiser.step()
            world.optimiser.zero_grad()

        return step

    compared(make, calls=8)


def test_a_generator_that_is_made_in_each_call_starts_afresh():
    def make(world):
        plain = usual(world)
        return lambda x: plain(
            x + torch.rand(16, device=DEVICE, generator=torch.Generator(DEVICE).manual_seed(3))
        )

    compared(make, plan=planned)


def test_views_aliases_and_changed_arguments():
    def make(world):
        world.total = torch.zeros(2, 16, device=DEVICE)
        row = world.total[1]

        def step(x):
            x[:, :4].mul_(2)
            hidden = world.model(x).clone()
            hidden.t()[::2].zero_()
            waves = torch.view_as_complex(hidden.view(-1, 8, 2))
            loss = (waves * waves.conj().roll(1)).real.sum() + hidden.new_tensor([1.0, 2.0]).sum()
            loss.backward()
            with torch.no_grad():
                row.add_(torch.sum(hidden, 0, out=torch.empty(0, device=DEVICE)))
            world.optimiser.step()
            world.optimiser.zero_grad()
            return x[3], hidden.detach().view(torch.int32)[1:], world.total.clone()

        return step

    assert compared(make)[1] == 2


def test_a_branch_on_an_argument_is_asked_again():
    def make(world):
        plain = usual(world)
        return lambda x: plain(x if x[0, 0] > 0 else x[x[:, 0] < 100] * 2)

    compared(make, calls=8, plan=planned)


def test_a_cache_that_the_function_fills_has_its_numbers():
    def make(world):
        table, plain = functools.cache(lambda: torch.arange(16, device=DEVICE).sin()), usual(world)
        return lambda x: plain(x + table())

    compared(make)


def test_other_code_can_load_and_use_the_weights_between_calls():
    def between(world, number):
        torch.save([world.model.state_dict(), world.optimiser.state_dict()], saved := io.BytesIO())
        weights, state = torch.load(io.BytesIO(saved.getvalue()))
        world.model.load_state_dict({key: 0.9 * it for key, it in weights.items()})
        if number == 2:
            world.optimiser.load_state_dict(copy.deepcopy(state))
        with torch.no_grad():
            world.seen = world.model(torch.ones(4, 16, device=DEVICE))

    step, _ = compared(between=between, calls=6)
    step.bring_back()


@pytest.mark.parametrize("name", ["BertForMaskedLM", "GPT2LMHeadModel", "LlamaForCausalLM", "OPTForCausalLM"])
def test_models_of_transformers(name, monkeypatch):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 64}

    def network():
        kind = getattr(transformers, name)
        extra = {"ffn_dim": 64} if name.startswith("OPT") else {"intermediate_size": 64}
        return kind(kind.config_class(**sizes, **extra, attn_implementation="eager")), (4, 16)

    def make(world):
        def step(x):
            tokens, mask = (x.abs() * 10).long(), torch.ones_like(x).long()
            mask[:, -1] = x[:, 0] > -1
            loss = world.model(tokens, attention_mask=mask, labels=tokens).loss
            loss.backward()
            world.optimiser.step()
            world.optimiser.zero_grad()
            return loss.detach()

        return step

    assert compared(make, network=network)[1] <= 3


def test_the_manuals_example_runs(tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[3] / "book/manual/less-memory.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], {})
    assert float(capsys.readouterr().out.split()[0]) > 0 and Path("step.json").exists()


def test_other_arguments_are_refused():
    world, batches = made()
    step = planned(usual(world), batches[0])
    with pytest.raises(InputError, match=r"an argument is .* \(7, 16\).* planned for .*\(\d+, 16\)"):
        step(batches[0][:7])
    with pytest.raises(InputError, match="float64"):
        step(batches[0].double())
    with pytest.raises(InputError, match="not arranged"):
        step(batches[0], 3)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda loss, _: loss > 1 and 0, "depend on the weights"),
        (lambda loss, _: loss.item() * 2, "depend on the weights"),
        (lambda loss, world: world.kept.append(loss.item()), "depend on the weights"),
        (lambda loss, _: print(loss), "what is printed"),
        (lambda loss, _: loss.data_ptr(), "past PyTorch's operators"),
        (lambda loss, world: loss * next(world.counter), "iterator `counter`"),
        (lambda loss, _: loss * time.time(), "changes from call to call"),
        (lambda loss, world: world.optimiser.step(lambda: loss), "closure"),
    ],
)
def test_what_cannot_be_followed_is_refused_and_loses_nothing(fault, message):
    world, batches = made()
    world.kept, world.counter, plain = [], itertools.count(), usual(world)
    plain(batches[0])
    before = everything(world)
    with pytest.raises(InputError, match=message):
        planned(lambda x: fault(plain(x), world), batches[0])
    assert_same(everything(world), before)


@pytest.mark.parametrize("cap", [{"max_overhead": -1}, {"max_overhead": "4%"}, {"max_memory": "much"}])
def test_bad_caps_are_refused(cap):
    world, batches = made()
    with pytest.raises(InputError):
        planned(usual(world), batches[0], **cap)


def test_a_call_that_fails_half_way_leaves_every_weight_whole(monkeypatch):
    world, batches = made(transformer)
    step = smallest(usual(world), batches[0])
    for batch in batches[:3]:
        step(batch)
    before = everything(world)

    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr("memorywall.runtime.stepping.watch.Watch.change", interrupt)
    with pytest.raises(KeyboardInterrupt):
        step(batches[3])
    assert_same(everything(world), before)


def peak_of(function, others):
    """By PyTorch's allocator, which knows nothing of the plan."""
    if DEVICE == "cuda":
        torch.cuda.reset_peak_memory_stats()
        function()
        return torch.cuda.max_memory_allocated() - others
    with warnings.catch_warnings(), torch.profiler.profile(profile_memory=True) as profile:
        warnings.simplefilter("ignore")
        function()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda it: it.start_ns())
    return max(itertools.accumulate(it.nbytes() for it in events if it.name() == "[memory]"))


@pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
def test_kernels_are_counted_apart_from_copies():
    x, y = torch.ones(2, 4096, device=DEVICE)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(keep_graph=True)):
        y.copy_(x.add_(1).sin_())
    assert nodes_in(graph) == (2, 1)


def test_the_memory_is_really_saved():
    def network():
        layers = [(nn.Linear(64, 64), nn.GELU(), nn.Softsign()) for _ in range(12)]
        return nn.Sequential(*itertools.chain(*layers)), (4096, 64)

    world, batches = made(network)
    plain = usual(world)
    plain(batches[0])
    gc.collect()
    others = torch.cuda.memory_allocated() if DEVICE == "cuda" else 0
    plain_peak = peak_of(lambda: plain(batches[0]), others)
    step = planned(plain, batches[0], max_memory=0.4 * plain_peak)
    for batch in batches[:2]:
        step(batch)
    assert peak_of(lambda: step(batches[2]), others) < 0.5 * plain_peak
