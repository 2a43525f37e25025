"""The planner of training steps, on a profile that is small enough to follow by hand."""

import random

import pytest

from memorywall.plan.training.parts import (
    COMPILED,
    FULL,
    GRAPHED,
    PLAIN,
    Mode,
    planned_blocks,
    repeated_blocks,
)
from memorywall.plan.training.planner import StepPlanner, UnreachableError
from memorywall.plan.training.profile import Cost, Observation, Profile, Segment, Stage, Update

BLOCKS, BASE = 8, 1000
# A block saves 100 bytes and takes 3 s, or else saves 10 and takes 4 s, with 90 more while it is recomputed.
COSTS = {PLAIN: Cost(1, 2, 100, 100, 0), Mode(FULL): Cost(1, 3, 10, 10, 90)}


def profile(link_rate=None, update=Update(per_call=0.0), costs=COSTS):  # noqa: B008
    stages = [Stage(str(number), "block", PLAIN, 100) for number in range(BLOCKS)]
    forward = [Segment("forward", n, 1, BASE + 100 * n, BASE + 100 * (n + 1)) for n in range(BLOCKS)]
    backward = [Segment("backward", n, 2, *[BASE + 100 * (n + 1)] * 2) for n in reversed(range(BLOCKS))]
    call = Observation(stages, forward + backward)
    return Profile(call, {"block": costs}, update, 24 + update.seconds, BASE + 800, link_rate)


@pytest.mark.parametrize(("cap", "recomputed"), [(0.0, 0), (0.11, 2), (0.2, 4), (1.0, 7)])
def test_the_first_blocks_are_recomputed_and_never_the_last(cap, recomputed):
    plan = StepPlanner(profile()).plan(cap, None)
    assert [block for block, mode in plan.modes.items() if mode != PLAIN] == list(map(str, range(recomputed)))
    assert (plan.seconds, plan.peak_bytes) == (24 + recomputed, BASE + 800 - 90 * recomputed)


def test_a_cap_on_memory_gets_the_fastest_plan_or_says_what_is_needed():
    planner = StepPlanner(profile())
    assert planner.plan(None, 1600).seconds == 27
    with pytest.raises(UnreachableError, match="smallest needs") as refusal:
        planner.plan(None, 1100)
    assert refusal.value.nearest.peak_bytes == BASE + 170


def test_state_that_is_streamed_costs_its_time_on_the_link():
    update = Update(seconds=1, peak_bytes=BASE, state_bytes=640, chunk_bytes=0)
    slow = profile(link_rate=1.0, update=update)
    plan = StepPlanner(slow.only("keep")).plan(4.0, None)
    assert (plan.state_share * 640, plan.seconds, plan.peak_bytes) == (90, 114, BASE + 710)


@pytest.mark.parametrize("seed", range(20))
def test_a_replay_of_the_copies_takes_no_more_memory_or_time_than_the_forecast(seed):
    choices = random.Random(seed)
    rate = choices.choice([30, 70, 150, 1000])
    plan = StepPlanner(profile(rate, costs={PLAIN: COSTS[PLAIN]})).plan(choices.uniform(0.05, 0.8), None)
    now = storing = fetching = 0.0
    held, peak, ready = BASE, 0, {}
    for place, (role, stage, seconds, *_) in enumerate(profile().call.segments):
        for number, move in reversed(list(plan.moves.items())):
            if move.release == place:
                now, held = max(now, ready[number]), held - 100
        for number, move in reversed(list(plan.moves.items())):
            if move.prefetch == place:
                ready[number] = fetching = max(now, fetching) + 100 / rate
                held += 100
        if role == "forward":
            now, held = now + seconds, held + 100
            if stage in plan.moves:
                ready[stage] = storing = max(now, storing) + 100 / rate
        peak = max(peak, held)
        if role == "backward":
            now, held = max(now, ready.get(stage, 0)) + seconds, held - 100
    assert plan.moves and peak == plan.peak_bytes and now <= plan.seconds * 1.03


@pytest.mark.parametrize(
    ("paths", "blocks"),
    [
        (["embed", "h.0.attn", "h.0.experts.0.up", "h.1.attn", "head"], ["h.0", "h.1"]),
        (
            [f"stages.{a}.layers.{b}.conv" for a in "01" for b in "01"],
            [f"stages.{a}.layers.{b}" for a in "01" for b in "01"],
        ),
        (["0", "1", "2"], []),
    ],
)
def test_blocks_are_the_outermost_numbered_modules_unless_those_are_stages(paths, blocks):
    assert repeated_blocks(paths) == blocks


@pytest.mark.parametrize(("norm", "stem"), [(True, ["net.stem"]), (False, [])])
def test_a_stem_with_a_batch_norm_is_a_block_too(norm, stem):
    modules = {"net.stem.inner.conv": False, "net.stem.inner.norm": norm}
    modules |= {f"net.layers.{place}.norm": True for place in "01"} | {"head.norm": True}
    assert planned_blocks(modules) == [*stem, "net.layers.0", "net.layers.1"]


def test_a_late_plan_gives_way_to_one_that_saves_less_and_not_to_the_plain_step():
    planner = StepPlanner(own := profile(None))
    first = planner.plan(0.16, None)
    late = {first.key: 0.2 * own.plain_seconds}
    assert first.peak_bytes < planner.plan(0.16, None, late).peak_bytes < own.plain_bytes


@pytest.mark.parametrize(("cap", "mode", "peak"), [(0.05, GRAPHED, 1170 + 200), (1.0, COMPILED, 1170)])
def test_cuda_graphs_are_used_only_where_their_time_is_worth_their_pool(cap, mode, peak):
    slow, replayed = Cost(2, 3, 10, 10, 90), Cost(1, 2.01, 10, 10, 90, pool_bytes=200)
    plan = StepPlanner(profile(costs={PLAIN: COSTS[PLAIN], COMPILED: slow, GRAPHED: replayed})).plan(
        cap, None
    )
    assert (plan.modes["0"], plan.peak_bytes) == (mode, peak)


def test_the_gpu_waits_for_a_slow_host_only_once_the_host_has_lost_its_lead():
    # Seven forward passes lose 1 s each. The last block gains 1 s and 2 s, and each other backward pass 1 s.
    costs = {PLAIN: COSTS[PLAIN], Mode(FULL): COSTS[Mode(FULL)]._replace(host_seconds=2)}
    assert StepPlanner(profile(costs=costs)).plan(1.0, None).seconds == 24 + 7 + 7
    costs[Mode(FULL)] = costs[Mode(FULL)]._replace(host_seconds=3.25)
    assert StepPlanner(profile(costs=costs)).plan(1.0, None).seconds == 24 + 7 + 7 * 2.25
