import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from td_agents import (
    TD,
    DivergenceError,
    Filter,
    Lambda,
    LambdaMu,
    Mixture,
    NStep,
    Table,
    Weighting,
    analyze,
    certify,
    converges_everywhere,
    robustly_anti_stable,
)
from td_envs import Chain, random_chain

quick = settings(derandomize=True, deadline=None, max_examples=60)
weights = st.lists(st.integers(-6, 12).map(lambda c: c / 10), min_size=1, max_size=6)
discounts = st.sampled_from([1.0, 0.9, 0.5])


@pytest.mark.parametrize("gamma", [0, 0.5, 1 - 1e-9, 1])
def test_the_papers_methods_converge(gamma):
    levels = [0, 0.3, 0.9, 1 - 1e-9, 1]
    methods = [LambdaMu(lam, mu) for lam in levels for mu in levels]
    methods += [Lambda(-0.999), NStep(1), NStep(10**12), Mixture(np.linspace(1, 0, 50_000))]
    assert all(certify(method, gamma=gamma).converges for method in methods)


def test_the_boundary_is_sharp():
    assert certify(Mixture([4 / 3, -1 / 3])).counterexample is None
    assert certify(Mixture([4 / 3, -1 / 3])).converges
    barely = certify(Mixture([4 / 3 + 1e-10, -1 / 3 - 1e-10]))
    assert not barely.converges
    assert "too near the boundary" in str(barely)
    assert certify(Mixture([1.4, -0.4]), gamma=0.9).converges


@pytest.mark.parametrize(("c", "states"), [(2, 5), (1.4, 9), (1.334, 82)])
def test_counterexamples_are_small(c, states):
    assert certify(Mixture([c, 1 - c])).counterexample.live.sum() == states


@quick
@given(weights, discounts)
def test_the_verdict_is_the_sign_of_f_on_the_rim(c, gamma):
    z = gamma * np.exp(1j * np.linspace(0, np.pi, 20_001))
    f = sum(weight * (1 - z**k) for k, weight in enumerate(c, 1))
    assert converges_everywhere(Mixture(c), gamma) == (any(c) and f.real.min() > -1e-12)


@quick
@given(weights, discounts, st.integers(0, 1000))
def test_certified_is_stable_and_a_counterexample_is_not(c, gamma, seed):
    verdict = certify(Mixture(c), gamma=gamma)
    if verdict.converges:
        features = np.random.default_rng(seed).normal(size=(8, 3))
        agent = TD(Mixture(c), 0.01, gamma=gamma, features=features)
        analysis = analyze(random_chain(7, n_successors=1, p_end=0.02, seed=seed), agent)
        assert analysis.eigenvalues.real.min() > 0
        assert robustly_anti_stable(analysis.matrix)
    else:
        analysis = analyze(verdict.counterexample, TD(Mixture(c), 0.01, gamma=gamma))
        assert not analysis.stable
        assert_allclose(analysis.eigenvalues.real.min(), -verdict.growth_rate, atol=1e-8)


def test_the_real_agent_diverges_on_a_counterexample():
    weighting = Mixture([2, -1])
    verdict = certify(weighting)
    episodes = verdict.counterexample.sample(100_000, seed=0)
    sizes = [np.abs(TD(weighting, 0.01).learn(episodes[:n]).weights).max() for n in (1000, 3000)]
    assert np.log(sizes[1] / sizes[0]) > 0.5 * verdict.growth_rate * 0.01 * 2000
    with pytest.raises(DivergenceError):
        TD(weighting, 0.01).learn(episodes)
    assert np.abs(TD(Mixture([4 / 3, -1 / 3]), 0.01).learn(episodes).weights).max() < 10


def test_a_pole_on_the_rim_counts():
    class Falling(Weighting):  # f = (2 − 2.5z) / (1 − z) has real part 2.25 on the rim
        def filter(self, length=1):
            return Filter.of(1, 1, numerator=[2, -2.5])

    verdict = certify(Falling())
    assert not verdict.converges
    assert not analyze(verdict.counterexample, TD(Falling(), 0.1)).stable


def test_a_finite_table_leaves_late_states_unlearned():
    verdict = certify(Table([[1], [1]]))
    assert not verdict.converges
    agent = TD(Table([[1], [1]]), 0.5).learn(verdict.counterexample.sample(50, seed=0))
    assert_allclose(agent.predict([0, 1, 2]), [2, 1, 0])  # against 3, 2, 1
    assert not analyze(verdict.counterexample, agent).stable


def test_a_time_limit_is_outside_the_scope():
    assert "run to absorption" in str(certify(Lambda(0.5)))
    chain = Chain([[0, 1, 0], [0, 0, 1], [0, 0, 1]], start=0)
    analysis = analyze(chain, TD(Lambda(0.5), 0.1, features=[[1], [2], [0]]), max_steps=1)
    assert_allclose(analysis.matrix, [[-1]])
    assert (analysis.stable, analysis.max_step_size) == (False, 0)


def test_refusals():
    with pytest.raises(ValueError, match="function of t"):
        certify(Table(lambda t, k: 1, reach=1))
    with pytest.raises(ValueError, match="above the limit"):
        certify(Mixture(np.cos(np.arange(5000)) + 0.5))
    with pytest.raises(TypeError, match="expected a weighting"):
        certify(0.5)
    with pytest.raises(ValueError, match="square"):
        robustly_anti_stable([[1, 2]])


@pytest.mark.parametrize(
    ("matrix", "robust"),
    [
        ([[1, 2], [0, 1]], True),
        ([[1, -1], [1, 0]], True),
        ([[1e-20, 0], [0, 1]], True),
        ([[2, -8], [0.5, -1]], False),  # anti-stable, but not robustly
        ([[0, 1], [-1, 0]], False),  # KᵀAK ≠ 0
        ([[1, 0, 0], [0, 1, -1], [0, -1, 1]], False),  # dominant in one row only, and singular
        ([[0]], False),
    ],
)
def test_robust_anti_stability_against_its_definition(matrix, robust):
    roots = np.random.default_rng(0).normal(size=(300, len(matrix), len(matrix)))
    eigenvalues = np.linalg.eigvals(roots @ roots.mT @ matrix)
    assert robustly_anti_stable(matrix) == robust
    if np.abs(matrix)[0, 0] != 1e-20:  # beyond what sampling can resolve
        assert (eigenvalues.real.min() > 1e-10) == robust
