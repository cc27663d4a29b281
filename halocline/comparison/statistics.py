"""The scores of each run, and their mean, standard deviation and difference from the baseline row."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.stats import ttest_ind_from_stats

from halocline.comparison.runs import Run

SIGNIFICANCE_LEVEL = 0.05
METRICS = ("map50", "map")
SCORE_KEY = ["domain", "class", "metric"]
# The image counts in summary.json that qualify a score.
LEAK_COUNTS = [
    "leaked_images",
    *(f"{role}_{kind}" for kind in ("overlap", "near_duplicates") for role in ("train", "adapt", "val")),
]
QUALIFIERS = ["protocol", "images", *LEAK_COUNTS]


def collect_scores(runs: Sequence[Run]) -> pd.DataFrame:
    """Return a record per score of each successful run, with its AP protocol and leak counts.

    An empty `domain` means all test domains, and an empty `class` the mean over classes. A count that the summary
    lacks is missing, not 0.
    """
    records = []
    for run in runs:
        if run.summary is None:
            continue
        scg = "on" if run.row.params.scg.enabled else "off"
        for domain, scores in {"": run.summary, **run.summary["domains"]}.items():
            values = [("", metric, scores[metric], scores.get(f"{metric}_without_leaks")) for metric in METRICS]
            if domain:
                values += [(name, "map50", value, None) for name, value in scores.get("classes", {}).items()]
            counts = [scores.get(key) for key in ("images", *LEAK_COUNTS)]
            records += [
                (run.row.label, scg, run.seed, run.name, domain, *value, run.row.params.evaluate.protocol, *counts)
                for value in values
            ]
    columns = ["row", "scg", "seed", "experiment", *SCORE_KEY, "value", "value_without_leaks", *QUALIFIERS]
    dtypes = {"value": "float64", "value_without_leaks": "float64"} | dict.fromkeys(["images", *LEAK_COUNTS], "Int64")
    return pd.DataFrame(records, columns=columns).astype(dtypes)


def aggregate_seeds(scores: pd.DataFrame, baseline_label: str) -> pd.DataFrame:
    """Reduce the output of `collect_scores` to a record per row and score.

    `sd` is the sample standard deviation, `difference` is from the row `baseline_label`, and `p` is that of Welch's
    two-sided t-test. Each count is the maximum over seeds.
    """
    groups = scores.groupby(["row", "scg", *SCORE_KEY], sort=False)
    table = groups["value"].agg(seeds="size", mean="mean", sd="std").reset_index()
    baseline = table[SCORE_KEY].merge(table[table["row"] == baseline_label], how="left", on=SCORE_KEY)
    sample_statistics = [side[name].to_numpy(float) for side in (table, baseline) for name in ("mean", "sd", "seeds")]
    with np.errstate(all="ignore"):
        p_values = pd.Series(ttest_ind_from_stats(*sample_statistics, equal_var=False).pvalue)
    difference = (table["mean"] - baseline["mean"]).where(table["row"] != baseline_label).round(9)
    p_values = p_values.where(difference.notna()).mask(difference == 0, 1.0)
    return table.assign(
        difference=difference,
        p=p_values,
        supported=(p_values < SIGNIFICANCE_LEVEL).astype("boolean").where(difference.notna()),
        mean_without_leaks=groups["value_without_leaks"].mean().to_numpy(),
    ).join(groups[QUALIFIERS].max().reset_index(drop=True))
