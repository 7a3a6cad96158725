import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from td_envs import Chain, ChainEnv, FixedPolicy, collect, random_chain, random_walk
from td_envs.environments import single


def test_play_has_the_exact_mean_and_variance():
    chain, n = random_chain(6, p_end=0.3, noise=1.0), 20_000
    returns, values = collect(ChainEnv(chain), n, seed=0).returns(), chain.values()
    mean = chain.start @ values
    variance = chain.start @ (chain.return_variance() + (values - mean) ** 2)
    assert abs(returns.mean() - mean) < 4 * np.sqrt(variance / n)
    assert_allclose(returns.var(), variance, rtol=0.06)


def test_reseeding_forgets_the_past_and_the_cache_changes_nothing(monkeypatch):
    env = ChainEnv(random_chain(noise=1.0))
    expected = collect(env, 50, seed=1).rewards
    assert_array_equal(collect(env, 50, seed=1).rewards, expected)
    monkeypatch.setattr(single, "_MAX_CACHED_MOVES", 8)
    env = ChainEnv(env.chain)
    assert_array_equal(collect(env, 50, seed=1).rewards, expected)
    assert len(env._rows) <= 2


def test_reset_to_a_chosen_state():
    env = ChainEnv(Chain(np.eye(3, k=1), state_rewards=[1, 2, 0], labels="abc", start="a"))
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)
    assert env.reset(options={"state": "b"}) == env.reset(options={"state": 1}) == (1, {})
    assert env.step(0) == (2, 2.0, True, False, {})
    assert env.step(0) == (2, 0.0, True, False, {})
    for state, message in ("c", "absorbing"), (3, "unknown state 3"), ("z", "unknown state 'z'"):
        with pytest.raises(ValueError, match=message):
            env.reset(options={"state": state})


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_features_are_fresh_rows(form):
    table = np.arange(14.0).reshape(7, 2)
    env = ChainEnv(random_walk(), features=form(table))
    env.reset(seed=0)[0][:] = -1
    assert_array_equal(env.reset()[0], table[3])
    assert_array_equal(env.step(0)[0], table[env.state])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": np.ones((5, 2))}, "each of the 7 states"),
        ({"features": np.full((7, 2), np.nan)}, "finite"),
        ({"render_mode": "movie"}, "render_mode"),
        ({"width": -1}, "width must be at least 1"),
    ],
)
def test_bad_options_name_their_cause(options, message):
    with pytest.raises(ValueError, match=message):
        ChainEnv(random_walk(), **options)


def test_rendering_marks_the_current_state():
    text = gym.make("td_envs/GridWorld-v0", width=3, height=2, start=4, render_mode="ansi")
    text.reset()
    assert text.render() == "# . .\n. @ #\nstate 4\n"
    env = ChainEnv(random_walk(), render_mode="rgb_array")
    env.reset()
    cells = env.render()[0, ::48].tolist()
    assert [cells.count(cell) for cell in cells] == [2, 4, 4, 1, 4, 4, 2]


def test_a_fixed_policy_plays_as_its_chain_predicts():
    policy = np.random.default_rng(0).dirichlet(np.ones(4), 16)
    env, n = FixedPolicy(gym.make("FrozenLake-v1"), policy), 1500
    lengths = collect(env, n, seed=0).lengths
    expected = Chain.from_env(env).absorption_times()[0]
    assert abs(lengths.mean() - expected) < 4 * lengths.std() / np.sqrt(n)


@pytest.mark.parametrize("name", ["FrozenLake-v1", "Blackjack-v1", "CartPole-v1"])
def test_a_fixed_policy_is_a_proper_environment(name):
    env = FixedPolicy(gym.make(name))
    assert env.action_space == gym.spaces.Discrete(1)
    with pytest.warns(UserWarning, match="unwrapped version|infinity"):
        check_env(env, skip_render_check=True)
    env.reset(seed=0)
    twin, remade = pickle.loads(pickle.dumps(env)), gym.make(env.spec)
    remade.reset(seed=0)
    expected = env.step(0)
    np.testing.assert_equal([twin.step(0), remade.step(0)], [expected] * 2)
    assert expected[4]["action"] in env.env.action_space
