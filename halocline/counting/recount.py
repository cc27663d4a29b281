"""Rewrite every table of a results directory from its stored detections."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from halocline.counting.corrections import count_with_decisions
from halocline.counting.counts import DEPLOYMENT_COLUMNS, DeploymentCounts, summarise_deployment
from halocline.counting.exports import EXPORT_WRITERS, PointsWriter
from halocline.counting.legacy import has_legacy_files, import_legacy_results
from halocline.counting.manifest import (
    Assignment,
    CountingRule,
    Manifest,
    read_manifest,
    require_manifest,
    write_manifest,
)
from halocline.counting.pictures import DrawMode, update_pictures
from halocline.counting.results import Results
from halocline.counting.results_directory import ResultsWriter, is_results_directory, lock_results_directory
from halocline.counting.tables import FrameTablesWriter, MaxnWriter, TableWriter, TracksWriter, write_rows
from halocline.errors import HaloclineError
from halocline.inference.confidence import is_confidence_low
from halocline.inference.thresholds import choose_class_thresholds, choose_threshold, format_thresholds

TABLE_WRITERS: list[type[TableWriter]] = [FrameTablesWriter, MaxnWriter, TracksWriter, PointsWriter]


@dataclass
class TableSummary:
    """Totals over the tables, for the command's output."""

    image_count: int = 0
    video_frame_count: int = 0
    unfamiliar_count: int = 0
    first_unfamiliar: str = ""
    low_confidences: list[tuple[float | None, str]] = field(default_factory=list)  # with each deployment's name
    capped_count: int = 0
    box_counts: dict[str, int] = field(default_factory=dict)
    deployment_rows: list[dict[str, Any]] = field(default_factory=list)
    problem_count: int = 0
    decision_count: int = 0
    unused_decision_count: int = 0

    def format_lines(self, manifest: Manifest) -> list[str]:
        classes = manifest.settings.classes
        min_score = manifest.settings.min_score
        thresholds = manifest.rule.get_thresholds(np.arange(len(classes))).clip(min=min_score).tolist()
        threshold_text = format_thresholds(classes, thresholds or [manifest.rule.threshold])
        frame_count = self.image_count + self.video_frame_count
        totals = ", ".join(f"{name} {total:,}" for name, total in self.box_counts.items())
        lines = [
            f"Images: {self.image_count:,}. Video frames: {self.video_frame_count:,}.",
            f"Boxes with a score of {threshold_text} or more: {totals}.",
        ]
        if manifest.rule.min_threshold < min_score:
            lines.append(f"This model reports no score below its detector.min_score of {min_score:g}.")
        if self.unfamiliar_count:
            lines.append(
                f"Far outside the styles that the model was trained on: {self.unfamiliar_count:,} of {frame_count:,}, "
                f"starting with {self.first_unfamiliar!r}. Distrust the counts marked `unfamiliar` in counts.csv."
            )
        if self.low_confidences:
            confidence, name = min(self.low_confidences)
            lines.append(
                f"Deployments or groups of images with low confidence: {len(self.low_confidences):,}, the lowest being "
                f"{name!r} at {confidence:.0%} of that on the training images. Either the scene is new to the model, "
                "or it has no animals. Look at some frames; `halocline sample` starts a fine-tuning."
            )
        if self.capped_count:
            lines.append(
                f"At the detector's limit on boxes: {self.capped_count:,} of {frame_count:,}. The counts marked "
                "`capped` in counts.csv are lower bounds. The limit is per tile, so `predict --tile` raises it."
            )
        rows = {row["deployment"]: row for row in self.deployment_rows}
        if rows:
            source = ", by the deployments file" if manifest.assignments else ""
            lines.append(f"Deployments{source}: {len(rows):,}. See deployments.csv.")
        if incomplete := [row for row in rows.values() if not row["complete"]]:
            first = incomplete[0]
            lines.append(
                f"Incomplete: {len(incomplete):,}, starting with {first['deployment']!r} ({first['problems']})."
            )
        if static_count := sum(bool(row["maxn_static"]) and not row["reviewed"] for row in self.deployment_rows):
            lines.append(
                f"MaxN includes boxes that do not move in {static_count:,} of the rows of deployments.csv "
                "(`maxn_static`). Check that they are animals."
            )
        if applied_count := self.decision_count - self.unused_decision_count:
            reviewed_count = sum(row["reviewed"] for row in self.deployment_rows)
            progress = f" Rows of deployments.csv reviewed: {reviewed_count:,} of {len(self.deployment_rows):,}."
            lines.append(f"Review decisions applied: {applied_count:,}.{progress if rows else ''}")
        if self.unused_decision_count:
            lines.append(
                f"Review decisions not applied: {self.unused_decision_count:,}. Their files are not among the inputs, "
                "or their content has changed."
            )
        return lines

    def add(self, counts: DeploymentCounts, classes: list[str]) -> None:
        data = counts.data
        is_video = np.array([chapter.record.is_video for chapter in data.deployment.chapters], bool)
        video_frame_count = int(is_video[data.frames["chapter"]].sum())
        self.video_frame_count += video_frame_count
        self.image_count += len(data.frames) - video_frame_count
        unfamiliar = np.flatnonzero(data.frames["unfamiliar"] == 1)
        if len(unfamiliar) and not self.unfamiliar_count:
            self.first_unfamiliar = data.list_frame_names()[unfamiliar[0]]
        self.unfamiliar_count += len(unfamiliar)
        if is_confidence_low(data.confidence):
            self.low_confidences.append(
                (data.confidence, data.deployment.name or data.deployment.chapters[0].record.name)
            )
        self.capped_count += int(counts.is_capped.sum())
        for name, total in zip(classes, counts.frame_counts.sum(0).tolist(), strict=True):
            self.box_counts[name] = self.box_counts.get(name, 0) + total
        if data.deployment.name:
            self.deployment_rows += summarise_deployment(counts, classes)


