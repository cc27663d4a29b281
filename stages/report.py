"""Render the run's scores, errors, training curves and image sheets as one HTML page."""

import json
from pathlib import Path

import pandas as pd

from halocline.config.schema import Params
from halocline.io.atomic import write_atomic
from halocline.io.tensor_file import read_metadata
from halocline.pipeline import stage
from halocline.pipeline.outputs import SKIPPED_OUTPUT
from halocline.reporting.report import RunOutputs, render_report
from halocline.structures.tables import read_images, read_split
from halocline.style.vectors import read_vectors


def main(params: Params) -> None:
    metric_names = ["summary", "stylize", "domain_classifier", "domain_labels"]
    curve_names = ["losses", "discriminator", "validation", "pseudo_labels"]
    sheet_owners = {"scg": stage.VIEWS, "bases": stage.BASES, "stylize": stage.PAIRS}
    sheets = {name: output.with_name(stage.SHEET).read_bytes() for name, output in sheet_owners.items()}
    run = RunOutputs(
        params=params,
        model=read_metadata(stage.MODEL),
        metrics={name: json.loads((stage.METRICS / f"{name}.json").read_bytes()) for name in metric_names},
        curves={name: pd.read_csv(stage.METRICS / f"{name}.csv") for name in curve_names},
        train_images=read_images(stage.TABLES / "train"),
        test=read_split(stage.TABLES / "test"),
        detections=pd.read_parquet(stage.DETECTIONS / "test.parquet"),
        features=pd.read_parquet(stage.DETECTIONS / "features.parquet"),
        soft_labels=read_vectors(stage.DOMAIN_LABELS)[1],
        sheets={name: b"" if content == SKIPPED_OUTPUT else content for name, content in sheets.items()},
    )
    report = render_report(Path(params.data.root), run)
    write_atomic(stage.METRICS / "curves.png", report.curves_png)
    write_atomic(stage.METRICS / "report.html", report.html)
    print(f"Wrote {stage.METRICS / 'report.html'}")


if __name__ == "__main__":
    stage.run("report", main)
