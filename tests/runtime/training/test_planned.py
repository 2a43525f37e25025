"""A planned step against the plain function. They run on a GPU if there is one."""

import copy
import functools
import gc
import io
import itertools
import math
import pickle
import random
import re
import shutil
import signal
import warnings
import weakref
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402
from torch.utils._pytree import tree_leaves  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from memorywall import InputError, capture, plan_program, planned  # noqa: E402
from memorywall.plan.training import parts  # noqa: E402
from memorywall.plan.training.parts import FULL, GRAPHED, KEEP, SELECTIVE, Mode  # noqa: E402
from memorywall.plan.training.planner import Move  # noqa: E402
from memorywall.plan.training.profile import Observation, Segment, Stage, costs_in  # noqa: E402
from memorywall.runtime.training import compiling, cuda_graphs, profiling, saved, update  # noqa: E402
from memorywall.runtime.training.call import Call, Instructions, Measurement  # noqa: E402
from memorywall.runtime.training.changes import Fallbacks  # noqa: E402
from memorywall.runtime.training.model import Model  # noqa: E402
from tests.plan.test_training_planner import profile as hand_profile  # noqa: E402

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ROOT = Path(__file__).parents[3]
MOVES = {stage: Move(1, 2 * stage + 3, 12 - stage) for stage in range(3)}


@pytest.fixture(autouse=True)
def small_things_count(monkeypatch):
    """Lets tiny models be moved, chunked and split as large ones are."""
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    monkeypatch.setattr(saved, "_LEAST_MOVED_BYTES", 1)
    monkeypatch.setattr(saved, "_MOST_RECOPIED_BYTES", 512)
    monkeypatch.setattr(update, "LEAST_MOVED_BYTES", 64)
    for name, value in {"_LEAST_CHUNK_BYTES": 2**14, "LEAST_VOCABULARY": 200, "LEAST_LOGITS": 1}.items():
        monkeypatch.setattr(parts, name, value)
    monkeypatch.setattr(parts, "_PIECE_LOGITS", 1)
    monkeypatch.setattr(parts, "_LEAST_PIECE_ROWS", 8)


@pytest.fixture
def rounding(monkeypatch):
    """Compiles and splits on the CPU too, there without Inductor, which would need a C++ compiler."""
    monkeypatch.setattr(Model, "may_round", True)
    compiling.compiled_kind.cache_clear()
    if DEVICE == "cpu":
        monkeypatch.setattr(compiling, "BACKEND", "aot_eager")


def forced(mode=Mode(FULL), **others):  # noqa: B008
    """Returns a stand-in for `planned` that follows these instructions in every call."""

    def wrap(function, *_):
        def step(*arguments, **named):
            instructions = Instructions(other_mode=mode, **others)
            with (call := Call(step.model, lambda *_: instructions, lambda: math.inf)).running():
                step.calls.append(call)
                return function(*arguments, **named)

        step.model, step.calls = Model(is_exact=True), []
        return step

    return wrap


def plain(function, *_):
    return function


def smallest(function, *arguments):
    return planned(function, *arguments, max_overhead=1.0, exact=True)


WRAPS = {
    "planned": smallest,
    "full": forced(moves=MOVES, state_share=0.6),
    "selective": forced(Mode(SELECTIVE), moves=MOVES, state_share=1.0, is_timed=True, has_memory=True),
    "moved": forced(Mode(KEEP), moves=MOVES, state_share=0.0),
}


class Block(nn.Module):
    """Has each thing that a second run of its Python would get wrong."""

    def __init__(self, width=96):
        super().__init__()
        self.norm, self.up, self.down = nn.BatchNorm1d(width), nn.Linear(width, 96), nn.Linear(96, width)
        self.calls, self.scale = 0, 1.0

    def forward(self, x):
        self.calls += 1
        inner = functional.dropout(self.up(self.norm(x)).relu_(), 0.2, self.training)
        inner = inner * (self.scale + random.random() / self.calls)
        inner[:, 0] = 1
        return x + self.down(inner).tanh()


def blocks():
    return nn.Sequential(nn.Linear(8, 96), *(Block() for _ in range(3)), nn.Linear(96, 8))


def flat():
    return nn.Sequential(nn.Linear(8, 96), nn.GELU(), nn.Dropout(0.2), nn.Linear(96, 8), nn.Sigmoid())


def made(network=blocks, optimiser=torch.optim.AdamW, **options):
    torch.manual_seed(0)
    model = network().to(DEVICE)
    random.seed(0)  # Importing transformers draws numbers.
    world = SimpleNamespace(model=model, optimiser=optimiser(model.parameters(), lr=0.01, **options), log=[])
    world.batches = list(torch.randn(12, 6, 8, device=DEVICE))
    return world


def finish(world, loss):
    loss.backward()
    world.optimiser.step()
    world.optimiser.zero_grad()
    return loss


def everything(world):
    state = world.model.state_dict(), world.optimiser.state_dict()["state"], world.log
    gradients = [each.grad for each in world.model.parameters()]
    return copy.deepcopy((*state, gradients, torch.rand(2, device=DEVICE), random.random()))


def assert_same(loop, wrap, tolerance=0, **options):
    outcomes = []
    for each in (plain, wrap):
        world = made(**options)
        step = loop(each, world)
        outcomes.append(everything(world))
    torch.testing.assert_close(*outcomes, rtol=tolerance, atol=tolerance)
    assert not any("_compiled_call_impl" in vars(module) for module in world.model.modules())
    return step


def usual(wrap, world):
    step = wrap(lambda x: finish(world, world.model(x).square().mean()), world.batches[0])
    world.log += [step(x).detach() for x in world.batches]
    return step


