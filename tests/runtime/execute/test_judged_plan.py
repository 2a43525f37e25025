"""Graphs whose best plan can be worked out by hand. Each task takes 1 s."""

import pytest

from memorywall import InputError, Link, TaskGraph, make_plan
from memorywall.plan import search
from memorywall.plan.problem import LinkRates
from memorywall.runtime.execute import link_rates
from memorywall.runtime.execute.executor import write_script
from memorywall.runtime.execute.judged_plan import forecast_seconds, judged_plan

SIZE = 1024


@pytest.fixture(autouse=True)
def short_search(monkeypatch):
    monkeypatch.setattr(search, "_TRIALS", 30)
    monkeypatch.setattr(search, "_SWEEP_TRIALS", 5)


def stream(updating, size=SIZE):
    """Twenty tasks, each with an array of its own."""
    graph = TaskGraph()
    for i in range(20):
        array = graph.add_array(f"a{i}", size, input=True, output=updating)
        graph.add_task(f"t{i}", 1.0, reads=[array], writes=[array] * updating)
    return graph


def rates(alone, shared):
    """From the seconds that one copy takes."""
    return LinkRates(*(Link(SIZE / seconds, SIZE / seconds) for seconds in (alone, shared)))


def overhead(graph, plan, link):
    return forecast_seconds(graph, write_script(graph, plan), link) / 20 - 1


def test_a_program_that_only_fetches_is_not_held_to_the_shared_rate():
    # Two arrays hide every fetch. At 2 s each, only 9 arrive between the first task and the last.
    graph, link = stream(updating=False), rates(1, 2)
    assert judged_plan(graph, link).peak_bytes == 2 * SIZE
    assert make_plan(graph, link.shared).plan.peak_bytes == 11 * SIZE


def test_a_program_that_copies_both_ways_is_not_trusted_to_the_faster_rate():
    graph, link = stream(updating=True), rates(1, 3)
    bold, safe = (make_plan(graph, it, max_overhead=0.1).plan for it in link)
    plan = judged_plan(graph, link, max_overhead=0.1)
    assert overhead(graph, plan, link) <= 0.1 < overhead(graph, bold, link)
    assert bold.peak_bytes < plan.peak_bytes <= safe.peak_bytes


@pytest.mark.parametrize(("cap", "held"), [(0, 20), (0.01, 14), (0.02, 7), (0.03, 2)])
def test_hidden_copies_still_count_against_the_cap(cap, held):
    # A fetch of 1 s is allowed 0.03 s, so 1% of 20 s pays for 6 of them, and 2% for 13.
    assert judged_plan(stream(updating=False), rates(1, 1), max_overhead=cap).peak_bytes == held * SIZE


def test_a_cap_on_memory_holds_for_the_allocation():
    # An array of 600 bytes takes 1,024 when aligned, so 3,100 bytes hold three of them and not five.
    graph, link = stream(updating=False, size=600), rates(9, 9)
    assert write_script(graph, judged_plan(graph, link, max_memory=3100)).device_bytes in (2048, 3072)
    with pytest.raises(InputError, match="needs 1,024 bytes, more than the cap of 700"):
        judged_plan(graph, link, max_memory=700)


def test_both_caps_are_kept_or_refused():
    graph, link = stream(updating=False), rates(1, 1)
    assert judged_plan(graph, link, max_overhead=0.04, max_memory=5 * SIZE).peak_bytes == 2 * SIZE
    # With room for one array, 19 fetches are waited for, and allowed 3% more.
    with pytest.raises(InputError, match=r"needs 2 KiB within the cap on time, or 97.85% more time"):
        judged_plan(graph, link, max_overhead=0.04, max_memory=SIZE)
    with pytest.raises(InputError, match="task 't0' needs 1 KiB"):
        judged_plan(graph, link, max_memory=10)
    with pytest.raises(InputError, match="the cap on overhead"):
        judged_plan(graph, link, max_overhead=-1)


@pytest.mark.parametrize(("size", "copied"), [(SIZE, 2**25), (2**31, 2**28)])
def test_the_link_is_timed_with_long_copies_for_long_arrays(monkeypatch, size, copied):
    monkeypatch.setattr(link_rates, "measure_link", lambda backend, copy_bytes: copy_bytes)
    assert link_rates.link_for(None, stream(updating=False, size=size)) == copied
