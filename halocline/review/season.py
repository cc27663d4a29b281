"""The season's summary: each deployment's state, MaxN by site and class, and accumulation curves."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from halocline.counting.counts import INTERVAL_COLUMNS, DeploymentCounts, summarise_deployment
from halocline.inference.confidence import is_confidence_low

CURVE_POINT_COUNT = 61
_CLASS_COLUMNS = ["class", "maxn", "maxn_static", "reviewed", "mean_count", *INTERVAL_COLUMNS]


def summarise_counts(counts: DeploymentCounts, classes: Sequence[str]) -> dict[str, Any]:
    """Return a deployment's values in deployments.csv, its progress, and `arrivals`.

    `arrivals` is (N, 3): for each frame at which a class's running maximum rises, the elapsed seconds, the rise, and
    whether the class is new.
    """
    deployment = counts.data.deployment
    frames = counts.data.frames
    rows = summarise_deployment(counts, classes)
    times = frames["elapsed_seconds"].to_numpy()
    timed = np.flatnonzero(frames["in_period"].to_numpy() & ~np.isnan(times))
    maxima = np.maximum.accumulate(counts.frame_counts[timed], axis=0)
    rises = np.diff(maxima, axis=0, prepend=0)
    steps = np.nonzero(rises)
    return {
        "name": deployment.name,
        "site": deployment.site,
        "file": deployment.chapters[0].record.name if deployment.chapters else None,
        "file_count": len(deployment.chapters),
        "seconds": float(times[timed[-1]]) if len(timed) else None,
        "frame_count": int(frames["in_period"].sum()),
        "checked_count": int((frames["in_period"] & frames["checked"]).sum()),
        "audited_count": rows[0]["audited_frames"],
        "problems": counts.data.problems,
        "has_low_confidence": is_confidence_low(counts.data.confidence),
        "classes": [{name: row[name] for name in _CLASS_COLUMNS} for row in rows],
        "arrivals": np.column_stack([times[timed[steps[0]]], rises[steps], rises[steps] == maxima[steps]]),
    }


def summarise_sites(summaries: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Aggregate the results of `summarise_counts` by site. Unassigned images and empty deployments are left out."""
    by_site: dict[str, list[dict[str, Any]]] = {}
    for summary in summaries:
        if summary["name"] and summary["frame_count"]:
            by_site.setdefault(summary["site"], []).append(summary)
    sites = []
    for site, members in sorted(by_site.items()):
        maxn = np.array([[row["maxn"] for row in member["classes"]] for member in members])
        is_reviewed = np.array([[row["reviewed"] for row in member["classes"]] for member in members], bool)
        sites.append(
            {
                "site": site,
                "deployment_count": len(members),
                "mean_maxn": maxn.mean(0).tolist(),
                "max_maxn": maxn.max(0).tolist(),
                "occurrences": (maxn > 0).sum(0).tolist(),
                "reviewed": is_reviewed.all(0).tolist(),
                "species_by_deployments": list(enumerate(compute_rarefaction(maxn > 0).tolist())),
                **_compute_time_curves([member for member in members if member["seconds"] is not None]),
            }
        )
    return sites


def compute_rarefaction(presence: np.ndarray) -> np.ndarray:
    """Return the expected number of classes in 0, 1, … N of the N rows of `presence`, drawn without replacement."""
    total = len(presence)
    drawn = np.arange(total)[:, None]
    absence_probabilities = ((total - presence.sum(0) - drawn).clip(min=0) / (total - drawn)).cumprod(0)
    return np.append(0, (1 - absence_probabilities).sum(1))


def _compute_time_curves(members: Sequence[dict[str, Any]]) -> dict[str, list[list[float]]]:
    """Return (minutes, mean per deployment) points. A deployment that has ended keeps its final values."""
    if not members:
        return {"maxn_by_time": [], "species_by_time": []}
    arrivals = np.concatenate([member["arrivals"] for member in members])
    times = np.linspace(0, max(member["seconds"] for member in members), CURVE_POINT_COUNT)
    means = (arrivals[:, 0] <= times[:, None]) @ arrivals[:, 1:] / len(members)
    return {
        name: np.column_stack([times / 60, values]).tolist()
        for name, values in zip(("maxn_by_time", "species_by_time"), means.T, strict=True)
    }
