"""The metadata of a model file. See docs/model-file.md. This module does not import torch."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from textwrap import shorten
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from halocline.config import schema
from halocline.config.fields import Fraction, Positive, Section
from halocline.errors import HaloclineError
from halocline.io.tensor_file import read_metadata
from halocline.modeling.migrations import migrate_metadata
from halocline.structures.sizes import SIZE_DIVISOR

FORMAT_VERSION = 4
# The bytes of the detector's ONNX graph, which is optional. A graph with other inputs or outputs needs another name.
GRAPH_TENSOR = "graph.v1"
RgbLength = Field(min_length=3, max_length=3)
# Only format 3 has "validation_f1".
ThresholdSource = Literal["default", "validation", "validation_f1", "folds", "parent", "parameter"]


class Preprocessing(Section):
    channels: Literal["RGB"] = "RGB"
    mean: Annotated[list[float], RgbLength]
    deviation: Annotated[list[Positive], RgbLength]
    pad_to: int = SIZE_DIVISOR


class DomainMetadata(Section):
    name: str
    images: int
    boxes: int


class ParentModel(Section):
    sha256: str  # of its file
    steps: int
    domains: list[DomainMetadata]  # empty if it has format 1 or 2


class TrainingMetadata(Section):
    method: str
    components: list[str]
    seed: int
    steps: int
    precision: str
    domains: list[DomainMetadata] = []
    adapt_domains: list[DomainMetadata] = []  # the unlabelled ones that a component used; `boxes` are pseudo-labels
    parents: list[ParentModel] = []  # the model of train.init_from, then its ancestors


class ValidationScores(Section):
    name: str  # of the domain
    images: int  # without duplicates of training images
    map50: float
    map: float


class Calibration(Section):
    score_threshold: float  # selected for all classes together
    class_thresholds: list[Fraction] = []  # by label; empty if every class has `score_threshold`
    style_low: list[float]
    style_high: list[float]
    threshold_source: ThresholdSource | None = None  # None in formats 1 and 2
    validation: list[ValidationScores] = []
    training_confidence: Annotated[float, Field(gt=0, le=1)] | None = None  # see `compute_confidence`


class Software(Section):
    version: str
    commit: str | None  # of Halocline, if it is a git checkout or was installed from a git URL


class LayerMetadata(Section):
    name: str  # in the layer registry
    options: dict[str, Any]


class ModelMetadata(Section):
    format_version: int = FORMAT_VERSION
    classes: list[str]
    architecture: str  # detector.architecture, but "faster_rcnn_fpn" for "faster_rcnn"
    backbone: str  # the name in the backbone registry
    detector: schema.Detector
    has_background_logit: bool = False  # see `Architecture.has_background_logit`
    layers: list[LayerMetadata]
    preprocessing: Preprocessing
    training: TrainingMetadata
    calibration: Calibration | None = None
    software: Software | None = None

    @model_validator(mode="after")
    def _validate_threshold_count(self) -> Self:
        if self.calibration and len(self.calibration.class_thresholds) not in (0, len(self.classes)):
            raise ValueError(
                f"calibration.class_thresholds must have one value for each of {len(self.classes)} classes"
            )
        return self


def read_model_metadata(path: Path) -> ModelMetadata:
    """Return the metadata in the current schema, without reading the tensors or requiring the model's plug-ins."""
    return parse_metadata(path, read_metadata(path))


def check_finite_weights(path: Path, weights: Iterable[Any]) -> None:
    """Raise `HaloclineError` unless the sum of each of the arrays or tensors `weights` is finite."""
    if not all(math.isfinite(values.sum()) for values in weights):
        raise HaloclineError(f"{path} holds weights that are not finite. Copy it again, or train it again.")


def parse_metadata(path: Path, stored_metadata: dict[str, Any]) -> ModelMetadata:
    version = stored_metadata.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise HaloclineError(f"{path} has format {version}; this Halocline reads up to {FORMAT_VERSION}. Upgrade it.")
    with convert_load_errors(path):
        return ModelMetadata.model_validate(migrate_metadata(stored_metadata))


@contextmanager
def convert_load_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except HaloclineError as error:
        raise HaloclineError(f"Cannot load {path}: {error}") from None
    except Exception as error:  # pydantic, timm, mmdet and torch raise different types for invalid metadata.
        raise HaloclineError(
            f"Cannot load {path}: invalid metadata or state_dict ({_summarise_error(error)}). "
            "Give the models/detector.safetensors that `dvc repro` writes."
        ) from None


def _summarise_error(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return shorten(f"{'.'.join(map(str, first['loc']))}: {first['msg']}", 200)
    return shorten(str(error), 200) or type(error).__name__