def generated(seed, never=()):
    """Returns a loop with a random choice of what real loops do."""
    choices = random.Random(seed)
    has = {
        name: choices.random() < 0.35 and name not in never
        for name in (
            *("iterator", "shapes", "item", "scaler", "accumulation", "hooks", "exception", "interrupt"),
            *("autocast", "clipping", "scheduler", "cache", "two_passes", "evaluation", "penalty", "resume"),
            *("changed_input", "retained", "checkpoint", "average", "setting"),
        )
    }

    def loop(wrap, world):
        model, optimiser, log = world.model, world.optimiser, world.log
        data, count = itertools.cycle(world.batches), itertools.count()
        scaler = torch.amp.GradScaler(
            DEVICE, init_scale=2.0**127, backoff_factor=2**-60, enabled=has["scaler"]
        )
        scheduler = torch.optim.lr_scheduler.StepLR(optimiser, 2)
        target = functools.cache(lambda: torch.randn(8, device=DEVICE))

        def train(x):
            x, number = (next(data) if has["iterator"] else x).clone(), next(count)
            x.requires_grad_(has["penalty"] and number % 4 == 3)
            with torch.autocast(DEVICE, torch.bfloat16, enabled=has["autocast"]):
                y = (
                    checkpoint(model, x, use_reentrant=False)
                    if has["checkpoint"] and number == 7
                    else model(x)
                )
                loss = (y - (target() if has["cache"] else 0)).float().square().mean()
                if has["two_passes"]:
                    loss = loss + model(x.flip(0)).float().abs().mean()
            if x.requires_grad:
                loss = loss + torch.autograd.grad(loss, x, create_graph=True)[0].square().sum()
            if has["exception"] and number == 5:
                raise ValueError
            if has["changed_input"] and isinstance(model[-1], nn.Linear):
                y.zero_() if has["item"] else None
            if has["retained"]:
                log.append(torch.autograd.grad(loss, model[0].bias, retain_graph=True))
            scaler.scale(loss).backward()
            if has["item"] and loss.item() > 0.5:
                log.append(loss.item())
            if has["accumulation"] and number % 3 != 2:
                return loss
            if has["clipping"]:
                scaler.unscale_(optimiser)
                nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            scaler.step(optimiser)
            scaler.update()
            optimiser.zero_grad()
            if has["scheduler"]:
                scheduler.step()
            if has["average"]:
                with torch.no_grad():
                    log.append(copy.deepcopy(model)(x))
            return loss

        def interrupt(*_):
            hook.remove()
            raise KeyboardInterrupt

        step = wrap(train, world.batches[0])
        for number, x in enumerate(world.batches):
            model.train(not (has["evaluation"] and number % 5 == 4))
            if has["hooks"] and number == 6:
                model[1].register_forward_hook(lambda _, __, y: log.append(y.detach().clone()) or 2 * y)
                model[0].weight.register_hook(lambda gradient: gradient / 2)
                optimiser.register_step_pre_hook(lambda *_: log.append(model[0].weight.detach().clone()))
            if has["interrupt"] and number == 8:
                hook = model[2].register_forward_pre_hook(interrupt)
            if has["setting"]:
                model[1].scale = 1 + number // 3
            if has["resume"] and number == 9:
                torch.save(optimiser.state_dict(), file := io.BytesIO())
                optimiser.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
            try:
                log.append(step(x[: 3 + number % 4] if has["shapes"] else x).detach())
            except (ValueError, KeyboardInterrupt):
                log.append(number)
        return step

    return loop


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(48))
def test_a_generated_loop_gives_the_plain_bits(seed):
    assert_same(generated(seed), list(WRAPS.values())[seed % 4], network=flat if seed % 3 == 0 else blocks)


@pytest.mark.parametrize("kind", [*update._ELEMENTWISE, torch.optim.Adafactor])
def test_an_update_in_chunks_gives_the_same_bits_with_state_on_the_host(kind):
    options = {"momentum": 0.9} if kind in (torch.optim.SGD, torch.optim.RMSprop) else {}
    step = assert_same(usual, WRAPS["full"], optimiser=kind, **options)
    assert not step.model.untaped
    assert (step.model.state_bytes()[1] > 0) == (kind is not torch.optim.Adafactor)


@pytest.mark.parametrize("options", [{"fused": True}, {"foreach": True, "amsgrad": True}])
def test_other_forms_of_adam(options):
    assert_same(usual, WRAPS["selective"], **options)


def test_state_on_the_host_can_be_read_and_brought_back():
    world = made()
    step = usual(WRAPS["selective"], world)
    before = copy.deepcopy(world.optimiser.state_dict()["state"])
    step.model.settle(0.0)
    assert step.model.state_bytes()[1] == 0
    torch.testing.assert_close(world.optimiser.state_dict()["state"], before, rtol=0, atol=0)


def test_ctrl_c_leaves_no_weight_a_step_behind(monkeypatch):
    world, expected, run = made(), made(), update._Work.run
    monkeypatch.setattr(update._Work, "run", lambda work: (run(work), signal.raise_signal(signal.SIGINT)))
    for each, wrap in ((expected, plain), (world, WRAPS["full"])):
        torch.manual_seed(1)
        random.seed(1)
        step = wrap(lambda each=each: finish(each, each.model(each.batches[0]).sum()))
        with pytest.raises(KeyboardInterrupt) if each is world else torch.enable_grad():
            step()
    torch.testing.assert_close(world.model.state_dict(), expected.model.state_dict(), rtol=0, atol=0)


class Hidden(torch.autograd.Function):
    """Changes its input out of the dispatcher's sight, as a Triton kernel does."""

    @staticmethod
    def forward(ctx, x):
        with torch._C._DisableTorchDispatch():
            x.data.mul_(2)
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return 2 * gradient


