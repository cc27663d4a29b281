"""The training loop. It owns the optimiser, and is independent of the method."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import pandas as pd
import torch
from torch import nn

from halocline.config import schema
from halocline.methods.component import Batch, Component
from halocline.modeling.detector import Detector
from halocline.runtime import distributed
from halocline.runtime.progress import track_progress
from halocline.runtime.signals import defer_signals
from halocline.training.checkpoint import CheckpointManager, TrainingState
from halocline.training.cuda_graphs import CudaGraphRunner
from halocline.training.gradients import GradientAverager
from halocline.training.metric_logger import MetricLogger
from halocline.training.optimizer import build_optimizer, compute_lr_factor, set_lr_factor
from halocline.training.step import accumulate_gradients, seed_micro_batch


class LoopOptions(NamedTuple):
    seed: int = 0
    accumulation_steps: int = 1  # the number of micro-batches per step in this process
    checkpoints: CheckpointManager | None = None  # None: no saving, resuming or deferring of signals
    list_image_paths: Callable[[int], list[str]] = lambda step: []  # names a step's images in a divergence error
    validate: Callable[[Detector], float] | None = None  # gives the validation curve, and may leave eval mode on


DEFAULT_OPTIONS = LoopOptions()


def fit_detector(
    detector: Detector,
    components: Sequence[Component],
    batches: Iterable[Batch],
    steps: int,
    settings: schema.Train,
    device: torch.device,
    precision: str,
    options: LoopOptions = DEFAULT_OPTIONS,
) -> pd.DataFrame:
    """Train `detector` in place.

    Args:
        detector: It is moved to `device`, and left in training mode.
        components: In execution order. Their parameters are optimised too.
        batches: This process's micro-batches, on `device`, for the steps after the checkpoint.
        steps: The length of the whole run.
        settings: The optimiser, its schedule and the gradient clipping.
        device: On CUDA, steps are replayed as CUDA graphs.
        precision: "fp32" or "bf16".
        options: See `LoopOptions`.

    Returns:
        A row for each logging interval, with its last `step` and the mean of each loss and metric.

    Raises:
        DivergenceError: A loss or weight is not finite, or the final detection loss is far too high.
    """
    model = nn.ModuleList([detector, *components]).to(device).train()
    optimizer = build_optimizer(model, detector.backbone, settings)
    logger = MetricLogger(steps, options.list_image_paths)
    state = TrainingState(model, optimizer, logger)
    checkpoints = options.checkpoints
    completed_steps = 0
    if checkpoints:
        checkpoints.restore_state(state)
        completed_steps = checkpoints.step
    averager = GradientAverager(model, options.accumulation_steps)
    micro_batches = iter(batches)
    first_index = distributed.get_rank() * options.accumulation_steps
    run_micro_batch: Callable = partial(accumulate_gradients, detector, precision)
    if device.type == "cuda":
        run_micro_batch = CudaGraphRunner(run_micro_batch)

    with ExitStack() as stack:
        signals = stack.enter_context(defer_signals()) if checkpoints else []
        remaining_steps = range(completed_steps + 1, steps + 1)
        for step in track_progress(remaining_steps, steps, "Training", logger.format_status, completed_steps):
            active_components = tuple(component for component in components if step > component.start_fraction * steps)
            metric_values = []
            for index in range(first_index, first_index + options.accumulation_steps):
                seed_micro_batch(device, options.seed, step, index)
                batch = next(micro_batches)
                names, values = run_micro_batch(batch, active_components)
                metric_values.append(values.clone())
            logger.log_step(step, names, averager.average_gradients(metric_values))
            if settings.clip_norm is not None:
                nn.utils.clip_grad_norm_(averager.parameters, settings.clip_norm, foreach=True)
            set_lr_factor(optimizer, compute_lr_factor(step - 1, steps, settings))
            optimizer.step()
            for component in components:
                component.after_step(step)
            if step == steps:  # No loss has been computed since the last update.
                logger.check_final_state(averager.parameters, *run_micro_batch(batch, active_components))
            averager.clear_gradients()
            if options.validate and logger.is_validation_step(step) and distributed.is_main_process():
                logger.log_validation(options.validate(detector))
                detector.train()
            if checkpoints:
                checkpoints.after_step(state, step, steps, signals)
    return logger.to_table()
