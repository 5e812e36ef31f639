"""Strategies played against a table of real scores. Compute is counted from the table, and nothing is timed."""

import math
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from benchmarks.replay.player import Replay
from benchmarks.replay.tables import RECIPES, Table
from ktgraph.searching.strategies import STRATEGIES
from ktgraph.searching.strategies.base import Allowance

table = cache(Table)


def played(strategy, budget, seed=0, name="collaborative"):
    replay = Replay(table(name), STRATEGIES[strategy], seed)
    replay.search(budget)
    return replay


@pytest.mark.parametrize("name", RECIPES)
def test_a_table_has_every_graph_of_its_space(name):
    assert table(name).rows.keys() == table(name).graphs.keys()


@pytest.mark.parametrize("strategy", ["auto", "tpe", "asha", "random"])
def test_a_strategy_spends_its_budget_and_never_sees_the_seeds_that_score_it(strategy):
    replay = played(strategy, 40)
    assert replay.spent == pytest.approx(40, rel=0.2)  # how many a wave prunes is known only afterwards
    used = {replay.table_seeds[trial.seed] for trial in replay.state.searched.values()}
    assert len(used) == (3 if strategy == "auto" else 1)
    assert not (used | set(replay.final_seeds)) & set(replay.unseen_seeds)


def test_auto_finds_a_better_graph_than_asha_does_with_four_times_the_compute():
    auto, asha = (
        np.mean([played(strategy, budget, seed).pick(1)[1] for seed in range(6)])
        for strategy, budget in (("auto", 35), ("asha", 140))
    )
    assert auto > asha


def test_tpe_learns_where_the_good_graphs_are_and_hyperband_prunes():
    replay, worth = played("tpe", 70), table("collaborative").full.mean(0)
    trials = list(replay.state.searched.values())
    values = [worth[replay.table.rows[trial.graph_key]] for trial in trials]
    assert np.mean(values[-30:]) > np.quantile(worth, 0.5) > np.mean(worth)
    assert {trial.reached for trial in trials} == {12, 36, 108}


@pytest.mark.parametrize("strategy", ["auto", "tpe"])
def test_a_strategy_goes_on_from_another_ones_state(strategy):
    replay = played("asha", 15)
    before = len(replay.state.searched)
    replay.strategy = STRATEGIES[strategy](replay.state)
    replay.search(30)
    assert len(replay.state.searched) > before
    assert replay.spent == pytest.approx(30, rel=0.1)


def test_a_resumed_auto_has_the_leaders_and_the_next_wave_of_one_that_never_stopped():
    replay, left = played("auto", 30), Allowance(math.inf, math.inf, lambda graph, steps: steps)
    resumed = STRATEGIES["auto"](replace(replay.state))
    assert list(resumed.leaders())[:6] == list(replay.strategy.leaders())[:6]
    assert resumed.ask(left) == replay.strategy.ask(left)


def test_autos_draws_are_the_uniform_ones_whatever_the_scores():
    replay = played("auto", 60)
    drawn = {trial.graph_key for trial in replay.state.searched.values() if trial.origin == "uniform"}
    uniform = {replay.strategy.draw(36, number).key for number in range(replay.state.draws)}
    assert len(drawn) > 12
    assert drawn <= uniform <= replay.state.tried


@pytest.mark.parametrize(("teachers", "seeds"), [(1, {1, 100_001, 200_001}), (1000, {1})])
def test_auto_keeps_to_its_own_seed_where_new_teachers_would_cost_too_much(teachers, seeds):
    replay = Replay(table("heads"), STRATEGIES["auto"], 1)
    for _ in range(6):
        replay.run(replay.strategy.ask(Allowance(100, math.inf, replay.cost, lambda graphs, seed: teachers)))
    assert {trial.seed for trial in replay.state.searched.values()} == seeds