class Odd(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.inner, self.function = nn.Linear(8, 8), function

    def forward(self, x):
        return self.function(self, x)


@pytest.mark.parametrize("wrap", ["full", "selective"])
@pytest.mark.parametrize(
    "function",
    [
        lambda self, x: Hidden.apply(self.inner(x)).sin(),
        lambda self, x: functional.rrelu(self.inner(x), training=True).sin(),
        lambda self, x: torch.func.vmap(torch.func.grad(lambda row: self.inner(row).sin().sum()))(x).cos(),
        lambda self, x: torch.fft.ifft(torch.fft.fft(self.inner(x)).conj() * x).real.sin(),
        lambda self, x: (y := self.inner(x)) + y[y > 0].square().sum(),
        lambda self, x: (y := self.inner(x), setattr(self, "extra", y.sin().sum()))[0],
        lambda self, x: x + torch.logdet((y := self.inner(x)).T @ y + torch.eye(8, device=DEVICE)),
        lambda self, x: self.inner(x.mul_(2)).to_sparse().to_dense().cos(),
        lambda self, x: checkpoint(lambda x: self.inner(x).sin(), x, use_reentrant=True).cos(),
        lambda self, x: self.inner(x) * torch.rand(8, generator=torch.Generator().manual_seed(3)).to(DEVICE),
    ],
)
def test_odd_blocks(function, wrap):
    def network():
        return nn.Sequential(nn.Linear(8, 8), Odd(function), nn.Softsign(), Odd(function))

    assert_same(usual, WRAPS[wrap], network=network)


@pytest.mark.parametrize("wrap", ["full", "selective"])
def test_inputs_and_weights_may_change_before_the_backward_pass(wrap, monkeypatch):
    monkeypatch.setattr(saved, "_MOST_RECOPIED_BYTES", 0)

    def loop(wrap, world):
        def train(x):
            with torch.autocast(DEVICE, torch.bfloat16):
                first = world.model(x := x.clone()).float().square().mean()
                second = world.model(x.flip(0)).float().square().mean()
            x.zero_()
            finish(world, second)
            torch.autograd.backward(first, inputs=list(world.model.parameters()))

        step = wrap(train)
        for x in world.batches[:3]:
            step(x)
        return step

    def network():
        return nn.Sequential(*(Odd(lambda self, x: self.inner(x + 1).sin()) for _ in range(2)))

    assert not assert_same(loop, WRAPS[wrap], network=network).model.untaped


def test_a_saved_value_that_is_changed_is_refused_as_by_autograd():
    world = made(flat)
    step = WRAPS["moved"](lambda x: world.model(x).mul_(2).sum().backward())
    with pytest.raises(RuntimeError, match="inplace operation"):
        step(world.batches[0])


def test_nothing_is_held_once_the_graph_is_gone():
    world = made()
    step = WRAPS["selective"](lambda x: world.model(x).sum())
    gc.disable()
    try:
        loss = step(world.batches[0])
        assert step.model.saved.bytes > 0
        del loss
        assert step.model.saved.bytes == 0
    finally:
        gc.enable()


def test_a_graph_that_is_never_used_does_not_stop_an_update():
    def loop(wrap, world):
        step = wrap(lambda x: (world.model(x), clamp(), finish(world, world.model(x).sum())))

        @torch.no_grad()
        def clamp():
            for each in world.model.parameters():
                each.clamp_(-0.1, 0.1)

        step(world.batches[0])

    assert_same(loop, WRAPS["full"])


@pytest.mark.parametrize("is_hidden", [False, True])
def test_a_block_may_change_its_own_weight_as_a_codebook_does(is_hidden, monkeypatch):
    def loop(wrap, world):
        def function(self, x):
            y = (x - self.inner.weight[:6]).square()
            if world.log:
                with torch.no_grad():
                    (self.inner.weight.data if is_hidden else self.inner.weight).mul_(0.5)
            return y

        world.model[1].function = function
        step = wrap(lambda x: finish(world, world.model(x).mean()))
        for x in world.batches[:3]:
            world.log.append(step(x).detach())

    monkeypatch.setattr(saved, "_MOST_RECOPIED_BYTES", 0)
    assert_same(loop, WRAPS["full"], network=lambda: nn.Sequential(nn.Linear(8, 8), Odd(None)))


@pytest.mark.parametrize(
    "network", [lambda: nn.GRU(8, 8), lambda: nn.utils.parametrizations.weight_norm(nn.Linear(8, 8))]
)
def test_a_module_that_copies_itself_can_be_copied_within_the_step(network):
    def loop(wrap, world):
        step = wrap(lambda x: (finish(world, world.model(x)[0].sum()), copy.deepcopy(world.model)))
        copies = [step(x)[1] for x in world.batches[:2]]
        world.log += [each(world.batches[0])[0].detach() for each in copies]

    assert_same(loop, WRAPS["full"], network=network)


@pytest.mark.parametrize("wrap", ["planned", "full"])
def test_lazy_modules_get_their_weights_in_the_first_call(wrap):
    def network():
        return nn.Sequential(*(nn.Sequential(nn.LazyLinear(96), nn.LazyBatchNorm1d()) for _ in "ab"))

    assert_same(usual, WRAPS[wrap], network=network)


def test_sparse_momentum_stays_where_it_is():
    def loop(wrap, world):
        def train(is_used):
            loss = world.model(torch.arange(6, device=DEVICE)).sum()
            return finish(world, loss) if is_used else world.optimiser.step()

        step = wrap(train)
        for number in range(3):
            step(number != 1)

    network = functools.partial(nn.Embedding, 9, 8, sparse=True)
    assert_same(loop, WRAPS["full"], network=network, optimiser=torch.optim.SGD, momentum=0.9)


@pytest.mark.filterwarnings("ignore")
def test_an_update_that_the_user_compiles_is_left_as_it_is():
    def loop(wrap, world):
        torch.compiler.reset()
        compiled = torch.compile(lambda: world.optimiser.step(), backend="eager")
        step = wrap(lambda x: (world.model(x).sum().backward(), compiled()))
        for x in world.batches:
            step(x)
        assert wrap is plain or not step.model.optimisers

    assert_same(loop, WRAPS["full"], network=flat)


def test_nothing_is_held_after_an_error_in_a_block():
    world = made(lambda: nn.Sequential(nn.Linear(8, 96), Odd(lambda self, x: x.sin().cos().view(5))))
    step = WRAPS["full"](world.model)
    with pytest.raises(RuntimeError, match="shape"):
        step(world.batches[0])
    gc.collect()
    assert step.model.saved.bytes == 0


class Learner:
    def __init__(self):
        self.model = flat().to(DEVICE)
        self.step = smallest(self.step)

    def step(self, x):
        self.model(x).sum().backward()


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_what_holds_a_planned_step_can_be_copied(copied):
    learner, x = Learner(), torch.ones(2, 8, device=DEVICE)
    learner.step(x)
    learner.model.zero_grad()
    (other := copied(learner)).step(x)
    assert learner.model[0].bias.grad is None and other.model[0].bias.grad is not None


def language_model(name, **options):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 203}
    if name != "gpt2":
        sizes |= {"intermediate_size": 64, "num_key_value_heads": 1, "head_dim": 16}
    config = transformers.AutoConfig.for_model(name, **sizes, **options, bos_token_id=1, eos_token_id=2)
    return transformers.AutoModelForCausalLM.from_config(config)


def language_loop(wrap, world):
    def train(tokens):
        output = world.model(input_ids=tokens, labels=tokens)
        finish(world, output.loss)
        return output

    step = wrap(train)
    for size in (3, 3, 2):
        output = step(torch.randint(203, (size, 9), device=DEVICE))
        world.log += [
            output.loss.detach(),
            output.logits.detach() + 0,
            output.past_key_values.get_seq_length(),
        ]
    return step


@pytest.mark.parametrize("name", ["gpt2", "llama", "gemma2"])
def test_a_language_model_with_its_cache_gives_the_same_bits(name):
    network = functools.partial(language_model, name)
    step = assert_same(language_loop, WRAPS["full"], network=network, optimiser=torch.optim.SGD)
    assert [stage.mode for stage in step.calls[-1].stages] == [Mode(FULL)] * 2 and not step.model.untaped


