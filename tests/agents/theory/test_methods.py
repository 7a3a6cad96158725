"""The methods that are built from a chain, and projection onto bounds."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from td_agents import TD, Lambda, Mixture, Table, analyze, tune, unbiased_method
from td_envs import Chain, Episode, boyan, random_chain, random_walk


def final_values(chain, agent, n, runs):
    episodes, states = chain.sample(runs * n, seed=2), np.flatnonzero(chain.live)
    settings = {"gamma": agent.gamma, "initial": agent.initial}
    fresh = (TD(agent.weighting, agent.step_size, **settings) for _ in range(runs))
    return np.array(
        [a.learn(episodes[r * n : r * n + n]).predict(states) for r, a in enumerate(fresh)]
    )


def best_plain_mse(chain, n, **settings):
    def mse(x):
        return analyze(chain, TD(Lambda(x[0]), x[1], **settings)).mse(n)[-1]

    return optimize.minimize(mse, [0.5, 0.1], method="Nelder-Mead", bounds=[(0, 1), (0, 2)]).fun


@pytest.mark.parametrize(
    ("chain", "settings", "gain"),
    [
        (random_walk(19, left=-1), {}, 2.0),
        (boyan(), {}, 1.5),
        (random_chain(10, noise=0.5), {"gamma": 0.9, "initial": 1.0}, 1.0),
    ],
)
def test_tuning_beats_the_best_constant_step_in_simulation(chain, settings, gain):
    agent = tune(chain, episodes=10, **settings)
    assert agent.n_episodes == 0
    promised = analyze(chain, agent).mse(10)[-1]
    assert promised * gain < best_plain_mse(chain, 10, **settings)
    truth = chain.values(agent.gamma)[chain.live]
    errors = ((final_values(chain, agent, 10, 2000) - truth) ** 2).mean(axis=1)
    assert abs(errors.mean() - promised) < 4 * errors.std() / np.sqrt(len(errors))


def test_tuning_in_degenerate_cases():
    certain = Chain([[0, 1, 0], [0, 0, 1], [0, 0, 1]], terminal_values={2: 1}, start=0)
    assert analyze(certain, tune(certain, episodes=1)).mse(1)[0] < 1e-6
    unpaid = random_walk(3, right=0)
    assert analyze(unpaid, tune(unpaid, episodes=3)).mse(3)[-1] == 0
    with pytest.raises(ValueError, match="above the limit"):
        tune(random_walk(999), episodes=100)


@pytest.mark.parametrize("chain", [random_walk(5), random_walk(19), boyan(), random_chain(8)])
@pytest.mark.parametrize(("gamma", "last_time"), [(1, None), (0.9, 30)])
def test_the_unbiased_method_has_no_mean_error(chain, gamma, last_time):
    agent = unbiased_method(chain, gamma=gamma, last_time=last_time, initial=0.3)
    assert_allclose(analyze(chain, agent).mean_values(3), [chain.values(gamma)] * 3, atol=1e-7)


def test_the_real_unbiased_agent_is_right_on_average_after_one_episode():
    walk = random_walk(3)
    agent = unbiased_method(walk, initial=2.0)
    assert_allclose(agent.weighting.c(3), [-1, 0, 2], atol=1e-12)  # p(z) = z³ − z/2
    values = final_values(walk, agent, 1, 4000)
    allowed = 4 * values.std(axis=0) / np.sqrt(len(values))
    assert (np.abs(values.mean(axis=0) - [0.25, 0.5, 0.75]) < allowed).all()


def test_the_unbiased_method_refuses_what_it_cannot_do():
    for n in 51, 499:
        with pytest.raises(ValueError, match="float64 cannot hold"):
            unbiased_method(random_walk(n))
    with pytest.raises(ValueError, match="states 1, 5 are not visited"):
        unbiased_method(random_walk(5), last_time=1)


def test_bounds_clip_after_each_episode():
    episodes = random_walk(5).sample(30, seed=0)
    expected = np.full(7, 0.5)
    for episode in episodes:
        expected = TD(Lambda(0.9), 0.9, initial=expected).learn([episode]).weights.clip(0, 1)
    agent = TD(Lambda(0.9), 0.9, initial=0.5, bounds=(0, 1)).learn(episodes)
    assert_allclose(agent.weights, expected, atol=1e-12)
    assert np.abs(TD(Lambda(0.9), 0.9, initial=0.5).learn(episodes).weights).max() > 1


def test_safe_bounds_keep_convergence():
    walk = random_walk(5)
    agent = TD(Mixture([4 / 3, -1 / 3]), bounds=(0, 1)).learn(walk.sample(20_000, seed=0))
    assert_allclose(agent.predict(range(1, 6)), walk.values()[1:6], atol=0.03)


@pytest.mark.parametrize(
    "settings",
    [
        {"weighting": Mixture([1.4, -0.4])},
        {"weighting": Table([[1.0]])},
        {"weighting": Lambda(0), "features": np.ones((7, 2))},
    ],
)
def test_unsafe_bounds_are_refused(settings):
    with pytest.raises(ValueError, match="bounds"):
        TD(step_size=0.1, bounds=(0, 1), **settings)


def test_bounds_refuse_truncated_episodes():
    with pytest.raises(ValueError, match="truncated"):
        TD(Lambda(0), 0.1, bounds=(0, 1)).learn([Episode([1, 2], [0.0], terminated=False)])
