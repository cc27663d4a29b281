"""One training run, from tables to a detector."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from halocline.config.schema import Params
from halocline.errors import HaloclineError
from halocline.methods.build import build_components, collect_layers
from halocline.methods.component import TrainingContext
from halocline.methods.registry import list_component_names
from halocline.modeling.detector import Detector
from halocline.modeling.metadata import DomainMetadata, TrainingMetadata
from halocline.modeling.serialization import check_size_limits
from halocline.runtime import distributed, environment
from halocline.runtime.devices import choose_device, choose_precision
from halocline.structures.batches import ImageBatch
from halocline.structures.tables import Split
from halocline.training.checkpoint import CheckpointManager
from halocline.training.fine_tuning import prepare_fine_tuning
from halocline.training.loader import Loader
from halocline.training.loop import LoopOptions, fit_detector
from halocline.training.sampler import SampleSpec, StepSpec, count_steps_per_epoch, sample_steps, select_micro_batches

EXAMPLE_IMAGE_COUNT = 8


class TrainingInputs(NamedTuple):
    split: Split
    classes: list[str]
    views: pd.DataFrame
    adapt: Split | None  # the target images, if a component uses them, with pseudo-labels or no boxes
    domain_labels: Path
    labeller: Path = Path()
    parent: Path | None = None  # the model file to fine-tune
    validate: Callable[[Detector], float] | None = None  # see `LoopOptions`


def train(
    params: Params, inputs: TrainingInputs, checkpoints: CheckpointManager | None = None
) -> tuple[Detector, TrainingMetadata, pd.DataFrame]:
    """Return the trained detector, its training metadata, and the logged losses and metrics."""
    settings = params.train
    images = inputs.split.images
    world_size = distributed.get_world_size()
    accumulation_steps = environment.get_accumulation_steps()
    check_size_limits(params.detector, len(inputs.classes))
    check_batch_size(settings.batch_size, world_size, accumulation_steps)
    device = choose_device()
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    precision = choose_precision(settings.precision, device)
    steps = settings.steps or settings.epochs * count_steps_per_epoch(len(images), settings.batch_size)
    views_per_image = len(inputs.views) // len(images)
    names = ["scg"] * (views_per_image > 1) + list_component_names(params)
    fine_tuning = prepare_fine_tuning(inputs.parent, params, inputs.classes, images) if inputs.parent else None
    if fine_tuning:
        names = [name for name in names if name not in fine_tuning.inactive_components]
        params = copy(params)
        vars(params)["detector"] = fine_tuning.detector.settings
    print(f"{params.method} [{', '.join(names)}]: {steps} steps on {len(images)} images, {device}, {precision}")
    if (micro_batch_count := world_size * accumulation_steps) > 1:
        size = settings.batch_size // micro_batch_count
        print(f"Each batch is {micro_batch_count} micro-batches of {size}, on {world_size} process(es)")

    torch.manual_seed(params.seed)
    if fine_tuning:
        detector = fine_tuning.detector
    else:
        detector = Detector(params.detector, inputs.classes, Path(params.weights_dir), collect_layers(params))
    loader = Loader(Path(params.data.root), inputs.split, detector.get_input_size, inputs.adapt)
    example_rows = np.unique(np.linspace(0, len(images) - 1, EXAMPLE_IMAGE_COUNT).astype(int))
    examples = loader.source.load_images([SampleSpec(row, 0, False) for row in example_rows])
    domains = pd.factorize(images["domain"])[0]

    def load_images(rows: Sequence[int]) -> ImageBatch:
        return loader.source.load_images([SampleSpec(row, 0, False) for row in rows], for_gpu=device.type != "cpu")

    paths = inputs.domain_labels, inputs.labeller
    context = TrainingContext(params, detector, steps, inputs.views, domains, examples, *paths, load_images=load_images)
    components = build_components(context, fine_tuning.layer_components if fine_tuning else ())

    def sample_remaining_steps(completed_steps: int) -> Iterator[StepSpec]:
        target_images = inputs.adapt and inputs.adapt.images
        is_new = fine_tuning.is_new if fine_tuning else None
        all_steps = sample_steps(images, target_images, views_per_image, steps, settings, params.seed, is_new)
        return islice(all_steps, completed_steps, None)

    def list_image_paths(step: int) -> list[str]:
        return loader.list_image_paths(next(sample_remaining_steps(step - 1)))

    remaining_steps = sample_remaining_steps(checkpoints.step if checkpoints else 0)
    micro_batches = select_micro_batches(remaining_steps, distributed.get_rank(), world_size, accumulation_steps)
    batches = loader.load_batches(micro_batches, device)
    options = LoopOptions(params.seed, accumulation_steps, checkpoints, list_image_paths, inputs.validate)
    metrics = fit_detector(detector, components, batches, steps, settings, device, precision, options)
    metadata = TrainingMetadata(
        method=params.method,
        components=names,
        seed=params.seed,
        steps=steps,
        precision=precision,
        domains=_summarise_domains(inputs.split),
        adapt_domains=_summarise_domains(inputs.adapt) if inputs.adapt else [],
        parents=fine_tuning.lineage if fine_tuning else [],
    )
    return detector, metadata, metrics


def _summarise_domains(split: Split) -> list[DomainMetadata]:
    domains = split.images["domain"]
    box_counts = domains.iloc[split.boxes["image"]].value_counts()
    return [
        DomainMetadata(name=str(name), images=int(image_count), boxes=int(box_counts.get(name, 0)))
        for name, image_count in domains.groupby(domains, sort=False).size().items()
    ]


def check_batch_size(batch_size: int, world_size: int, accumulation_steps: int) -> None:
    """Raise HaloclineError unless a batch splits into equal micro-batches."""
    if batch_size % (micro_batch_count := world_size * accumulation_steps):
        raise HaloclineError(
            f"train.batch_size is {batch_size}, which {world_size} process(es) with HALOCLINE_ACCUMULATION "
            f"{accumulation_steps} cannot split into {micro_batch_count} equal micro-batches. Change "
            "HALOCLINE_PROCESSES, HALOCLINE_ACCUMULATION or the batch size."
        )
