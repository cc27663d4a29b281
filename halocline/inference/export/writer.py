"""Write a model as an ONNX file, or as a model file that stores its graph."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx

from halocline.errors import HaloclineError
from halocline.inference.export.compilation import compile_graph
from halocline.inference.export.graph import build_onnx_model
from halocline.inference.thresholds import resolve_thresholds
from halocline.io.atomic import write_atomic
from halocline.modeling.detector import Detector
from halocline.modeling.serialization import load_model, save_model


def write_onnx(source: Path, out: Path, requested_threshold: float | None, with_capped: bool) -> dict[str, float]:
    """Write the ONNX file `out`, and return its score threshold for each class."""
    detector, metadata = load_model(source)
    threshold, class_thresholds = resolve_thresholds(requested_threshold, metadata)
    threshold, *class_thresholds = (max(value, detector.settings.min_score) for value in (threshold, *class_thresholds))
    model = build_onnx_model(_compile_or_explain(source, detector), detector, class_thresholds, with_capped)
    properties = {
        "classes": detector.classes,
        "score_threshold": threshold,
        "class_thresholds": class_thresholds,
        "halocline": metadata.model_dump(),
    }
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in properties.items()})
    with _prepare_output(out):
        write_atomic(out, model.SerializeToString())
    return dict(zip(detector.classes, class_thresholds, strict=True))


def write_compiled_model(source: Path, out: Path) -> None:
    """Write a copy of the model file `source` that stores its graph, and so runs without torch."""
    detector, metadata = load_model(source)
    graph = _compile_or_explain(source, detector)
    with _prepare_output(out):
        save_model(out, detector, metadata.training, metadata.calibration, metadata.software, graph)


def _compile_or_explain(source: Path, detector: Detector) -> bytes:
    try:
        return compile_graph(detector)
    except HaloclineError as error:
        raise HaloclineError(
            f"Cannot export {source}, a {detector.settings.architecture} on {detector.settings.backbone} ({error}). "
            "Nothing was written. Use `halocline predict`, or train with a backbone such as resnet18.tv_in1k."
        ) from error


@contextmanager
def _prepare_output(out: Path) -> Iterator[None]:
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise HaloclineError(f"Cannot write {out} ({error.strerror}). Free some space, or change --out.") from None
