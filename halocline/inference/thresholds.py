"""The score threshold: the lowest score at which a detection is counted."""

from collections.abc import Sequence

from halocline.errors import HaloclineError
from halocline.modeling.metadata import ModelMetadata

DEFAULT_THRESHOLD = 0.5  # for a model that is not calibrated


def choose_threshold(requested: float | None, calibrated: float | None) -> float:
    """Return `requested` if it is given, else the model's `calibrated` threshold, else `DEFAULT_THRESHOLD`."""
    if requested is None:
        return DEFAULT_THRESHOLD if calibrated is None else calibrated
    if not 0 <= requested <= 1:
        raise HaloclineError(f"The threshold is {requested}. Give a score between 0 and 1, such as 0.5.")
    return requested


def choose_class_thresholds(requested: float | None, calibrated: Sequence[float]) -> list[float]:
    """Return the `calibrated` thresholds by label, or none if one threshold is `requested` for every class."""
    return list(calibrated) if requested is None else []


def resolve_thresholds(requested: float | None, metadata: ModelMetadata) -> tuple[float, list[float]]:
    """Return a model's threshold for all classes together, and one for each label."""
    calibration = metadata.calibration
    threshold = choose_threshold(requested, calibration.score_threshold if calibration else None)
    class_thresholds = choose_class_thresholds(requested, calibration.class_thresholds if calibration else [])
    return threshold, class_thresholds or [threshold] * len(metadata.classes)


def format_thresholds(classes: Sequence[str], thresholds: Sequence[float]) -> str:
    """Return the one value of `thresholds`, or each class with its own if they differ."""
    if len(set(thresholds)) == 1:
        return f"{thresholds[0]:.3g}"
    return ", ".join(f"{name} {value:.3g}" for name, value in zip(classes, thresholds, strict=True))
