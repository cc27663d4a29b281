"""One timed run, in its own process: `python -m benchmarks.timed_run train|detect NAME`, in a built project.

The last line printed is the seconds that a training step, or detection in one image, takes once warmed up.
"""

import sys
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from halocline.config.loading import load_params
from halocline.config.schema import Params
from halocline.modeling.detector import Detector
from halocline.modeling.metadata import TrainingMetadata
from halocline.modeling.serialization import load_model, save_model
from halocline.pipeline import stage
from halocline.runtime.devices import choose_device
from halocline.structures.tables import read_classes, read_split

WARMUP_FRACTION = 0.25


def read_synchronised_clock() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def train_halocline(_: Params) -> None:
    from halocline.training import checkpoint
    from stages.train import main

    # Disable periodic checkpoints, as in the mmdet run. The `endurance` benchmark measures their cost.
    checkpoint.MIN_CHECKPOINT_COUNT = 1
    stage.run("train", main)


def train_mmdet(params: Params) -> None:
    from benchmarks.stock_runner import train_stock

    torch.manual_seed(params.seed)
    detector = Detector(params.detector, read_classes(stage.CLASSES), Path(params.weights_dir))
    precision = params.train.precision
    train_stock(params, read_split(stage.TABLES / "train"), detector, choose_device(), use_bf16=precision == "bf16")
    metadata = TrainingMetadata(
        method="mmdet", components=[], seed=params.seed, steps=params.train.steps or 0, precision=precision
    )
    save_model(stage.WEIGHTS, detector, metadata)


def train_torchvision(params: Params) -> None:
    """Train torchvision's unmodified Faster R-CNN R50-FPN on batches from Halocline's loader."""
    import timm
    from torchvision.models.detection import FasterRCNN
    from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

    from halocline.training.loader import Loader
    from halocline.training.sampler import sample_steps

    split = read_split(stage.TABLES / "train")
    device = choose_device()
    classes = read_classes(stage.CLASSES)
    backbone = resnet_fpn_backbone(backbone_name="resnet50", weights=None, trainable_layers=3)
    backbone.body.load_state_dict(
        timm.create_model(params.detector.backbone, pretrained=True).state_dict(), strict=False
    )
    model = FasterRCNN(backbone, len(classes) + 1).to(device).train()
    optimizer = torch.optim.SGD([weight for weight in model.parameters() if weight.requires_grad], 1e-5, momentum=0.9)
    loader = Loader(Path(params.data.root), split, Detector(params.detector, classes, None).get_input_size)
    sample_specs = sample_steps(split.images, None, 1, params.train.steps or 0, params.train, params.seed)
    for batch in loader.load_batches(sample_specs, device):
        sizes = batch.images.sizes.tolist()
        images = [
            pixels[:, :height, :width] / 255 for pixels, (height, width) in zip(batch.images.pixels, sizes, strict=True)
        ]
        targets = [
            {"boxes": boxes[labels >= 0], "labels": labels[labels >= 0] + 1}
            for boxes, labels in zip(*batch.targets, strict=True)
        ]
        torch.stack(list(model(images, targets).values())).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def time_training(train: Callable[[Params], None], params: Params) -> float:
    steps = params.train.steps or 0
    counter = count(1)
    timestamps = []
    warmup_steps = max(1, int(WARMUP_FRACTION * steps))

    def after_step(*_: Any) -> None:
        if next(counter) in (warmup_steps, steps):
            timestamps.append(read_synchronised_clock())

    register_optimizer_step_post_hook(after_step)
    train(params)
    return (timestamps[1] - timestamps[0]) / (steps - warmup_steps)


def time_detection(name: str, params: Params) -> float:
    from benchmarks.stock_runner import build_stock_inference
    from halocline.inference.engine import detect_images
    from halocline.runtime.allocator import configure_allocator

    split = read_split(stage.TABLES / "test")
    device = choose_device()
    detector, _ = load_model(stage.WEIGHTS)
    if name == "mmdet":
        detect = build_stock_inference(params, split, detector, device)
    else:
        configure_allocator()

        def detect() -> Any:
            return detect_images(detector, Path(params.data.root), split.images, device, params.evaluate.precision)

    detect()
    start = read_synchronised_clock()
    detect()
    return (read_synchronised_clock() - start) / len(split.images)


TRAINERS = {"halocline": train_halocline, "mmdet": train_mmdet, "torchvision": train_torchvision}

if __name__ == "__main__":
    task, implementation = sys.argv[1:]
    project_params = load_params(Path("params.yaml"))
    seconds = (
        time_training(TRAINERS[implementation], project_params)
        if task == "train"
        else time_detection(implementation, project_params)
    )
    print(seconds)
