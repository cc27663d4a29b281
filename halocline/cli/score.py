"""`halocline score`."""

import json
from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from halocline.errors import HaloclineError

if TYPE_CHECKING:
    from halocline.evaluation.detection_files import Detections

TRUTH_HELP = (
    "A label file, a directory of labelled images, an EventMeasure _Points.txt or, inside a project, a domain's name."
)
DETECTIONS_HELP = "COCO results, MegaDetector output, or the output of `halocline predict`."
CLASSES_HELP = "Name the detections' category ids or rename their classes. NAME * stands for all other true classes."
AP_HEADINGS = {
    "boxes": "boxes",
    "map50": "AP50",
    "map": "AP50:95",
    "map50_voc07": "AP50 VOC07",
    "map50_voc": "AP50 VOC",
}
CAPPED_AP_HEADINGS = {"map50_coco100": "AP50 COCO100", "map_coco100": "AP50:95 COCO100"}
MAXN_HEADINGS = {"true_maxn": "true MaxN", "maxn": "MaxN"}


class ImageIds(StrEnum):
    AUTO = "auto"
    IDS = "ids"
    STEMS = "stems"


def score(
    truth: Annotated[Path, typer.Argument(help=TRUTH_HELP)],
    detections: Annotated[Path, typer.Argument(help=DETECTIONS_HELP)],
    domain: Annotated[str | None, typer.Option(help="The domain to score, where TRUTH is a whole data set.")] = None,
    classes: Annotated[str, typer.Option(metavar="ID=NAME,...", help=CLASSES_HELP)] = "",
    image_ids: Annotated[
        ImageIds, typer.Option(help="Read each image_id as the truth's id, or as a file stem.")
    ] = ImageIds.AUTO,
    ignore_directories: Annotated[
        bool, typer.Option("--ignore-directories", help="Pair equal file names even if their directories differ.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Print the average precision of detections, or the error of MaxN against EventMeasure points."""
    from halocline.formats.eventmeasure import is_eventmeasure
    from halocline.formats.file_index import FileIndex

    def is_points_file(path: Path) -> bool:
        return path.is_file() and is_eventmeasure(FileIndex.for_file(path), path.name)

    class_names = _parse_class_names(classes)
    if is_points_file(detections):
        raise HaloclineError(f"{detections} holds EventMeasure points. Give it first, and then deployments.csv.")
    if is_points_file(truth):
        from halocline.evaluation.maxn_error import score_maxn

        deployments = detections / "deployments.csv" if detections.is_dir() else detections
        scores, notes = score_maxn(truth, deployments, class_names)
        lines = _format_maxn_errors(scores)
    else:
        from halocline.evaluation.external_results import OTHER_CLASSES, PairingOptions, score_detections
        from halocline.evaluation.ground_truth import read_ground_truth

        ground_truth = read_ground_truth(truth, domain)
        options = PairingOptions(class_names, image_ids.value, ignore_directories)
        # With OTHER_CLASSES, MegaDetector's categories are scored even if it has classified the true species.
        true_classes = [] if OTHER_CLASSES in class_names.values() else ground_truth.classes
        scores, notes = score_detections(ground_truth, _read_detections(detections, true_classes), options)
        lines = _format_average_precision(scores)
    for note in notes:
        typer.echo(f"Note: {note}", err=True)
    typer.echo(json.dumps(scores, indent=2) if as_json else "\n".join(lines))


def _parse_class_names(text: str) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in text.split(",") if pair.strip()]
    if not all(key.strip() and name.strip() for key, _, name in pairs):
        raise HaloclineError(f"--classes is {text!r}. Write an id and a name for each class: 0=fish,1=crab.")
    return {key.strip(): name.strip() for key, _, name in pairs}


def _read_detections(path: Path, true_classes: list[str]) -> "Detections":
    from halocline.counting.scoring import COCO_FILE_NAME, read_stored_detections
    from halocline.evaluation.detection_files import read_detections

    return read_stored_detections(path) or read_detections(
        path / COCO_FILE_NAME if path.is_dir() else path, true_classes
    )


def _format_average_precision(scores: Mapping[str, Any]) -> Iterator[str]:
    """The COCO100 columns are shown only if they differ from the uncapped ones."""
    box_count = sum(row["boxes"] for row in scores["classes"].values())
    rows = [*scores["classes"].items(), ("(mean)", {**scores, "boxes": box_count})]
    is_cap_reached = any(row["map"] != row["map_coco100"] for _, row in rows)
    return _format_table(AP_HEADINGS | (CAPPED_AP_HEADINGS if is_cap_reached else {}), "class", rows)


def _format_maxn_errors(scores: Mapping[str, Any]) -> Iterator[str]:
    rows = [(f"{row['deployment']}: {row['class']}", row) for row in scores["rows"]]
    yield from _format_table(MAXN_HEADINGS | {"error": "error"}, "deployment: class", rows)
    yield f"\nTotals and means over {scores['deployments']} deployments"
    headings = MAXN_HEADINGS | {"mean_absolute_error": "MAE", "bias": "bias"}
    yield from _format_table(headings, "class", [*scores["classes"].items(), ("(all rows above)", scores)])


def _format_table(
    headings: Mapping[str, str], name_heading: str, rows: Iterable[tuple[str, Mapping[str, Any]]]
) -> Iterator[str]:
    """Yield right-aligned numeric columns, followed by each row's name, which may have any width."""
    widths = {key: max(12, len(heading) + 2) for key, heading in headings.items()}
    for name, row in [(name_heading, headings), *rows]:
        cells = (f"{row[key]:>{width}{'.2f' if isinstance(row[key], float) else ''}}" for key, width in widths.items())
        yield f"{''.join(cells)}  {name}"
