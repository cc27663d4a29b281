"""Describe the choices made for a new project, as the lines that `halocline init` prints."""

import math
from collections import Counter
from collections.abc import Iterator

import pandas as pd

from halocline.config.schema import Params
from halocline.data.inspection.duplicates import LEAK_ROLES, describe_role_duplicates
from halocline.data.inspection.inspection import Inspection
from halocline.data.inspection.text import join_truncated
from halocline.data.reading import ROLES
from halocline.methods.registry import find_component_requiring
from halocline.project.machine import Machine
from halocline.project.roles import RolePlan
from halocline.project.training_time import count_threshold_folds, estimate_training_seconds

_MAX_NAMES_SHOWN = 12


def describe_data(inspection: Inspection, plan: RolePlan) -> Iterator[str]:
    """Yield the classes, the domains of each role, and notes on leaks and problems."""
    yield f"data      {inspection.root}"
    box_counts = inspection.select_boxes(plan.images["train"]).label.value_counts().sort_index()
    yield f"classes   {', '.join(f'{inspection.classes[label]} ({count:,})' for label, count in box_counts.items())}"
    for role in ROLES:
        names = [f"splits/{name}.csv" if name in plan.split_files else name for name in plan.domains[role]]
        summary = f"{join_truncated(names, _MAX_NAMES_SHOWN)}: {len(plan.images[role]):,} images ({plan.reasons[role]})"
        yield f"{role:10}{summary if names else 'none'}"
    notes = [
        *plan.notes,
        *_describe_leaks(inspection, plan),
        *_describe_test_classes(inspection, plan),
        *_describe_problems(inspection),
    ]
    yield from (f"note      {note}" for note in notes)


def describe_training(params: Params) -> Iterator[str]:
    """Yield the detector, the schedule and the method."""
    detector = params.detector
    train = params.train
    yield f"detector  {detector.backbone}, on images resized to fit {detector.long_side}×{detector.short_side}"
    duration = f"{train.steps:,} steps" if train.steps else f"{train.epochs} epochs"
    yield f"schedule  {duration}, {train.batch_size} images a step, {train.optimizer} at {train.lr:g}"
    yield f"method    {' + '.join([params.method, *params.extras])}, SCG* {'on' if params.scg.enabled else 'off'}"


def describe_duration(params: Params, train_images: pd.DataFrame, machine: Machine) -> Iterator[str]:
    """Yield the expected time of training, and notes on the threshold and on an unused `data.adapt`."""
    fold_count = count_threshold_folds(params)
    minutes = math.ceil(estimate_training_seconds(params, train_images, machine) / 60)
    yield f"time      about {minutes:,} min to train"
    if fold_count > 1:
        yield f"note      Without val, {fold_count} shorter trainings on parts of train select the score thresholds."
    elif not params.data.val:
        yield "note      Without val, the score threshold will be 0.5."
    if params.data.adapt and not any(find_component_requiring(params, key) for key in ("target_images", "labeller")):
        yield "note      This preset does not use the adapt images. The presets distilled and adapt do."


def _describe_leaks(inspection: Inspection, plan: RolePlan) -> Iterator[str]:
    yield from describe_role_duplicates(inspection.fingerprints, plan.images)
    for role, other_role in LEAK_ROLES:
        images = plan.images[role]
        other_images = plan.images[other_role]
        if frame_count := images["clip"].isin(set(other_images["clip"]) - {""}).sum():
            yield f"{frame_count:,} of the {len(images):,} {role} images belong to a clip that {other_role} has too."


def _describe_test_classes(inspection: Inspection, plan: RolePlan) -> Iterator[str]:
    test_labels = set(inspection.select_boxes(plan.images["test"]).label)
    if untrained := sorted(test_labels - set(inspection.select_boxes(plan.images["train"]).label)):
        names = ", ".join(inspection.classes[label] for label in untrained)
        yield f"Only held-out images show {names}: never detected."
    if not test_labels:
        yield "No test image has a box, so the score will say nothing. Label more images."


def _describe_problems(inspection: Inspection) -> Iterator[str]:
    """Yield one line per action, such as `image left out`, with its count and its first problem."""
    examples = {problem.action: problem for problem in reversed(inspection.problems)}
    for action, count in Counter(problem.action for problem in inspection.problems).items():
        example = examples[action]
        yield f"{action} ({count:,}), such as {example.file}: {example.problem}. {example.fix}."
    if inspection.problems:
        yield f"`halocline inspect` lists {len(inspection.problems):,} problem(s), none of which stops the pipeline."
