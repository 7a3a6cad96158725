"""The papers' lemmas that no function implements, and the page that maps the papers to the code."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.linalg import inv, matrix_power
from numpy.testing import assert_allclose

from td_agents import TD, Lambda, LambdaMu, Mixture, NStep, PerEpisode, Table, analyze
from td_envs import random_chain, random_walk

ROOT = Path(__file__).parents[3]
EYE = np.eye(6)


@pytest.fixture(params=range(5))
def chain(request):
    return random_chain(6, n_successors=2, seed=request.param)


def parts(chain):
    """Q and D."""
    q = chain.transitions.toarray()[:6, :6]
    return q, np.diag(chain.start[:6] @ inv(EYE - q))


def positive(matrix):
    return np.linalg.eigvalsh(matrix + matrix.T).min() > 0


def mean_matrix(chain, weighting):
    return analyze(chain, TD(weighting, 0.1)).matrix


def test_the_facts_about_absorbing_chains():
    walk = random_walk(6, p_right=0.4, left=-2, right=3)
    t = walk.transitions.toarray()
    q, r, b = t[1:7, 1:7], t[1:7, [0, 7]], walk.absorption_probabilities()[1:7]
    assert_allclose(walk.visits()[1:7], walk.start[1:7] @ inv(EYE - q))
    assert_allclose((EYE - q) @ b, r, atol=1e-12)
    assert_allclose(matrix_power(t, 1000)[1:7, [0, 7]], b)
    assert_allclose(walk.values()[1:7], b @ [-2, 3])


@pytest.mark.parametrize(("t", "k"), [(0, 1), (2, 3)])
def test_lemmas_1_and_2(chain, t, k):
    q, _ = parts(chain)
    only = np.zeros((t + 1, k))
    only[t, k - 1] = 1
    expected = np.diag(chain.start[:6] @ matrix_power(q, t)) @ (EYE - matrix_power(q, k))
    assert_allclose(mean_matrix(chain, Table(only)), expected, atol=1e-12)


def test_the_closed_forms_of_the_mean_matrix(chain):
    q, d = parts(chain)
    for weighting, f in [
        (Lambda(0.6), EYE - 0.4 * q @ inv(EYE - 0.6 * q)),
        (LambdaMu(0.6, 0.3), (EYE - q) @ inv(EYE - 0.6 * q) @ inv(EYE - 0.3 * q)),
        (Mixture([0.7, 0.3]), 0.7 * (EYE - q) + 0.3 * (EYE - q @ q)),
        (NStep(3), EYE - q @ q @ q),
    ]:
        assert_allclose(mean_matrix(chain, weighting), d @ f, atol=1e-12)


def test_q_is_a_contraction_in_the_d_norm(chain):
    q, d = parts(chain)
    assert (inv(d) @ q.T @ d).sum(axis=1).max() <= 1 + 1e-12
    assert np.linalg.norm(d**0.5 @ q @ inv(d**0.5), 2) <= 1 + 1e-12


def test_the_invertible_cone_is_positive(chain):
    q, d = parts(chain)
    minus, plus = ([EYE + sign * matrix_power(q, k) for k in (1, 2, 5)] for sign in (-1, 1))
    cone = [*minus, *plus, 0.2 * minus[0] + 3 * minus[2], inv(inv(minus[1]) + 2 * plus[0])]
    assert all(positive(d @ f) and positive(d @ inv(f)) for f in cone)


@pytest.mark.parametrize("norm", [0.99, 1.01])
@pytest.mark.parametrize("z", [1, np.exp(2j)])
def test_the_cayley_transform(norm, z):
    x = np.random.default_rng(0).normal(size=(6, 6))
    x *= norm / np.linalg.norm(x, 2)
    transform = (z * EYE - x) @ inv(z * EYE + x)
    assert (np.linalg.eigvalsh(transform + transform.conj().T).min() > 0) == (norm < 1)


@pytest.mark.parametrize("weighting", [Lambda(-0.5), LambdaMu(0.6, 0.3), Mixture([0.7, 0.3])])
def test_steps_that_fall_like_1_over_n_converge(weighting):
    walk, agent = random_walk(5), TD(weighting, PerEpisode(0.1, delay=50))
    analysis = analyze(walk, agent)
    assert analysis.converges_with_probability_one
    assert np.divide(*analysis.mse(2000)[[999, 1999]]) > 1.8  # the error halves
    agent.learn(walk.sample(200_000, seed=0))
    assert_allclose(agent.predict(range(1, 6)), walk.values()[1:6], atol=0.01)


def test_clipping_can_stop_convergence():
    a, free, clipped = np.array([[2, -8], [0.5, -1]]), np.ones(2), np.ones(2)
    for n in range(1, 20_000):
        free, clipped = free - a @ free / n, np.clip(clipped - a @ clipped / n, -1, 1)
    assert np.abs(free).max() < 0.2
    assert_allclose(clipped, [1, 1])


def test_the_map_names_only_tests_that_exist():
    sources = "".join(path.read_text("utf-8") for path in ROOT.glob("tests/**/test_*.py"))
    named = re.findall(r"`(test_\w+)`", (ROOT / "docs/papers.md").read_text("utf-8"))
    assert named
    assert [name for name in named if f"def {name}(" not in sources] == []
