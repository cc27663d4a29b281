"""Save a detector as a model file, and rebuild it from one. See docs/model-file.md."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn.modules.module import register_module_parameter_registration_hook

from halocline.config import schema
from halocline.errors import HaloclineError
from halocline.io.tensor_file import convert_to_arrays, read_tensors, write_arrays
from halocline.modeling.backbones.pretrained import Standardise
from halocline.modeling.detector import Detector
from halocline.modeling.metadata import (
    GRAPH_TENSOR,
    Calibration,
    LayerMetadata,
    ModelMetadata,
    Preprocessing,
    Software,
    TrainingMetadata,
    check_finite_weights,
    convert_load_errors,
    parse_metadata,
)

# These sizes determine the memory use of detection, although few weights or none depend on them.
SIZE_LIMITS = {"proposals": 10_000, "max_detections": 10_000, "roi_size": 32, "anchor_scales": 32, "classes": 10_000}
# Building a detector allocates more parameters than it keeps: trial builds of the timm model, and VGG's classifier.
ALLOCATED_PER_STORED_PARAMETER = 4
EXTRA_ALLOCATED_PARAMETERS = 150_000_000


def check_size_limits(settings: schema.Detector, class_count: int) -> None:
    sizes = settings.model_dump() | {"anchor_scales": len(settings.anchor_scales), "classes": class_count}
    for name, limit in SIZE_LIMITS.items():
        if sizes[name] > limit:
            raise HaloclineError(f"The detector has {sizes[name]:,} for {name}. Keep to the limit of {limit:,}.")


def save_model(
    path: Path,
    detector: Detector,
    training: TrainingMetadata,
    calibration: Calibration | None = None,
    software: Software | None = None,
    graph: bytes | None = None,
) -> None:
    """Write a model file. With `graph`, the result of `compile_graph`, it also runs without torch."""
    standardise = detector.standardise
    architecture = detector.settings.architecture
    metadata = ModelMetadata(
        classes=detector.classes,
        architecture="faster_rcnn_fpn" if architecture == "faster_rcnn" else architecture,
        backbone=detector.backbone_name,
        detector=detector.settings,
        has_background_logit=detector.architecture.has_background_logit,
        layers=[
            LayerMetadata(name=name, options=layer.options.model_dump()) for name, layer in detector.layers.items()
        ],
        preprocessing=Preprocessing(mean=standardise.mean.tolist(), deviation=standardise.deviation.tolist()),
        training=training,
        calibration=calibration,
        software=software,
    )
    arrays = convert_weights(detector)
    if graph is not None:
        arrays[GRAPH_TENSOR] = np.frombuffer(graph, np.uint8)
    write_arrays(path, arrays, metadata.model_dump())


def convert_weights(detector: Detector) -> dict[str, np.ndarray]:
    """Return the weights as a model file stores them."""
    return convert_to_arrays(detector.net.state_dict())


def load_model(path: Path) -> tuple[Detector, ModelMetadata]:
    """Return the detector, on the CPU and in eval mode, and its metadata. Nothing is downloaded."""
    tensors, stored_metadata = read_tensors(path)
    tensors.pop(GRAPH_TENSOR, None)
    metadata = parse_metadata(path, stored_metadata)
    with convert_load_errors(path):
        detector = _build_detector(metadata, sum(tensor.numel() for tensor in tensors.values()))
        detector.net.load_state_dict(tensors)
    check_finite_weights(path, detector.net.state_dict().values())
    detector.standardise = Standardise(metadata.preprocessing.mean, metadata.preprocessing.deviation)
    return detector.eval(), metadata


def _build_detector(metadata: ModelMetadata, stored_parameter_count: int) -> Detector:
    check_size_limits(metadata.detector, len(metadata.classes))
    layers = {layer.name: layer.options for layer in metadata.layers}
    limit = ALLOCATED_PER_STORED_PARAMETER * stored_parameter_count + EXTRA_ALLOCATED_PARAMETERS
    with register_module_parameter_registration_hook(_build_parameter_limit_hook(limit)):
        return Detector(
            metadata.detector, metadata.classes, None, layers, metadata.backbone, metadata.has_background_logit
        )


def _build_parameter_limit_hook(limit: int) -> Callable[[Any, str, Tensor | None], None]:
    """A module registers a parameter before it initialises it, so the hook runs before the memory is committed."""
    parameter_count = 0

    def count_parameter(_: Any, __: str, parameter: Tensor | None) -> None:
        nonlocal parameter_count
        parameter_count += 0 if parameter is None else parameter.numel()
        if parameter_count > limit:
            raise HaloclineError(
                f"Metadata requires more than {limit:,} parameters. Copy the file again, or run `dvc repro`."
            )

    return count_parameter