@pytest.mark.parametrize(("name", "recomputation"), [("gpt2", FULL), ("gemma2", KEEP)])
def test_a_compiled_language_model_is_equal_to_rounding(rounding, monkeypatch, name, recomputation):
    if name == "gpt2" and shutil.which("g++"):
        monkeypatch.setattr(compiling, "BACKEND", "inductor")
    network, mode = functools.partial(language_model, name), Mode(recomputation, is_compiled=True)
    wrap = forced(mode, moves=MOVES)
    step = assert_same(language_loop, wrap, 1e-4, network=network, optimiser=torch.optim.SGD)
    assert {kind.failure for kind in step.model.compiled.values()} == {""}
    assert [stage.mode for stage in step.calls[-1].stages] == [mode] * 2 and step.calls[-1].logits_bytes


def test_a_compiled_block_draws_the_plain_masks_and_keeps_them(rounding):
    def network():
        def block():
            return nn.Sequential(*(each for _ in range(2) for each in (nn.Linear(96, 96), nn.Dropout(0.3))))

        return nn.Sequential(nn.Linear(8, 96), block(), block())

    found, steps = [], []
    for wrap in (plain, forced(Mode(FULL, True), has_memory=True, is_timed=True)):
        world = made(network)
        steps.append(wrap(lambda x, world=world: world.model(x).square().sum().backward()))
        steps[-1](world.batches[0])
        found.append([each.grad for each in world.model.parameters()] + [torch.rand(2, device=DEVICE)])
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-4)
    stage = steps[1].calls[0].stages[-1]
    # It holds its fp32 input and, as bytes, the masks.
    assert stage.mode.is_compiled and stage.saved_bytes == 6 * 96 * (4 + 2)


def test_a_compiled_batch_norm_counts_its_batch_once(rounding):
    def network():
        return nn.Sequential(
            *(nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.ReLU(True)) for _ in "ab")
        )

    step = assert_same(usual, forced(Mode(FULL, True)), 1e-3, network=network, optimiser=torch.optim.SGD)
    assert all(stage.mode.is_compiled for stage in step.calls[-1].stages)


@pytest.fixture
def graphing(rounding, monkeypatch):
    """Without a GPU, a replay runs the work again and writes into the same tensors, as a CUDA graph would."""

    def captured(work, *_):
        settings = {"enabled": torch.is_autocast_enabled("cpu")}
        first = work()

        def replay():
            with torch.enable_grad(), torch.autocast("cpu", **settings):
                again = work()
            for target, source in zip(tree_leaves(first), tree_leaves(again), strict=True):
                if torch.is_tensor(target):
                    target.data.copy_(source)

        return SimpleNamespace(replay=replay), first

    if DEVICE == "cpu":
        monkeypatch.setattr(cuda_graphs, "_captured", captured)


def graphed(step):
    return [stage.mode.is_graphed for stage in step.calls[-1].stages]


def _clamping(self, x):
    with torch.no_grad():
        self.inner.bias.clamp_(-9, 9)
    return self.inner(x).sin()


def dropping(dropouts=2):
    def block():
        parts = ((nn.Linear(96, 96), nn.Dropout(0.3), nn.GELU()) for _ in range(dropouts))
        return nn.Sequential(*itertools.chain(*parts))

    return nn.Sequential(nn.Linear(8, 96), block(), block(), block(), nn.Linear(96, 8))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(12))
def test_a_generated_loop_is_equal_to_rounding_with_compiled_blocks(graphing, seed):
    mode = GRAPHED if seed % 3 else Mode(FULL, True)
    loop, wrap = generated(seed, never=("autocast", "penalty", "scaler")), forced(mode, moves=MOVES)
    step = assert_same(loop, wrap, 1e-3, network=dropping, optimiser=torch.optim.SGD)
    assert {kind.why_not_graphed for kind in step.model.compiled.values()} == {""}
    assert all(stage.mode == mode for stage in step.calls[0].stages)


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_a_language_model_and_its_cache_are_equal_to_rounding_under_cuda_graphs(graphing, name):
    network = functools.partial(language_model, name, **({"attn_pdrop": 0.0} if name == "gpt2" else {}))
    step = assert_same(language_loop, forced(GRAPHED), 1e-4, network=network, optimiser=torch.optim.SGD)
    assert {kind.why_not_graphed for kind in step.model.compiled.values()} == {""}
    assert step.calls[0].stages[-1].mode == GRAPHED


@pytest.mark.parametrize(
    "network",
    [
        functools.partial(dropping, 4),
        lambda: nn.Sequential(*(nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8)) for _ in "abc")),
        lambda: nn.Sequential(*(Odd(_clamping) for _ in "abc")),
        lambda: nn.Sequential(
            *(Odd(lambda self, x: (y := self.inner(x)) / (1 + y[y > 0].sum())) for _ in "abc")
        ),
    ],
    ids=["redraws its masks", "changes its buffers", "may change a weight", "waits for a shape"],
)
def test_a_block_that_a_replay_would_get_wrong_is_only_compiled(graphing, network):
    step = assert_same(usual, forced(GRAPHED), 1e-3, network=network, optimiser=torch.optim.SGD)
    assert [stage.mode for stage in step.calls[-1].stages] == [Mode(FULL, True)] * 3


def test_only_common_shapes_keep_their_cuda_graphs(graphing, monkeypatch):
    monkeypatch.setattr(cuda_graphs, "_WINDOW", 4)
    sizes, replayed = [6, 6, 3, 5, 5, 5, 5, 5, 5, 5, 4], []

    def loop(wrap, world):
        step = wrap(lambda x: finish(world, world.model(x).square().mean()))
        for size in sizes:
            world.log.append(step(world.batches[0][:size]).detach())
            replayed.extend(graphed(step)[-1:] if wrap is not plain else [])
        return step

    step = assert_same(loop, forced(GRAPHED), 1e-3, network=dropping, optimiser=torch.optim.SGD)
    # The first shape is captured at once, and another takes its place after a window in which it was common.
    assert replayed == [True] * 2 + [False] * 6 + [True] * 2 + [False]
    assert [len(cache.graphs) for cache in step.model.graphs.values()] == [1]


@pytest.mark.filterwarnings("ignore")
def test_a_step_is_profiled_in_every_compiled_mode(graphing, monkeypatch):
    monkeypatch.setattr(parts, "_LEAST_COMMON_BLOCKS", 3)
    monkeypatch.setattr(parts, "HOST_BOUND_SECONDS", math.inf)

    def loop(wrap, world):
        world.batches *= 3
        return usual(wrap, world)

    wrap = functools.partial(planned, max_overhead=100.0)
    step = assert_same(loop, wrap, 1e-3, network=dropping, optimiser=torch.optim.SGD)
    (costs,) = step.profiler.profile().costs.values()
    assert step.plan and {GRAPHED, Mode(FULL, True), Mode(KEEP, True), Mode(KEEP)} <= set(costs)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("period", [3, 4])
