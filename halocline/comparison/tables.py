"""Arrange the statistics as tables with a row per method and a column per domain or class."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from halocline.comparison.rows import Row
from halocline.comparison.runs import Run
from halocline.comparison.statistics import LEAK_COUNTS, SCORE_KEY, SIGNIFICANCE_LEVEL
from halocline.evaluation.leakage import describe_leaks
from halocline.evaluation.scores import PROTOCOL_DESCRIPTIONS

INSIGNIFICANT_MARK = "†"
MISSING_VALUE = "–"

Record = dict[Any, Any]  # one row of `aggregate_seeds`
ScoreKey = tuple[str, str, str]  # the values of SCORE_KEY


class Table(NamedTuple):
    title: str
    header: list[str]
    body: list[list[str]]
    text_column_count: int  # the leading columns that hold text; the others hold numbers


def build_tables(rows: Sequence[Row], statistics: pd.DataFrame) -> list[Table]:
    """From the output of `aggregate_seeds`, build one table by domain, then one by class for each domain."""
    records = {(record["row"], *(record[key] for key in SCORE_KEY)): record for record in statistics.to_dict("records")}
    text_columns = _build_text_columns(rows)
    protocols = ", ".join(_list_protocols(rows))

    def build_table(title: str, columns: list[tuple[str, ScoreKey]], tested_key: ScoreKey) -> Table:
        body = []
        for index, row in enumerate(rows):
            tested = records.get((row.label, *tested_key))
            body.append(
                [
                    *(cells[index] for cells in text_columns.values()),
                    str(tested["seeds"] if tested else 0),
                    *(_format_score(records.get((row.label, *key))) for _, key in columns),
                    *_format_test(tested),
                ]
            )
        header = [*text_columns, "seeds", *(name for name, _ in columns), "Δ mAP50", "p"]
        return Table(f"{title} (protocol: {protocols})", header, body, len(text_columns))

    titles = {
        domain: domain if any(domain in row.params.data.test for row in rows) else f"{domain} (val)"
        for domain in statistics["domain"].unique()
        if domain
    }
    columns = [(title, (domain, "", "map50")) for domain, title in titles.items()]
    columns += [("test mAP50", ("", "", "map50")), ("test mAP", ("", "", "map"))]
    tables = [build_table("mAP50 by domain", columns, ("", "", "map50"))]
    for domain, title in titles.items():
        class_names = [name for name in statistics.loc[statistics["domain"] == domain, "class"].unique() if name]
        columns = [(name or "mAP50", (domain, name, "map50")) for name in [*class_names, ""]]
        tables.append(build_table(f"AP50 by class on {title}", columns, (domain, "", "map50")))
    return tables


def build_notes(rows: Sequence[Row], runs: Sequence[Run], statistics: pd.DataFrame) -> list[str]:
    """Return the sentences that accompany every table."""
    protocols = " or ".join(f"{PROTOCOL_DESCRIPTIONS[name]} ({name})" for name in _list_protocols(rows))
    notes = [
        f"Percent, as mean ± standard deviation over seeds. AP50 is {protocols}. mAP is COCO's mean over IoU 0.5 to "
        "0.95."
    ]
    if len(rows) > 1:
        notes.append(
            f"Δ is the difference from the first row. {INSIGNIFICANT_MARK} marks a score whose difference from it is "
            f"not significant: p is {SIGNIFICANCE_LEVEL} or more in Welch's two-sided t-test, or there is one seed."
        )
    if any(row.is_oracle for row in rows):
        notes.append("The oracle is deepall trained on the labels of data.adapt, which adaptation methods never read.")
    untrained_classes = sorted({name for run in runs for name in (run.summary or {}).get("untrained_classes", {})})
    if untrained_classes:
        notes.append(f"Test classes without training labels count as AP 0: {', '.join(untrained_classes)}.")
    return notes + _describe_leaks_by_domain(statistics)


def _describe_leaks_by_domain(statistics: pd.DataFrame) -> list[str]:
    labels_by_leak: dict[tuple[str, str], list[str]] = {}
    for record in statistics.query("domain != '' and `class` == '' and metric == 'map50'").to_dict("records"):
        counts = {key: record[key] for key in ("images", *LEAK_COUNTS) if pd.notna(record[key])}
        # The stages of release 0.2.0 report no image count.
        if description := describe_leaks({"images": "the"} | counts):
            labels_by_leak.setdefault((record["domain"], description), []).append(record["row"])
    notes = [
        f"Leaks in {domain} (rows: {'; '.join(labels)}): {description.rstrip('.')}."
        for (domain, description), labels in labels_by_leak.items()
    ]
    if any(map(_count_leaked_images, statistics.to_dict("records"))):
        notes.insert(0, "(N leaked) counts the scored images that data.train or data.adapt has, or nearly duplicates.")
    return notes


def _list_protocols(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(row.params.evaluate.protocol for row in rows))


def _build_text_columns(rows: Sequence[Row]) -> dict[str, list[str]]:
    """Always the label and SCG*; also `extras` if any row has some, and the test domains and protocol if they vary."""
    columns = {"row": [row.label for row in rows], "SCG*": ["on" if row.params.scg.enabled else "off" for row in rows]}
    if any(row.params.extras for row in rows):
        columns["extras"] = [", ".join(row.params.extras) for row in rows]
    evaluation_columns: dict[str, list[str]] = {
        "tested on": [", ".join(row.params.data.test) for row in rows],
        "protocol": [row.params.evaluate.protocol for row in rows],
    }
    return columns | {name: cells for name, cells in evaluation_columns.items() if len(set(cells)) > 1}


def _count_leaked_images(record: Record) -> int:
    """A project whose stages are those of release 0.2.0 reports only `adapt_overlap`."""
    return next((record[key] for key in ("leaked_images", "adapt_overlap") if pd.notna(record[key])), 0)


def _format_score(record: Record | None) -> str:
    if record is None or pd.isna(record["mean"]):
        return MISSING_VALUE
    deviation = f" ± {record['sd']:.1f}" if record["seeds"] > 1 else ""
    leaked_count = _count_leaked_images(record)
    leaks = f" ({leaked_count} leaked)" if leaked_count else ""
    return f"{record['mean']:.1f}{deviation}{_get_significance_mark(record)}{leaks}"


def _format_test(record: Record | None) -> tuple[str, str]:
    """Return the cells for the difference and its p-value."""
    if record is None or pd.isna(record["difference"]):
        return "", ""
    p_value = MISSING_VALUE if pd.isna(record["p"]) else "<0.001" if record["p"] < 0.001 else f"{record['p']:.3f}"
    return f"{record['difference']:+.1f}{_get_significance_mark(record)}", p_value


def _get_significance_mark(record: Record) -> str:
    return INSIGNIFICANT_MARK if pd.notna(record["difference"]) and not record["supported"] else ""
