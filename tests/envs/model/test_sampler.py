import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from td_envs import Chain, boyan, random_chain, random_walk
from td_envs.compiled import thread_map
from td_envs.model import sampler


def assert_same(a, b):
    for name in "observations", "rewards", "offsets", "terminated":
        assert_array_equal(getattr(a, name), getattr(b, name))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.integers(1, 30),
    st.sampled_from([0.002, 0.3, 1.0]),
    st.sampled_from([0, 1, 2, 31, 33, 200, 2500]),
    st.sampled_from([None, 1, 2, 50, 2**70]),
)
def test_episodes_are_paths_of_the_chain(n_states, p_end, n_episodes, max_steps):
    chain = random_chain(n_states, p_end=p_end)
    episodes = chain.sample(n_episodes, seed=n_states, max_steps=max_steps)
    seen, (places, ends) = episodes.observations, episodes.steps()
    assert len(episodes) == n_episodes
    assert len(seen) == episodes.n_steps + n_episodes
    by_reward = np.argsort(chain.edges.reward)  # every move has a reward of its own
    moves = by_reward[np.searchsorted(chain.edges.reward[by_reward], episodes.rewards)]
    assert_array_equal(chain.edges.reward[moves], episodes.rewards)
    assert_array_equal(chain.edges.source[moves], seen[places])
    assert_array_equal(chain.edges.target[moves], seen[places + 1])
    assert_array_equal(chain.absorbing[seen[places + 1]], ends)
    assert all(length == max_steps for length in episodes.lengths[~episodes.terminated].tolist())
    assert all(1 <= length <= (max_steps or np.inf) for length in episodes.lengths.tolist())


def test_moves_and_starts_have_the_right_frequencies():
    rng = np.random.default_rng(0)
    matrix, start = rng.dirichlet(np.ones(12), 12), np.append(rng.dirichlet(np.ones(11)), 0)
    episodes = Chain(matrix, absorbing=[11], start=start).sample(100_000, seed=1)
    seen, places = episodes.observations, episodes.steps()[0]
    counts = np.bincount(12 * seen[places] + seen[places + 1]).reshape(11, 12)
    expected = counts.sum(axis=1, keepdims=True) * matrix[:11]
    assert stats.chisquare(counts.ravel(), expected.ravel(), ddof=10).pvalue > 1e-3
    firsts = np.bincount(seen[episodes.first_places])
    assert stats.chisquare(firsts, 100_000 * start[:11]).pvalue > 1e-3


def test_returns_have_the_exact_mean_and_variance_and_are_independent():
    chain, n = random_walk(9, left=-1, p_right=0.55, noise=0.7), 100_000
    episodes = chain.sample(n, seed=0)
    returns, variance = episodes.returns(0.95), chain.return_variance(0.95)[5]
    assert abs(returns.mean() - chain.values(0.95)[5]) < 4 * np.sqrt(variance / n)
    assert_allclose(returns.var(), variance, rtol=0.03)
    other = chain.sample(n, seed=1).lengths
    for a, b in (returns[1:], returns[:-1]), (other[1:], other[:-1]), (episodes.lengths, other):
        assert abs(np.corrcoef(a, b)[0, 1]) < 4 / np.sqrt(n)


def test_noise_is_gaussian():
    chain = Chain([[0, 1], [0, 1]], terminal_values=[0, 3], terminal_noise=[0, 2])
    assert stats.kstest(chain.sample(50_000, seed=0).rewards, stats.norm(3, 2).cdf).pvalue > 1e-3


def test_the_alias_table_keeps_rare_moves():
    chances = np.array([1e-15, 0.3, 1e-9, 0.7 - 1e-9 - 1e-15])
    chain = Chain.from_edges([0] * 4, [1] * 4, chances, absorbing=[False, True])
    slots = chain.alias_table.slots[:4]
    keep = slots["keep"] / 2.0**64
    assert_allclose((keep + np.bincount(slots["alias"], 1 - keep, 4)) / 4, chances, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "value"), [("THREADS", 1), ("THREADS", 5), ("_MAX_TAPE", 999), ("_MAX_TAPED_STEPS", 0)]
)
def test_how_the_work_is_divided_changes_nothing(name, value, monkeypatch):
    chain = random_chain(noise=1.0)
    expected = chain.sample(6000, seed=3, max_steps=30)
    monkeypatch.setattr(sampler, name, value)
    assert_same(chain.sample(6000, seed=3, max_steps=30), expected)


def test_a_longer_sample_begins_with_the_shorter_one():
    chain = random_walk(noise=1.0)
    assert_same(chain.sample(5000, seed=3)[:70], chain.sample(70, seed=3))


def test_a_generator_moves_on_and_the_global_state_does_not():
    before, rng = np.random.get_state()[1].copy(), np.random.default_rng(0)  # noqa: NPY002
    first, second = (boyan().sample(50, seed=rng).offsets.tolist() for _ in range(2))
    assert first != second
    assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002


def test_a_chain_that_never_ends_needs_a_limit():
    cycle = Chain([[0, 1], [1, 0]], start=0)
    with pytest.raises(ValueError, match="states 0, 1 never absorb; pass max_steps"):
        cycle.sample(1)
    assert_array_equal(cycle.sample(1, max_steps=10**6).observations, np.arange(10**6 + 1) % 2)


def test_a_chain_that_almost_never_ends_is_refused(monkeypatch):
    monkeypatch.setattr(sampler, "MAX_SAMPLE_STEPS", 100_000)
    with pytest.raises(ValueError, match="more than 100,000 steps"):
        Chain([[1, 1e-15], [0, 1]]).sample(3, seed=0)


def test_thread_map_keeps_the_order_and_may_be_nested():
    assert thread_map(abs, []) == []
    assert thread_map(lambda n: sum(thread_map(abs, range(n))), range(6)) == [0, 0, 1, 3, 6, 10]