def test_the_updates_memory_is_measured_whichever_calls_update(graphing, monkeypatch, period):
    monkeypatch.setattr(parts, "_LEAST_COMMON_BLOCKS", 3)
    monkeypatch.setattr(parts, "HOST_BOUND_SECONDS", math.inf)
    # A tape is tried only where compiling is slower, which would shift the calls that take only times.
    monkeypatch.setattr(profiling, "is_worth_compiling", lambda _: True)
    world, count = made(dropping), itertools.count(1)

    def train():
        loss = world.model(world.batches[0]).square().mean()
        return loss.backward() if next(count) % period else finish(world, loss)

    step = planned(train, max_overhead=100.0)
    for _ in range(16):
        step()
    assert step.profiler.profile().update.peak_bytes > 0


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
def test_the_allocator_counts_the_pool_of_the_cuda_graphs(rounding):
    world, x = made(dropping), torch.randn(2**16, 8, device=DEVICE)
    step = forced(GRAPHED)(lambda: finish(world, world.model(x).square().mean()))
    step()
    ((graphs,),) = (cache.graphs.values() for cache in step.model.graphs.values())
    pooled = [
        each for each in torch.cuda.memory_snapshot() if each["segment_pool_id"] == graphs.forward.pool()
    ]
    allocated, total = (sum(each[name] for each in pooled) for name in ("allocated_size", "total_size"))
    assert all(graphed(step)) and 0.95 * total < allocated < step.model.graph_bytes()


def test_a_kept_loss_keeps_no_cuda_graphs(graphing):
    world = made(dropping)
    step = forced(GRAPHED)(lambda x: finish(world, world.model(x).square().mean()))
    loss, (cache,) = step(world.batches[0]), step.model.graphs.values()
    (graphs,) = map(weakref.ref, cache.graphs.values())
    cache.clear()
    gc.collect()
    assert loss.grad_fn and graphs() is None


def _returning_a_side_result(self, x):
    return (y := self.inner(x).sin()), self.side(y)


def _storing_a_side_result(self, x):
    self.stored = self.side(x)
    return (self.inner(x).sin(),)


@pytest.mark.filterwarnings("ignore:max_overhead")
@pytest.mark.parametrize(
    ("function", "frozen_calls"),
    [(_returning_a_side_result, 0), (_storing_a_side_result, 0), (_returning_a_side_result, 12)],
)
def test_weights_behind_an_unused_result_get_no_gradient(rounding, function, frozen_calls):
    class Layers(nn.ModuleList):
        def forward(self, x):
            for layer in self:
                x = layer(x)[0]
            return x

    def network():
        layers = Layers(Odd(function) for _ in "ab")
        for layer in layers:
            layer.side = nn.Linear(8, 1)
        return layers

    def loop(wrap, world):
        step = wrap(lambda x: finish(world, world.model(x).square().mean()))
        for call in range(frozen_calls + 12):
            for layer in world.model:
                layer.side.requires_grad_(call >= frozen_calls)
            step(world.batches[0])

    with pytest.warns(UserWarning, match="auxiliary result"):
        assert_same(loop, functools.partial(planned, max_overhead=100.0), 1e-4, network=network)


@pytest.mark.parametrize("mode", [Mode(FULL, True), GRAPHED])
def test_a_form_that_compiles_again_is_checked_again_and_can_be_retained(graphing, monkeypatch, mode):
    trials, trial = [], compiling._trial

    def watched(function, inputs, device):
        if isinstance(function, torch.fx.GraphModule):
            trials.append(next(len(each) for each in inputs if type(each) is torch.Tensor))
        return trial(function, inputs, device)

    def loop(wrap, world):
        def train(x):
            (loss := world.model(x).square().mean()).backward(retain_graph=True)
            finish(world, loss)

        step = wrap(train)
        for rows in (6, 5, 4, 3, 2):
            world.model[1][0].requires_grad_(rows > 2)
            step(world.batches[0][:rows])

    monkeypatch.setattr(compiling, "_trial", watched)
    assert_same(loop, forced(mode), 1e-3, network=dropping, optimiser=torch.optim.SGD)
    # The third shape makes the form dynamic, and the last call freezes weights.
    assert sorted(set(trials)) == [2, 4, 5, 6]


@pytest.mark.filterwarnings("ignore:max_overhead")
@pytest.mark.parametrize(
    "function", [_storing_a_side_result, lambda self, x: (self.inner(x) + self.side(x),)]
)
def test_weights_that_are_frozen_for_part_of_a_call_are_examined_when_they_train(rounding, function):
    """A GAN freezes its discriminator in this way."""

    def network():
        model = nn.ModuleList(Odd(function) for _ in "ab")
        for layer in model:
            layer.side = nn.Linear(8, 1)
        model.forward = lambda x: model[1](model[0](x)[0])[0]
        return model

    def loop(wrap, world):
        def train(x):
            for trains in (False, True):
                for layer in world.model:
                    layer.side.requires_grad_(trains)
                finish(world, world.model(x).square().mean())

        step = wrap(train)
        for x in world.batches:
            step(x)
        return step

    with warnings.catch_warnings(action="ignore"):
        step = assert_same(loop, functools.partial(planned, max_overhead=100.0), 1e-4, network=network)
    failures = {bool(kind.failure) for kind in step._model.compiled.values()}
    assert failures == {function is _storing_a_side_result}


def test_the_profile_comes_to_an_end_if_the_backward_passes_do():
    world = made()
    step = smallest(lambda trains: (loss := world.model(world.batches[0]).mean(), trains and loss.backward()))
    for call in range(60):
        step(call < 2)
    assert step.is_steady


def test_unfrozen_weights_count_towards_the_state_that_must_fit():
    world = made(flat)
    world.model[0].requires_grad_(False)
    finish(world, world.model(world.batches[0]).mean())
    world.model.requires_grad_(True)(world.batches[0]).mean().backward()
    assert update.new_state_bytes(world.optimiser) == 2 * 4 * (8 * 96 + 96)


def test_a_bad_batch_does_not_stop_the_compiling(rounding):
    world = made(lambda: nn.Sequential(*(Odd(_branching) for _ in "ab")))
    step = forced(Mode(FULL, True))(lambda x: finish(world, world.model(x).mean()))
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        step(world.batches[0][:, :7])
    step(world.batches[0])
    assert all(stage.mode.is_compiled for stage in step.calls[-1].stages)


def test_frozen_blocks_are_no_failure_of_the_compiler(rounding):
    world = made(lambda: nn.Sequential(*(Odd(_branching) for _ in "ab")))
    world.model[0].requires_grad_(False)
    step = forced(Mode(FULL, True))(lambda x: finish(world, world.model(x).mean()))
    step(world.batches[0])
    assert [kind.failure for kind in step.model.compiled.values()] == ["", ""]


