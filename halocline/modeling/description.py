"""A model file's metadata as text."""

from collections.abc import Iterator, Sequence

from halocline.modeling.metadata import DomainMetadata, ModelMetadata

_THRESHOLD_SOURCES = {
    "default": "the default, because no held-out image gave a true positive, or there was none",
    "validation": "the lowest count error on the validation domains",
    "folds": "the lowest count error on training images, detected by models that were trained without them",
    "parent": "that of the parent model",
    "validation_f1": "the best F1 on the validation domains",
    "parameter": "from evaluate.score_threshold, which `halocline crossvalidate --apply` sets",
    None: "its source is not recorded",
}


def describe_model(metadata: ModelMetadata, sha256: str) -> list[str]:
    """Return the lines that `halocline inspect MODEL` prints. Control characters in names are escaped."""
    lines = (f"{label:<12}{text}" for label, text in _list_fields(metadata, sha256))
    return ["".join(each if each.isprintable() else ascii(each)[1:-1] for each in line) for line in lines]


def _list_fields(metadata: ModelMetadata, sha256: str) -> Iterator[tuple[str, str]]:
    detector = metadata.detector
    training = metadata.training
    yield "Model", f"format {metadata.format_version}, SHA-256 {sha256}"
    yield "Classes", ", ".join(metadata.classes)
    yield "Detector", f"{detector.architecture} on {detector.backbone}, {detector.long_side}×{detector.short_side}"
    if metadata.layers:
        yield "Layers", ", ".join(layer.name for layer in metadata.layers)
    method = f"{training.method} [{', '.join(training.components)}]"
    yield "Training", f"{method}, {training.steps:,} steps in {training.precision}, seed {training.seed}"
    if not training.domains:
        yield "Trained on", "not recorded"
    for index, domain in enumerate(training.domains):
        yield "" if index else "Trained on", f"{domain.name}: {domain.images:,} images, {domain.boxes:,} boxes"
    if training.adapt_domains:
        yield "Adapted to", _format_domains(training.adapt_domains)
    for index, parent in enumerate(training.parents):
        yield "Ancestor" if index else "Parent", f"SHA-256 {parent.sha256}"
        yield "", f"{parent.steps:,} steps on {_format_domains(parent.domains) or 'domains that it does not record'}"
    if calibration := metadata.calibration:
        yield "Threshold", f"{calibration.score_threshold:.3g}: {_THRESHOLD_SOURCES[calibration.threshold_source]}"
        for name, threshold in zip(metadata.classes, calibration.class_thresholds, strict=False):
            yield "", f"{name}: {threshold:.3g}"
        for index, scores in enumerate(calibration.validation):
            text = f"{scores.name}: mAP50 {scores.map50:.1f}, mAP {scores.map:.1f} on {scores.images:,} images"
            yield "" if index else "Validation", text
    else:
        yield "Threshold", "not calibrated"
    if software := metadata.software:
        yield "Halocline", software.version + (f", commit {software.commit}" if software.commit else "")


def _format_domains(domains: Sequence[DomainMetadata]) -> str:
    return ", ".join(f"{domain.name} ({domain.images:,} images)" for domain in domains)
