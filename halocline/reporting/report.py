"""A self-contained HTML report of one run."""

from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jinja2 import Environment, StrictUndefined

from halocline.config.schema import Params
from halocline.evaluation.leakage import count_duplicates, describe_leaks
from halocline.evaluation.scores import PROTOCOL_DESCRIPTIONS
from halocline.evaluation.summary import list_caveats
from halocline.inference.thresholds import format_thresholds
from halocline.reporting import sections
from halocline.reporting.plots import plot_curves
from halocline.structures.tables import Split

TEMPLATE_PATH = Path(__file__).with_name("report.html.j2")


@dataclass(frozen=True)
class RunOutputs:
    """The outputs of the earlier stages that the report shows."""

    params: Params
    model: Mapping[str, Any]  # the model file's metadata
    metrics: Mapping[str, Any]  # the JSON files summary, stylize, domain_classifier and domain_labels, by name
    curves: Mapping[str, pd.DataFrame]  # the CSV files losses, discriminator, validation and pseudo_labels, by name
    train_images: pd.DataFrame
    test: Split
    detections: pd.DataFrame  # on the test images
    features: pd.DataFrame  # from `sample_features`
    soft_labels: np.ndarray  # (training images × views, base domains); empty if the method has none
    sheets: Mapping[str, bytes]  # the PNG sheets scg, bases and stylize, by name; empty if one was not drawn


class Report(NamedTuple):
    html: bytes
    curves_png: bytes


def render_report(root: Path, run: RunOutputs) -> Report:
    """Render the page, and the training curves that it embeds. Image paths are relative to `root`."""
    classes = run.model["classes"]
    threshold = run.model["calibration"]["score_threshold"]
    class_thresholds = run.model["calibration"].get("class_thresholds") or [threshold] * len(classes)
    test_classes = [*classes, *run.test.extra_classes]
    is_capped = run.metrics["summary"]["protocol"] == "coco100"
    curves_png = plot_curves(
        run.curves["losses"], run.curves["discriminator"], run.curves.get("validation", pd.DataFrame())
    )
    html = _render_template(
        params=run.params,
        model=run.model,
        thresholds=format_thresholds(classes, class_thresholds),
        precision=sections.build_precision_charts(run.test, run.detections, test_classes, is_capped),
        errors=sections.build_error_section(root, run.test, run.detections, test_classes, class_thresholds),
        count_bias=sections.build_count_bias_chart(run.test, run.detections, len(test_classes), threshold),
        curves=sections.Chart(curves_png),
        pseudo_labels=sections.build_pseudo_label_chart(run.curves["pseudo_labels"], classes),
        embedding=sections.build_embedding_chart(run.features),
        attention=sections.build_attention_charts(root, run.features, pd.concat([run.train_images, run.test.images])),
        sheets={name: sections.Chart(png) if png else None for name, png in run.sheets.items()},
        soft_labels=sections.build_soft_label_chart(run.train_images, run.soft_labels),
        **run.metrics,
    )
    return Report(html, curves_png)


def _render_template(**context: Any) -> bytes:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    environment.globals.update(
        PROTOCOL_DESCRIPTIONS=PROTOCOL_DESCRIPTIONS,
        count_duplicates=count_duplicates,
        describe_leaks=describe_leaks,
        list_caveats=list_caveats,
    )
    return environment.from_string(TEMPLATE_PATH.read_text(encoding="utf-8")).render(**context).encode()
