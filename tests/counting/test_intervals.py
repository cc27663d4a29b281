from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from benchmarks.audit_coverage import simulate_audits
from benchmarks.synthetic_results import record_video, write_results
from halocline.counting.intervals import (
    MIN_AUDIT_FRAMES,
    compute_t_quantile,
    estimate_mean_count,
    evaluate_audit,
    order_audit_frames,
)
from halocline.counting.results import open_results


@pytest.mark.parametrize("mean", [0.02, 0.3, 5])
def test_the_interval_covers_and_a_good_detector_narrows_it(mean):
    random = np.random.default_rng(1)
    true_counts = random.poisson(mean, 5000)
    detected_counts = random.binomial(true_counts, 0.85) + 2  # with two static false positives
    outcomes = simulate_audits(true_counts, detected_counts, audit_count=300)
    coverage, width = outcomes["with the detector"]
    assert coverage >= 0.93
    assert width < outcomes["checked frames alone"][1]


def test_the_estimate_is_that_of_least_squares_in_a_large_sample():
    random = np.random.default_rng(0)
    detected = random.poisson(6, 4000)
    checked = random.binomial(detected, 0.6)
    fit = stats.linregress(detected - 6.05, checked)
    margin = 1.96 * fit.intercept_stderr
    expected = (fit.intercept, fit.intercept - margin, fit.intercept + margin)
    assert estimate_mean_count(checked, detected, 6.05, 10**9) == pytest.approx(expected, abs=0.002)


def test_an_audit_without_animals_has_an_upper_limit_near_the_rule_of_three():
    assert estimate_mean_count(np.zeros(50), np.zeros(50), 0, 10**6) == pytest.approx((0, 0, 3 / 50), abs=0.002)


def test_only_an_unbroken_prefix_of_the_random_order_is_a_sample():
    counts = np.arange(40)[:, None]
    order = np.arange(40)
    assert evaluate_audit(order, order != 7, counts, counts) == (7, [])
    assert evaluate_audit(order, order >= 0, counts, 2 * counts) == (40, [(19.5, 19.5, 19.5)])


def test_the_random_order_is_that_of_stored_audits():
    write_results(Path("out"), [record_video("a.mp4", [[]] * 500)], ["fish"])
    results = open_results(Path("out"))
    order = order_audit_frames(results.load_deployment(results.deployments[0]))
    assert order[:5].tolist() == [16, 418, 104, 382, 267]
    assert stats.kstest(order[:100] / 500, "uniform").pvalue > 0.01


def test_the_t_quantile_matches_scipy():
    degrees = [MIN_AUDIT_FRAMES - 2, 30, 48, 1000, 10**6]
    assert [compute_t_quantile(each, 0.975) for each in degrees] == pytest.approx(stats.t.ppf(0.975, degrees), abs=1e-6)