def test_live_cuda_graphs_never_share_a_stream(monkeypatch):
    pool, device = itertools.cycle(range(3)), object()
    monkeypatch.setattr(torch.cuda, "Stream", lambda _: next(pool))
    owners = [nn.Identity() for _ in range(4)]
    first = cuda_graphs._borrowed_stream(owners[0], device)
    next(pool), next(pool)  # Other code brings the pool round to the first stream again.
    assert {first, *(cuda_graphs._borrowed_stream(each, device) for each in owners[1:3])} == {0, 1, 2}
    with pytest.raises(cuda_graphs.NotCapturableError):
        cuda_graphs._borrowed_stream(owners[3], device)
    del owners[0]
    assert cuda_graphs._borrowed_stream(owners[-1], device) == first


def test_a_block_that_cannot_be_compiled_is_taped(rounding):
    def network():
        return nn.Sequential(
            *(Odd(lambda self, x: self.inner(x).sin() * (1 if x.sum() > 0 else 2)) for _ in "ab")
        )

    step = assert_same(usual, forced(Mode(FULL, True)), network=network)
    assert [stage.mode for stage in step.calls[-1].stages] == [Mode(FULL)] * 2


def test_a_block_with_a_changing_number_is_not_compiled_in_every_call(rounding, monkeypatch):
    monkeypatch.setattr(compiling, "_MOST_TRACES", 2)

    def loop(wrap, world):
        step = wrap(lambda x: finish(world, world.model(x).mean()))
        for number, x in enumerate(world.batches[:4]):
            world.model[0].temperature = 1 + number / 9
            step(x)
        return step

    def network():
        return nn.Sequential(Odd(lambda self, x: (self.inner(x) / self.temperature).sin()))

    step = assert_same(loop, forced(Mode(FULL, True)), 1e-4, network=network, optimiser=torch.optim.SGD)
    assert [call.stages[0].mode.is_compiled for call in step.calls] == [True, True, False, False]


def _branching(self, x):
    y = self.inner(x).sin().tanh().cos()
    return y * 2 if getattr(self, "branches", False) and y.sum() > 0 else y


def settled(function, **caps):
    """Returns a steady step of eight layers, its model and its batch."""
    world = made(lambda: nn.Sequential(*(Odd(function) for _ in range(8))))
    step = planned(lambda x: finish(world, world.model(x).square().mean()), **caps)
    x = torch.randn(4096, 8, device=DEVICE)
    while not step.is_steady:
        step(x)
    return step, world.model, x


@pytest.mark.filterwarnings("ignore:max_overhead")
@pytest.mark.parametrize("more_rows", [0, 1])
def test_a_layer_that_stops_compiling_is_still_recomputed(rounding, monkeypatch, more_rows):
    monkeypatch.setattr(profiling, "is_worth_compiling", lambda _: True)
    step, model, x = settled(_branching, max_overhead=100.0)
    assert any(mode.is_compiled for mode in step.plan.modes.values())
    for layer in model:
        layer.branches = True
    step(x)
    with pytest.warns(UserWarning, match="without torch.compile"):
        for _ in range(60):
            step(torch.cat([x, x[:more_rows]]))
    assert not any(mode.is_compiled for mode in step.plan.modes.values()) and step.saving > 0.4


@pytest.mark.filterwarnings("ignore:max_overhead")
def test_a_plan_is_checked_again_once_when_its_layers_keep_falling_back(rounding, monkeypatch):
    monkeypatch.setattr(profiling, "is_worth_compiling", lambda _: True)
    step, model, x = settled(_branching, max_overhead=100.0)

    def steadiness(calls):
        return [(step(x), step.is_steady)[1] for _ in range(calls)]

    hooks = [layer.register_forward_hook(lambda *_: None) for layer in model]
    assert all(steadiness(1))
    for hook in hooks:
        hook.remove()
    assert all(steadiness(31))
    for layer in model:
        layer.register_forward_hook(lambda *_: None)
    assert [is_steady for is_steady, _ in itertools.groupby(steadiness(120))] == [True, False, True]


def test_fallbacks_count_again_once_they_have_ceased():
    watch, modes = Fallbacks(), {"layer": GRAPHED}
    as_planned, fallen = ([Stage("layer", "kind", mode)] for mode in (GRAPHED, Mode()))
    watch.allow(modes, [fallen])
    calls = [fallen] * 32 + [as_planned] * 16 + [fallen] * 16 + [as_planned] * 16 + [fallen] * 48
    assert [call for call, stages in enumerate(calls, 1) if watch.have_grown(modes, stages)] == [112]


def test_a_warning_about_the_compiler_hides_none_about_the_caps(rounding):
    with pytest.warns(UserWarning) as warned:
        settled(lambda self, x: self.inner(x).sin() * (1 if x.sum() > 0 else 2), max_memory=10**4)
    assert [str(each.message)[:12] for each in warned] == ["a layer of t", "no plan keep"]


def test_a_missed_cap_on_time_says_why_a_layer_has_no_cuda_graphs(graphing, monkeypatch):
    monkeypatch.setattr(parts, "HOST_BOUND_SECONDS", math.inf)
    with pytest.warns(UserWarning, match="Raise the cap on time.*CUDA graphs, since it runs aten.clamp_"):
        settled(_clamping, max_overhead=-0.999)


def _hooked(logits, labels, log):
    loss = functional.cross_entropy(logits.flatten(0, 1), labels.flatten())
    logits.register_hook(log.append)
    return loss


def _penalised(logits, labels, log):
    loss = functional.cross_entropy(logits.transpose(1, 2), labels)
    return loss + torch.autograd.grad(loss, logits, create_graph=True)[0].square().sum()


def _changed(logits, labels, log):
    before = logits * 1
    logits[..., 0] = -5
    return functional.cross_entropy((logits + before).flatten(0, 1), labels.flatten())


