"""MeanCount corrected for the detector's bias by an audit of random frames, with a 95% confidence interval."""

import hashlib
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from halocline.counting.results import DeploymentData

CONFIDENCE_LEVEL = 0.95
MIN_AUDIT_FRAMES = 20  # fewer give no interval, unless they are all of the frames
RECOMMENDED_AUDIT_FRAMES = 50
PRIOR_SLOPE_VARIANCE = 0.25  # the largest that a slope between 0 and 1 can have


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


class Audit(NamedTuple):
    frame_count: int
    intervals: list[Interval]  # one per class; empty if too few frames are audited


def order_audit_frames(data: DeploymentData) -> np.ndarray:
    """Return the analysed frames of the analysis period, as rows of `data.frames`, in a fixed pseudo-random order.

    A frame's sort key depends only on its file's content and its number. Any prefix of the order is therefore a simple
    random sample, also after the period or the model has changed. Stored audits depend on these exact keys.
    """
    digests = [hashlib.sha256(chapter.record.fingerprint.encode()).digest() for chapter in data.deployment.chapters]
    seeds = np.array([int.from_bytes(digest[:8], "little") for digest in digests], np.uint64)
    indices = np.flatnonzero(data.frames["in_period"].to_numpy() & data.frames["analysed"].to_numpy())
    numbers = (data.frames["frame"].to_numpy()[indices] + 1).astype(np.uint64)
    # SplitMix64, at the position of each frame number.
    keys = seeds[data.frames["chapter"].to_numpy()[indices]] + numbers * np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> 27)) * np.uint64(0x94D049BB133111EB)
    return indices[np.argsort(keys ^ (keys >> 31), kind="stable")]


def evaluate_audit(
    order: np.ndarray, is_checked: np.ndarray, reviewed_counts: np.ndarray, detector_counts: np.ndarray
) -> Audit:
    """Estimate each class's MeanCount from the longest prefix of `order` in which every frame is checked.

    Args:
        order: From `order_audit_frames`.
        is_checked: (frames,).
        reviewed_counts: (frames, classes), with the decisions applied.
        detector_counts: (frames, classes), without them. A decision made during the audit corrects the sampled frames
            more than the others, so counts that include decisions would understate the error.
    """
    sample_size = int(np.append(is_checked[order], False).argmin())
    if not sample_size or sample_size < min(MIN_AUDIT_FRAMES, len(order)):
        return Audit(sample_size, [])
    sample = order[:sample_size]
    columns = zip(reviewed_counts[sample].T, detector_counts[sample].T, detector_counts[order].mean(0), strict=True)
    return Audit(sample_size, [estimate_mean_count(*column, len(order)) for column in columns])


def estimate_mean_count(checked: np.ndarray, detected: np.ndarray, detected_mean: float, frame_count: int) -> Interval:
    """Estimate the mean true count by regression on the detector's count, as in prediction-powered inference.

    Errors are often rare, so a sample may have none, and its variance alone would give an interval of no width. Each
    limit is therefore computed with one more residual on its own side: the most extreme one, or one animal from the
    median if that is further. The Clopper-Pearson interval treats a proportion in the same way.

    Args:
        checked: (n,) the true counts of a simple random sample of the frames.
        detected: (n,) the detector's counts in the same frames.
        detected_mean: The detector's mean count over all frames.
        frame_count: The number of all frames.
    """
    sample_size = len(checked)
    mean = float(checked.mean())
    if sample_size == frame_count:
        return Interval(mean, mean, mean)
    # The added 1 is one frame's worth of agreement, which decides the slope where the sampled detections are constant.
    deviations = detected - detected.mean()
    sum_of_squares = deviations @ deviations + 1
    slope = np.clip((deviations @ checked + 1) / sum_of_squares, 0, 1)
    residuals = checked - slope * detected
    slope_variance = (residuals.var() + PRIOR_SLOPE_VARIANCE) / sum_of_squares
    extrapolation_variance = slope_variance * (detected_mean - detected.mean()) ** 2
    quantile = compute_t_quantile(sample_size - 2, (1 + CONFIDENCE_LEVEL) / 2)

    def compute_upper_margin(values: np.ndarray) -> float:
        extended = np.append(values, max(values.max(), np.median(values) + 1))
        variance = extended.var(ddof=1) / len(extended) + extrapolation_variance
        margin = extended.mean() - values.mean() + quantile * np.sqrt(variance)
        return margin * np.sqrt(1 - sample_size / frame_count)

    estimate = slope * detected_mean + residuals.mean()
    seen_mean = checked.sum() / frame_count  # the true mean if every other frame is empty
    low = max(seen_mean, estimate - compute_upper_margin(-residuals))
    high = max(seen_mean, estimate) + compute_upper_margin(residuals)
    return Interval(float(max(seen_mean, estimate)), float(low), float(high))


def compute_t_quantile(degrees_of_freedom: int, probability: float) -> float:
    """Return a quantile of Student's t by Fisher's expansion. At 0.975 it is within 1e-6 from 18 degrees of freedom."""
    z = NormalDist().inv_cdf(probability)
    terms = [
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    ]
    return sum(term / degrees_of_freedom**power for power, term in enumerate(terms))
