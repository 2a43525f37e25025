from itertools import pairwise, permutations, product

import numpy as np
import pytest

from memorywall._base.errors import InputError
from memorywall.plan import milp
from memorywall.plan.caps import Caps
from memorywall.plan.milp import Move, find_gaps, realise
from memorywall.plan.ordering import exact_order
from memorywall.plan.planner import make_plan
from memorywall.plan.problem import Problem
from memorywall.records.graph_file import Link

from .cases import PCIE, TILE, cholesky, random_graph


def overlap(problem, order):
    """The bytes that consecutive tasks share."""
    arrays, tasks = problem.graph.arrays, list(problem.graph.tasks.values())
    shared = (set(tasks[a].arrays) & set(tasks[b].arrays) for a, b in pairwise(order))
    return sum(arrays[name].bytes for names in shared for name in names)


@pytest.mark.parametrize(("tiles", "program", "best"), [(3, 7, 9), (4, 14, 19), (5, 25, 34)])
def test_the_exact_order_of_cholesky_shares_a_tile_at_every_step(tiles, program, best):
    problem = Problem(cholesky(tiles), PCIE)
    assert overlap(problem, np.arange(problem.tasks)) == program * TILE
    assert overlap(problem, exact_order(problem, 10**6)) == best * TILE


@pytest.mark.parametrize("seed", range(5))
def test_the_exact_order_is_the_best_of_all_orders(seed):
    problem = Problem(random_graph(seed, 6, 8), PCIE)
    edges = problem.edges.tolist()
    legal = [o for o in permutations(range(6)) if all(o.index(a) < o.index(b) for a, b in edges)]
    found = tuple(exact_order(problem, 10**6))
    assert found in legal
    assert overlap(problem, found) == max(overlap(problem, order) for order in legal)


def every_move(gap):
    if gap.after < 0:
        return [Move(), *(Move(None, slot) for slot in range(gap.before + 1))]
    gone = range(gap.after + 1, gap.before)
    return [Move(), *(Move(k, s) for k in gone for s in (range(k, gap.before + 1) if gap.read else [None]))]


@pytest.mark.parametrize("seed", range(6))
def test_the_milp_matches_brute_force(seed):
    problem, order = Problem(random_graph(seed, 4, 4), PCIE), np.arange(4)
    gaps = find_gaps(problem, order)
    plans = [realise(problem, order, gaps, moves) for moves in product(*map(every_move, gaps))]
    stall, least = 0.2 * problem.total_seconds, problem.lower_bound_bytes
    for caps in (Caps(0, None), Caps(stall, None), Caps(None, least + TILE), Caps(stall, least)):
        broken, *best = min(caps.rank(problem, plan) for plan in plans)
        found = milp.solve(problem, order, caps, lambda message: None)
        assert found.gap == 0
        assert found.plan is None if broken else caps.rank(problem, found.plan)[1:] == pytest.approx(best)


def test_a_search_that_is_cut_short_reports_its_gap(monkeypatch):
    def cut_short(*arguments, **options):
        result = solver(*arguments, **options)
        result.update(success=False, status=1, mip_gap=0.25)
        return result

    solver = milp.milp
    monkeypatch.setattr(milp, "milp", cut_short)
    assert make_plan(cholesky(3), PCIE, method="frugal").gap == 0.25


def test_the_papers_configuration_needs_three_tiles():
    outcome = make_plan(cholesky(4, side=25_600), Link(260e9, 260e9, 1e-5), method="frugal")
    assert (outcome.plan.peak_bytes, outcome.gap) == (3 * 25_600**2 * 8, 0)
    assert outcome.overhead <= 0.04


@pytest.mark.parametrize("seed", range(6))
def test_the_scalable_planner_is_within_five_points_of_the_milp(seed):
    graph, cap = random_graph(seed, 10, 8), (0.04, 0.3)[seed % 2]
    exact, scalable = (make_plan(graph, PCIE, max_overhead=cap, method=m) for m in ("frugal", "scalable"))
    assert scalable.saving >= exact.saving - 0.05


@pytest.mark.parametrize("seed", [*range(10), 149, 313, 349])  # the last three trip HiGHS's presolve
def test_a_cap_on_memory_holds_to_the_byte(seed):
    graph = random_graph(seed, 1 + seed % 9, 2 + seed % 7, extremes=True)
    least = Problem(graph, PCIE).lower_bound_bytes
    assert make_plan(graph, PCIE, max_memory=least, method="frugal").plan.peak_bytes == least


def test_a_large_graph_is_sent_to_the_other_method():
    with pytest.raises(InputError, match=r"up to \d+ tasks.*scalable"):
        make_plan(cholesky(6), PCIE, method="frugal")