LOSSES = {
    "shifted": lambda y, t, _: functional.cross_entropy(y[:, :-1].reshape(-1, 203), t[:, 1:].reshape(-1)),
    "transposed": lambda y, t, _: nn.CrossEntropyLoss(label_smoothing=0.1)((y / 2).transpose(1, 2), t),
    "by_row": lambda y, t, _: (
        functional.cross_entropy(y.view(-1, 203), t.view(-1), reduction="none") ** 2
    ).sum(),
    "summed": lambda y, t, _: functional.cross_entropy(y.view(-1, 203), t.view(-1), reduction="sum") / 7,
    "also_read": lambda y, t, _: (
        functional.cross_entropy(y.view(-1, 203), t.view(-1)) + y.logsumexp(-1).mean()
    ),
    "hooked": _hooked,
    "scored": lambda y, t, log: (
        functional.cross_entropy(y.view(-1, 203), t.view(-1)),
        log.append(torch.inference_mode()(lambda: y[:, 1:].argmax(-1).tolist())()),
    )[0],
    "compiled": lambda y, t, _: torch.compile(
        lambda: functional.cross_entropy(y.view(-1, 203), t.view(-1)), backend="aot_eager"
    )(),
    "unsplit_checkpointed": lambda y, t, _: checkpoint(
        functional.cross_entropy, y.view(-1, 203), t.view(-1), use_reentrant=False
    ),
    "penalised": _penalised,
    "unsplit_changed": _changed,
    "unsplit_custom": lambda y, t, _: functional.cross_entropy(Hidden.apply(y + 0).view(-1, 203), t.view(-1)),
    "unsplit_weighted": lambda y, t, log: functional.cross_entropy(
        y[0], t[0], torch.rand(203, device=DEVICE)
    ),
    "unsplit_listed": lambda y, t, log: log.append(y.tolist()) or y.sum(),
}


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_in_pieces_is_equal_to_rounding(rounding, name):
    def loop(wrap, world):
        labels = torch.randint(203, (3, 6), device=DEVICE).masked_fill(
            torch.eye(3, 6, device=DEVICE) > 0, -100
        )
        step = wrap(lambda x: finish(world, LOSSES[name](world.model(x), labels, world.log)))
        world.log += [step(torch.randn(3, 6, 8, device=DEVICE)).detach() for _ in range(2)]
        return step

    def network():
        return nn.Sequential(Odd(lambda self, x: self.inner(x).sin()), nn.Linear(8, 203))

    step = assert_same(loop, forced(Mode(KEEP)), 1e-4, network=network, optimiser=torch.optim.SGD)
    ((_, uses),) = step.calls[0]._heads
    assert uses.is_split != name.startswith("unsplit")
    assert uses.is_computed != (name in ("shifted", "transposed", "by_row", "summed", "compiled"))


@pytest.mark.filterwarnings("ignore")
def test_it_trains_lora_inside_a_trainer(tmp_path):
    transformers, peft = pytest.importorskip("transformers"), pytest.importorskip("peft")

    def trained(wrap):
        torch.manual_seed(0)
        adapters = peft.LoraConfig(target_modules="all-linear", lora_dropout=0.1)
        model = peft.get_peft_model(language_model("llama"), adapters)
        rows = [{"input_ids": row, "labels": row} for row in torch.randint(203, (23, 9))]
        options = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "num_train_epochs": 1}
        arguments = transformers.TrainingArguments(tmp_path, **options, save_steps=3, report_to=[])
        trainer = transformers.Trainer(model, arguments, train_dataset=rows)
        trainer.training_step = wrap(trainer.training_step)
        trainer.train()
        return model.state_dict(), trainer.training_step

    (expected, _), (found, step) = trained(plain), trained(smallest)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    assert step.plan


def test_making_a_step_and_reading_its_figures_use_up_nothing():
    world = made()
    data, before = iter(world.batches), copy.deepcopy(world.model.state_dict())
    step = planned(lambda: finish(world, world.model(next(data)).sum()), max_overhead=0.5)
    assert math.isnan(step.saving) and len(list(data)) == len(world.batches)
    step = planned(
        lambda x: finish(world, world.model(x).sum()), torch.randn(4096, 8, device=DEVICE), max_overhead=0.5
    )
    assert step.peak_bytes > 0 and step.overhead <= 0.5 and not world.optimiser.state
    torch.testing.assert_close(world.model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("reentrant", [False, True])
def test_blocks_that_are_checkpointed_already_are_left_as_they_are(reentrant):
    def network():
        model = language_model("llama").train()
        model.gradient_checkpointing_enable({"use_reentrant": reentrant})
        return model

    def loop(wrap, world):
        step = wrap(lambda x: finish(world, world.model(input_ids=x, labels=x).loss))
        world.log += [step(x).detach() for x in torch.randint(203, (10, 2, 9), device=DEVICE)]
        return step

    assert assert_same(loop, smallest, network=network).saving == pytest.approx(0, abs=0.1)


@pytest.mark.parametrize("period", [1, 7, math.inf])
def test_the_profile_comes_to_an_end_however_rare_the_update(period):
    world, count = made(), itertools.count(1)

    def train():
        loss = world.model(torch.randn(512, 8, device=DEVICE)).square().mean()
        return loss.backward() if next(count) % period else finish(world, loss)

    step = smallest(train)
    for _ in range(48):
        step()
    assert step.is_steady and step.saving >= 0
    assert step.profiler.profile().update.per_call == pytest.approx(1 / period, abs=0.03)


def test_the_planners_moves_are_made_and_no_value_is_fetched_late(monkeypatch):
    late, storage = [], saved.Held.storage
    monkeypatch.setattr(
        saved.Held, "storage", lambda held: late.append(held._storage is None) or storage(held)
    )
    stored, store = [], saved.Held.store
    monkeypatch.setattr(saved.Held, "store", lambda held: stored.append(held.bytes) or store(held))
    world = made(lambda: nn.Sequential(*(nn.Sequential(nn.Linear(8, 8), nn.GELU()) for _ in range(8))))
    x = torch.randn(2**14, 8, device=DEVICE)
    with pytest.warns(UserWarning, match="more time"):
        step = planned(lambda: finish(world, world.model(x).sum()), max_overhead=1000, exact=True)
    step.profiler.link_rate = 1e11
    for _ in range(20):
        step()
    stored.clear()
    step()
    assert sum(stored) == pytest.approx(sum(move.bytes for move in step.plan.moves.values()), rel=0.05)
    assert len(step.plan.moves) >= 4 and not any(late)


def test_a_planned_step_can_be_captured_and_planned_again():
    def twice(function, *arguments):
        capture(inner := smallest(function, *arguments), *arguments)
        return smallest(inner)

    assert_same(usual, twice, network=flat)


@pytest.mark.parametrize(
    "cap", [{"max_overhead": -1.0}, {"max_overhead": "4%"}, {"max_memory": "x"}, {"max_memory": 9}]
)
def test_bad_caps_are_refused(cap):
    with pytest.raises(InputError):
        planned(made().model, **cap)


@pytest.mark.parametrize(("gloom", "each"), [(0, 1), (0, 2.2), (0, 9), (6, 1), (6, 2.2), (6, 0.5)])
def test_real_times_correct_a_forecast_that_is_wrong_either_way(gloom, each):
    """The forecast is 24 s, `gloom` more, and 1 s for each recomputed block. Such a block takes `each`."""
    known = hand_profile()
    extra = Segment("other", None, gloom, 1000, 1000)
    call = known.call._replace(segments=[*known.call.segments, extra])
    step = planned(lambda: None, max_overhead=0.2)
    step._model.adopt(nn.Linear(1, 1))
    step.profiler = SimpleNamespace(
        profile=lambda: replace(known, call=call, plain_bytes=2000),
        scaled=lambda measured: measured.call,
        size=1,
        awaits_update=False,
        is_complete=True,
    )
    step._replan()
    while not step.is_steady:
        recomputed = sum(mode != Mode() for mode in step.plan.modes.values())
        seconds = Observation([], [Segment("other", None, 24 + each * recomputed)])
        step._check(Measurement(seconds, 1, False, step.plan.peak_bytes, 0, 0))
    recomputed, most = sum(mode != Mode() for mode in step.plan.modes.values()), min(int(4.8 / each), 7)
    assert not step.plan.is_plain and most - 1 <= recomputed <= most
    assert step.seconds == pytest.approx(24 + each * recomputed)


def test_a_cap_of_no_memory_is_not_taken_for_no_cap():
    world = made(flat)
    program = capture(lambda x: finish(world, world.model(x).sum()), world.batches[0])
    with pytest.raises(InputError, match="cap on memory"):
        plan_program(program, "l4", max_memory=0)


def test_a_second_pass_on_a_small_batch_does_not_make_the_first_cheap():
    with torch.device("meta"):
        model = nn.Sequential(*(nn.Sequential(nn.Linear(1024, 1024), nn.GELU()) for _ in range(4)))
        program = capture(lambda x: (model(x).sum() + model(x[:8]).sum()).backward(), torch.ones(8192, 1024))
    assert plan_program(program, "l4", max_overhead=0.1).overhead > -0.2


def peak_of(function):
    """Asks PyTorch's allocator, which knows nothing of the plan."""
    if DEVICE == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        function()
        return torch.cuda.max_memory_allocated() - before
    with warnings.catch_warnings(action="ignore"), torch.profiler.profile(profile_memory=True) as profile:
        function()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return max(itertools.accumulate(event.nbytes() for event in events if event.name() == "[memory]"))


@pytest.mark.parametrize("has_blocks", [False, True])
def test_the_memory_is_really_saved(has_blocks):
    def network():
        return _wide_layers() if has_blocks else nn.Sequential(*itertools.chain(*_wide_layers()))

    world = made(network)
    train = functools.partial(
        lambda x: finish(world, world.model(x).square().mean()), torch.randn(4096, 64, device=DEVICE)
    )
    train()
    plain_peak = peak_of(train)
    others = torch.cuda.memory_allocated() if DEVICE == "cuda" else 0
    step = planned(train, max_memory=int(others + 0.45 * plain_peak), exact=True)
    for _ in range(6):
        step()
    assert peak_of(step) < 0.55 * plain_peak
    assert step.peak_bytes <= others + 0.45 * plain_peak


def _wide_layers():
    return nn.Sequential(*(nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.Softsign()) for _ in range(12)))


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = _wide_layers()

    def forward(self, x, drop=0.0):
        for layer in self.layers:
            x = x if random.random() < drop else layer(x)
        return x


