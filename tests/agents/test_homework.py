"""The checker passes textbook code, and catches the slips that students make."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from td_agents import TD, Lambda, MonteCarlo, NStep, PerEpisode, TrueOnlineTD, check_homework
from td_envs import Chain, features, random_walk

ONLINE = TD(Lambda(0.5), 0.25, gamma=0.9, update="online")


def traces(values, states, rewards, alpha, lam, gamma, replacing=False):
    trace = np.zeros(len(values))
    for state, reward, after in zip(states, rewards, states[1:], strict=False):
        trace *= gamma * lam
        trace[state] = 1 if replacing else trace[state] + 1
        values += alpha * (reward + gamma * values[after] - values[state]) * trace
    return values


def n_step(values, states, rewards, alpha, n):
    for t in range(len(rewards)):
        target = sum(rewards[t : t + n]) + values[states[min(t + n, len(rewards))]]
        values[states[t]] += alpha * (target - values[states[t]])


class Averages:
    def __init__(self):
        self.returns = {}

    def learn(self, episodes):
        for episode in episodes:
            for t, state in enumerate(episode.observations[:-1]):
                self.returns.setdefault(state, []).append(episode.rewards[t:].sum())

    def predict(self, states):
        return [np.mean(self.returns.get(state, 0)) for state in states]


@settings(derandomize=True, deadline=None, max_examples=2)
@given(st.floats(0, 1), st.floats(0, 1), st.floats(-1, 1))
def test_textbook_traces_pass(lam, gamma, initial):
    method = TD(Lambda(lam), 0.05, gamma=gamma, initial=initial, update="online")
    report = check_homework(traces, method)
    assert report
    assert report.trials > 500


def test_a_falling_step_is_passed_for_each_episode():
    assert check_homework(traces, TD(Lambda(0.5), PerEpisode(0.1), update="online"))


def test_replacing_traces_need_a_revisit():
    report = check_homework(lambda v, s, r: traces(v, s, r, 0.25, 0.5, 0.9, True), ONLINE)
    [episode] = report.episodes
    assert episode.observations.tolist() == [0, 0, 3]
    # Rewards 2 and 1: V is 0.5 after the first step, and then δ = 0.5 meets a trace of 1.45 or 1.
    assert report.table["expected"][0] == pytest.approx(0.5 + 0.25 * 0.5 * 1.45)
    assert report.table["yours"][0] == pytest.approx(0.5 + 0.25 * 0.5)
    assert "0.68125        0.625  <-" in repr(report)


def test_names_the_method_that_was_written_instead():
    assert "update='online'" in check_homework(traces, TD(Lambda(0.5), 0.1)).hint
    assert "update='online'" in check_homework(traces, TrueOnlineTD(0.5, 0.1)).hint
    undiscounted = check_homework(lambda v, s, r: traces(v, s, r, 0.25, 0.5, 1), ONLINE)
    assert "gamma=1.0" in undiscounted.hint


def test_finds_a_difference_that_only_long_episodes_show():
    method = TD(NStep(20), 0.1, update="sequential")
    assert check_homework(n_step, method)
    report = check_homework(lambda v, s, r: n_step(v, s, r, 0.1, 21), method)
    assert report.episodes.lengths.tolist() == [21]
    assert "NStep(n=21)" in report.hint


def test_a_chain_limits_the_search_to_its_paths():
    def wrong(values, states, rewards):
        assert len(values) == 7
        return traces(values, states, rewards, 0.25, 0.5, 0.9, replacing=True)

    [episode] = check_homework(wrong, ONLINE, chain=random_walk(5)).episodes
    assert (len(episode), episode.observations[0], episode.observations[-1]) == (5, 3, 6)
    assert set(np.abs(np.diff(episode.observations))) == {1}


def test_truncation_is_tried_for_a_function_that_asks():
    def td_0(values, states, rewards, terminated, slip=False):
        for t, reward in enumerate(rewards):
            ends = t == len(rewards) - 1 and (terminated or slip)
            values[states[t]] += 0.5 * (
                reward + values[states[t + 1]] * (not ends) - values[states[t]]
            )

    method = TD(Lambda(0), 0.5, update="online")
    assert check_homework(td_0, method)
    report = check_homework(lambda v, s, r, terminated: td_0(v, s, r, terminated, True), method)
    assert not report.episodes[-1].terminated


@pytest.mark.parametrize("chain", [None, random_walk(5)])
def test_features(chain):
    def linear(w, states, rewards, alpha, features):
        x = features[states]
        return w + alpha * (rewards + x[1:] @ w - x[:-1] @ w) @ x[:-1]

    phi = features.dependent(random_walk(5))
    assert check_homework(linear, TD(Lambda(0), 0.01, features=phi), chain=chain)
    report = check_homework(linear, TD(Lambda(0.5), 0.01, features=phi), chain=chain)
    assert report.rows == ("weight 0", "weight 1", "weight 2")


def test_agents_as_instances_and_classes():
    assert check_homework(Averages(), MonteCarlo())
    [episode] = check_homework(Averages, MonteCarlo(first_visit=True)).episodes
    assert episode.observations.tolist() == [0, 0, 3]


def test_a_trace_that_outlives_the_episode():
    trace = np.zeros(4)

    def leaky(values, states, rewards):
        for state, reward, after in zip(states, rewards, states[1:], strict=False):
            trace[:] *= 0.45
            trace[state] += 1
            values += 0.25 * (reward + 0.9 * values[after] - values[state]) * trace

    assert "outlive" in check_homework(leaky, ONLINE).hint


@pytest.mark.parametrize(
    ("update", "shown"),
    [
        (lambda v, s, r: r[len(r)], "IndexError"),
        (lambda v, s, r: v[:2], "must have shape (4,)"),
        (lambda v, s, r: v * np.nan, "nan"),
    ],
)
def test_broken_code_fails_on_the_first_episode(update, shown):
    report = check_homework(update, ONLINE)
    assert not report
    assert report.episodes.n_steps == 1
    assert shown in repr(report)


def test_a_change_to_the_value_of_the_end_is_caught():
    def moves_the_end(values, states, rewards):
        traces(values, states, rewards, 0.25, 0.5, 0.9)
        values[states[-1]] = rewards[-1]

    assert len(check_homework(moves_the_end, ONLINE).episodes) == 2


def test_refusals():
    with pytest.raises(TypeError, match=r"weights, states, rewards.*'step'"):
        check_homework(lambda v, s, r, step: v, ONLINE)
    with pytest.raises(TypeError, match="method must be an agent"):
        check_homework(traces, Lambda(0.5))
    with pytest.raises(ValueError, match="step size of the exercise"):
        check_homework(traces, TD(Lambda(0.5)))
    with pytest.raises(ValueError, match="untrained"):
        check_homework(traces, TD(Lambda(0), 0.1).learn(random_walk().sample(1, seed=0)))
    with pytest.raises(ValueError, match="no episode of the chain ends"):
        check_homework(traces, ONLINE, chain=Chain([[0, 1], [1, 0]]))


def test_other_spellings_are_filled_in_and_unknown_ones_pointed_out():
    def spelt(values, states, rewards, step_size=0.7):
        for state, reward, after in zip(states, rewards, states[1:], strict=False):
            values[state] += step_size * (reward + values[after] - values[state])

    def unknown(values, states, rewards, eta=0.7):
        spelt(values, states, rewards, eta)

    method = TD(Lambda(0), 0.1, update="online")
    assert check_homework(spelt, method)
    assert "defaults for eta" in check_homework(unknown, method).hint
