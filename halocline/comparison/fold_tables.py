"""The table and the chart of a leave-one-site-out cross-validation."""

from collections.abc import Sequence
from io import StringIO

import numpy as np
import pandas as pd

from halocline.comparison.cross_validation import FoldResult
from halocline.comparison.tables import Table
from halocline.evaluation.count_error import select_thresholds
from halocline.inference.thresholds import DEFAULT_THRESHOLD

# The heading and the format of each column of `tabulate_folds` that the table shows.
_COLUMNS = {
    "images": ("images", "{:,.0f}"),
    "map50": ("mAP50", "{:.1f}"),
    "threshold": ("threshold", "{:.2f}"),
    "count_bias": ("count bias", "{:+.0%}"),
    "maxn_error": ("MaxN error", "{:+.1f}"),
    "default_count_bias": (f"count bias at {DEFAULT_THRESHOLD}", "{:+.0%}"),
    "default_maxn_error": (f"MaxN error at {DEFAULT_THRESHOLD}", "{:+.1f}"),
}


def tabulate_folds(results: Sequence[FoldResult]) -> pd.DataFrame:
    """Return a record per site and seed. A site's thresholds are selected on the other sites' results alone."""
    records = []
    for result in results:
        thresholds = select_thresholds([other.counts for other in results if other.site != result.site])
        errors = result.counts.compute_errors(thresholds.by_class)
        default_errors = result.counts.compute_errors(DEFAULT_THRESHOLD)
        records.append(
            {
                "site": result.site,
                "seed": result.seed,
                "images": result.image_count,
                "leaked_images": result.leaked_image_count,
                "map50": result.map50,
                "threshold": thresholds.overall,
                "count_bias": errors.bias,
                "maxn_error": errors.maxn_error,
                "default_count_bias": default_errors.bias,
                "default_maxn_error": default_errors.maxn_error,
            }
        )
    return pd.DataFrame(records)


def build_fold_table(folds: pd.DataFrame) -> tuple[Table, list[str]]:
    """Return each site's mean over seeds and the spread over sites, and the notes that go below."""
    sites = folds.groupby("site", sort=False)[list(_COLUMNS)].mean()
    rows = pd.concat([sites, sites.agg(["median", "min", "max"]).rename(index=lambda name: f"({name})")])
    body = [
        [str(name), *(pattern.format(row[key]) for key, (_, pattern) in _COLUMNS.items())]
        for name, row in rows.iterrows()
    ]
    biases = sites[["count_bias", "default_count_bias"]].abs().median()
    notes = [
        "Each row is scored by a model that was trained without that site, at a threshold selected on the other rows.",
        f"The median absolute count bias is {biases.iloc[0]:.0%}, and {biases.iloc[1]:.0%} at {DEFAULT_THRESHOLD}.",
        f"A further site like these falls between (min) and (max) with a probability of about "
        f"{(len(sites) - 1) / (len(sites) + 1):.0%}.",
    ]
    for site, leaked_count in folds.groupby("site", sort=False)["leaked_images"].max().items():
        if leaked_count:
            notes.append(f"{site}: {leaked_count} images duplicate training images, which inflates its scores.")
    return Table("Leave-one-site-out", ["site", *(heading for heading, _ in _COLUMNS.values())], body, 1), notes


def plot_count_bias(results: Sequence[FoldResult], threshold: float) -> str:
    """Return an SVG chart of each site's count bias against the threshold."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    from halocline.reporting.plots import draw_count_bias

    sites = list(dict.fromkeys(result.site for result in results))
    biases = [np.mean([each.counts.compute_bias_curve() for each in results if each.site == site], 0) for site in sites]
    text = StringIO()
    # Names stay text, so the viewer's fonts draw any script.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "halocline", "text.parse_math": False}):
        figure = Figure(figsize=(7.5, 4), layout="constrained")
        axes = figure.subplots()
        draw_count_bias(axes, biases, threshold)
        labels = [*sites, f"selected: {threshold}"]
        figure.legend(axes.get_lines()[: len(labels)], labels, loc="outside right center", frameon=False)
        figure.savefig(text, format="svg", metadata={"Date": None})
    return text.getvalue()