def iterate_counts(results: Results) -> Iterator[DeploymentCounts]:
    """Yield the counts of each deployment, and of each group of still images, by the rule and the decisions."""
    for deployment in results.deployments:
        yield count_with_decisions(results, results.load_deployment(deployment))


def _iterate_ahead(all_counts: Iterator[DeploymentCounts]) -> Iterator[DeploymentCounts]:
    """Compute the next deployment's counts in a thread while the caller uses the current one's."""
    with ThreadPoolExecutor(1) as executor:
        upcoming = executor.submit(next, all_counts, None)
        while (counts := upcoming.result()) is not None:
            upcoming = executor.submit(next, all_counts, None)
            yield counts


def write_tables(writer: ResultsWriter, results: Results) -> TableSummary:
    """Replace the tables, and save `results.manifest`, which records how they were counted."""
    manifest = results.manifest
    results.refresh_decisions()
    summary = TableSummary(decision_count=len(results.decisions.active))
    summary.unused_decision_count = sum(
        results.verdicts.keys().isdisjoint(decision.get_fingerprints()) for decision in results.decisions.active
    )
    writer_types = TABLE_WRITERS + [EXPORT_WRITERS[name] for name in manifest.export_formats]
    with writer.stage_tables() as directory:
        with ExitStack() as stack:
            table_writers = [writer_type(results, directory, stack) for writer_type in writer_types]
            for counts in _iterate_ahead(iterate_counts(results)):
                summary.add(counts, results.classes)
                for table_writer in table_writers:
                    table_writer.write(counts)
        write_rows(directory / "deployments.csv", DEPLOYMENT_COLUMNS, summary.deployment_rows)
        problems = [
            {"file": record.given_path, "problem": problem}
            for record in sorted(manifest.inputs, key=lambda record: record.given_path)
            if (problem := results.get_problem(record))
        ]
        summary.problem_count = len(problems)
        write_rows(directory / "problems.csv", ["file", "problem"], problems)
        write_manifest(writer.directory, manifest)
    return summary


def recount_directory(
    directory: Path,
    threshold: float | None = None,
    raw: bool = False,
    assignments: list[Assignment] | None = None,
    export_formats: Sequence[str] = (),
    draw_mode: DrawMode | None = None,
) -> tuple[Manifest, TableSummary]:
    """Lock a results directory and rewrite its tables. The arguments are the options of `halocline count`.

    With None, `threshold` is that of `predict`, `assignments` stay as they were last given, and `drawn/` is left alone.
    `export_formats` add to those that were requested before.
    """
    if not is_results_directory(directory):
        raise HaloclineError(f"{directory} is not a results directory. Give the --out of `halocline predict`.")
    with lock_results_directory(directory) as writer:
        if read_manifest(directory) is None and has_legacy_files(directory):
            manifest = import_legacy_results(directory)
        else:
            manifest = require_manifest(directory)
        class_thresholds = choose_class_thresholds(threshold, manifest.class_thresholds)
        manifest.rule = CountingRule(choose_threshold(threshold, manifest.threshold), raw, class_thresholds)
        manifest.export_formats = sorted({*manifest.export_formats, *export_formats})
        if assignments is not None:
            manifest.assignments = assignments
        results = Results(directory, manifest)
        summary = write_tables(writer, results)
        if draw_mode is not None:
            update_pictures(writer, iterate_counts(results), results.classes, draw_mode)
    return manifest, summary
