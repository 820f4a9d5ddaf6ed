import numpy as np
import pytest

from toolrail.evals.statistics import Z, holm, item_means, mcnemar, mean, paired, wilson


@pytest.mark.parametrize(("successes", "total"), [(1, 29), (81, 263), (15, 148), (99, 100)])
def test_wilsons_bounds_solve_the_score_equation(successes, total):
    found = wilson(successes, total)
    for bound in (found.low, found.high):
        assert abs(found.value - bound) / (bound * (1 - bound) / total) ** 0.5 == pytest.approx(Z)


def test_wilson_at_the_edges():
    assert wilson(0, 0) is None
    assert (wilson(0, 20).low, wilson(20, 20).high) == (0, 1)
    assert wilson(20, 20).low == pytest.approx(20 / (20 + Z * Z))


def test_mcnemar_is_a_two_sided_coin_toss():
    assert mcnemar(0, 0) == mcnemar(4, 4) == 1
    assert mcnemar(0, 6) == 2 / 64
    assert mcnemar(9, 1) == 2 * 11 / 1024
    assert 0 < mcnemar(1000, 1200) < 1e-4


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_paired_intervals_cover_the_truth_about_95_times_in_100():
    draws = np.random.default_rng(1).choice([-1, 0, 1], (300, 120), p=[0.1, 0.7, 0.2])
    covered = [found.low <= 0.1 + 1e-9 and found.high >= 0.1 - 1e-9 for found in map(mean, draws)]
    assert 0.92 <= np.mean(covered) <= 0.98


def test_repeats_of_an_item_do_not_narrow_the_interval():
    before, after = [(str(i), 0) for i in range(20)], [(str(i), i % 2) for i in range(20)]
    once = paired(item_means(before), item_means(after))
    assert once == paired(item_means(before * 5), item_means(after * 5))
    assert (once["difference"], once["gains"], once["losses"]) == (0.5, 10, 0)