def _unfreezing(world, x, call):
    world.model.layers[:9].requires_grad_(call >= 20)
    return world.model(x)


CHANGES = {
    "unfreezing": _unfreezing,
    "a second model": lambda world, x, call: world.model(world.other(x) if call >= 20 else x),
    "a new root": lambda world, x, call: (world.wrapped if call >= 20 else world.model)(x),
    "a root in each call": lambda world, x, call: nn.Sequential(*world.model.layers)(x),
    "more passes": lambda world, x, call: sum(world.model(x) for _ in range(2 if call >= 20 else 1)),
    "layer drop": lambda world, x, call: world.model(x, drop=0.25 * (call < 45)),
    **{
        f"no backward pass in call {skipped}": lambda world, x, call, skipped=skipped: (
            world.model(x).detach() if call == skipped else world.model(x)
        )
        for skipped in range(4)
    },
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_cap_on_memory_holds_when_the_trained_layers_change(change):
    world, calls, x = made(Stack), itertools.count(), torch.randn(4096, 64, device=DEVICE)
    world.other, world.wrapped = Stack().to(DEVICE), nn.Sequential(world.model, nn.Tanh())

    def train():
        if (loss := CHANGES[change](world, x, next(calls)).square().mean()).requires_grad:
            finish(world, loss)

    # A plain layer saves 4 MiB, and a recomputed one 1 MiB. The allocator also counts 5 MiB of temporaries.
    room = (36 if change in ("a second model", "more passes") else 24) * 2**20
    finish(world, world.model(x).mean())
    step = planned(
        train, max_memory=room + (torch.cuda.memory_allocated() if DEVICE == "cuda" else 0), exact=True
    )
    for _ in range(50):
        step()
    assert step.is_steady and peak_of(step) < room + 5 * 2**20


@pytest.mark.filterwarnings("ignore:max_overhead")
@pytest.mark.skipif(DEVICE == "cuda", reason="a real pool would outweigh such small layers")
def test_one_large_batch_does_not_take_the_cuda_graphs_from_the_usual_ones(graphing, monkeypatch):
    def favouring_graphs(calls):
        found = costs_in(calls)
        for costs in (each for each in found.values() if GRAPHED in each):
            costs[GRAPHED] = costs[GRAPHED]._replace(forward_seconds=0.0, backward_seconds=0.0)
        return found

    monkeypatch.setattr(parts, "HOST_BOUND_SECONDS", math.inf)
    monkeypatch.setattr(profiling, "costs_in", favouring_graphs)
    step, _, x = settled(_branching, max_overhead=100.0)
    step(torch.cat([x, x[:1]]))
    step(x)
    keys = [key for cache in step._model.graphs.values() for key in cache.graphs]
    assert keys and all((x.shape, x.stride(), True) in key for key in keys)


def test_the_manuals_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "book/manual/less-memory.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", text, re.S)[1], {})
    saving, overhead = map(float, capsys.readouterr().out.split()[:2])
    assert saving > 0.1 and overhead <= 0.16


def test_a_replica_for_data_parallel_uses_its_own_weights():
    model, x = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)), torch.randn(2, 4)

    def step():
        model(x).sum().backward()
        replica = model[0]._replicate_for_data_parallel()
        replica.weight, replica.bias = torch.zeros(4, 4), torch.ones(4)
        return replica(x)

    run = planned(step)
    assert all(torch.equal(run(), torch.ones(2, 4)) for _ in range(3))
