"""Intervals and paired tests, in simulations whose true score is known, and against textbook cases."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.metrics import f1_score

from streamdistill.evaluation.metrics import Ratio
from streamdistill.evaluation.uncertainty import compare, interval

REPEATS = 400  # so a rate of 95% shows as 92% to 98%


def chances(chance, seeds, difficulties, seed_spread):
    """Examples differ in difficulty, and seeds in skill."""
    return expit(1 + difficulties + chance.normal(0, seed_spread, (seeds, 1)))


def accuracy(chance, right):
    return Ratio.mean_of(chance.random(len(right)) < right)


def by_word(chance, right):
    """Sentences of many lengths, whose words go wrong together."""
    lengths = np.arange(len(right)) % 30 + 1
    return Ratio.of(zip(chance.binomial(lengths, right), lengths, strict=True))


@pytest.mark.parametrize(
    ("score", "seeds", "examples", "seed_spread"),
    [
        (accuracy, 5, 200, 0.3),
        (accuracy, 5, 200, 0),
        (accuracy, 3, 1000, 0.3),
        (accuracy, 1, 200, 0),
        (by_word, 5, 100, 0.1),
    ],
)
def test_intervals_cover_the_true_score_95_times_in_100(score, seeds, examples, seed_spread):
    chance = np.random.default_rng(0)
    truth = 100 * expit(1 + chance.normal(0, np.hypot(2, seed_spread), 10**6)).mean()
    samples = (chances(chance, seeds, chance.normal(0, 2, examples), seed_spread) for _ in range(REPEATS))
    ends = np.array([interval([score(chance, seed) for seed in sample]) for sample in samples])
    assert 0.92 <= ((ends[:, 0] <= truth) & (truth <= ends[:, 1])).mean() <= 0.98


@pytest.mark.parametrize(("seed_spread", "most"), [(0.3, 0.98), (0, 0.99)])  # seeds that are alike make them too wide
def test_those_of_macro_f1_do_too(seed_spread, most):
    chance, shares = np.random.default_rng(0), [0.4, 0.3, 0.2, 0.1]

    def sample(seeds, examples):
        gold = chance.choice(4, examples, p=shares)
        right = chances(chance, seeds, chance.normal(0, 2, examples), seed_spread)
        return gold, np.where(chance.random(right.shape) < right, gold, chance.choice(4, right.shape, p=shares))

    gold, by_seed = (
        np.concatenate(side, axis=None) for side in zip(*(sample(1, 100) for _ in range(5000)), strict=True)
    )
    truth, covered = 100 * f1_score(gold, by_seed, average="macro"), []
    for gold, by_seed in (sample(5, 200) for _ in range(REPEATS)):
        low, high = interval([Ratio.macro_f1(gold[:, None].tolist(), own[:, None].tolist()) for own in by_seed])
        covered.append(low <= truth <= high)
    assert 0.92 <= np.mean(covered) <= most


@pytest.mark.parametrize(("lead", "least", "most"), [(0, 0.02, 0.08), (1.2, 0.9, 1)])
def test_the_paired_test_finds_a_real_lead_and_seldom_another(lead, least, most):
    chance, passed = np.random.default_rng(0), []
    for _ in range(REPEATS):
        difficulties = chance.normal(0, 2, 300)
        pair = ([accuracy(chance, seed) for seed in chances(chance, 5, difficulties + own, 0.3)] for own in (lead, 0))
        passed.append(compare(*pair).p_value < 0.05)
    assert least <= np.mean(passed) <= most


def test_one_seed_is_the_paired_t_test_over_examples():
    first, second = np.random.default_rng(0).random((2, 40))
    found, expected = compare([Ratio.mean_of(first)], [Ratio.mean_of(second)]), stats.ttest_rel(first, second)
    assert found.p_value == pytest.approx(expected.pvalue)
    assert found.interval == pytest.approx([100 * end for end in expected.confidence_interval()])


def test_a_perfect_score_has_an_interval_and_a_tie_is_no_lead():
    perfect = [Ratio.mean_of([1] * 100)]
    assert interval(perfect) == pytest.approx([96.3, 100], abs=0.1)  # Wilson's, for 100 of 100
    assert compare(perfect, perfect).p_value == 1
    assert compare([Ratio.mean_of([1] * 3)], [Ratio.mean_of([0] * 3)]).p_value == 0.25
    assert interval([Ratio.mean_of([1])]) is None
