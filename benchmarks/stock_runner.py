"""Train and detect the way mmdet's own tools do: its Runner, data set, OpenCV pipeline and two loader processes."""

import json
from pathlib import Path
from typing import Any

import torch

from benchmarks.stock import build_stock_model
from halocline.config.schema import Params
from halocline.modeling.detector import Detector
from halocline.structures.tables import Split

# isort: split
from mmengine.registry import init_default_scope
from mmengine.runner import Runner


def _build_loader_config(params: Params, split: Split, training: bool) -> dict[str, Any]:
    records = [
        {"img_id": image, "img_path": path, "width": width, "height": height, "instances": []}
        for image, (path, width, height) in enumerate(split.images[["path", "width", "height"]].to_numpy().tolist())
    ]
    for box in split.boxes.to_dict("records"):
        instance = {"bbox": [box[edge] for edge in ("x1", "y1", "x2", "y2")], "bbox_label": box["label"]}
        records[box["image"]]["instances"].append(instance | {"ignore_flag": box["difficult"] or box["crowd"]})
    annotations = Path("data/stock.json").resolve()
    annotations.write_text(json.dumps({"metainfo": {}, "data_list": records}))

    resize = {"type": "Resize", "scale": (params.detector.long_side, params.detector.short_side), "keep_ratio": True}
    flip = {"type": "RandomFlip", "prob": params.train.flip_probability}
    transforms = [{"type": "LoadAnnotations"}, resize, flip] if training else [resize]
    return {
        "dataset": {
            "type": "BaseDetDataset",
            "ann_file": str(annotations),
            "data_prefix": {"img_path": params.data.root},
            "pipeline": [{"type": "LoadImageFromFile"}, *transforms, {"type": "PackDetInputs"}],
        },
        "sampler": {"type": "InfiniteSampler"} if training else {"type": "DefaultSampler", "shuffle": False},
        "batch_sampler": {"type": "AspectRatioBatchSampler"} if training else None,
        "batch_size": params.train.batch_size if training else 1,
        "num_workers": 2,
        "persistent_workers": True,
    }


def train_stock(params: Params, split: Split, detector: Detector, device: torch.device, use_bf16: bool) -> None:
    """Train `detector`'s weights in stock mmdet, with the optimiser and schedule of `params`."""
    settings = params.train
    model = build_stock_model(detector, bgr=True)
    assert settings.steps is not None
    detector.net.to("meta")  # so that its memory does not count against mmdet
    if use_bf16:
        model.forward = torch.autocast(device.type, torch.bfloat16)(model.forward)
    model.init_weights = lambda: None
    optimizer = {"type": "SGD", "momentum": 0.9} if settings.optimizer == "sgd" else {"type": "AdamW"}
    milestones = [max(1, round(settings.steps * twelfths / 12)) for twelfths in (8, 11)]
    decay = (
        {"type": "MultiStepLR", "milestones": milestones}
        if settings.schedule == "step"
        else {"type": "CosineAnnealingLR", "T_max": settings.steps}
    )
    warmup = {"type": "LinearLR", "start_factor": 0.001, "end": settings.warmup_steps}
    schedulers = [warmup, decay] if settings.warmup_steps else [decay]
    Runner(
        model,
        work_dir="data/stock",
        default_scope="mmdet",
        train_dataloader=_build_loader_config(params, split, training=True),
        train_cfg={"by_epoch": False, "max_iters": settings.steps},
        optim_wrapper={
            "optimizer": optimizer | {"lr": settings.lr, "weight_decay": settings.weight_decay},
            "paramwise_cfg": {"custom_keys": {"backbone": {"lr_mult": settings.backbone_lr_factor}}},
            "clip_grad": settings.clip_norm and {"max_norm": settings.clip_norm},
        },
        param_scheduler=[scheduler | {"by_epoch": False} for scheduler in schedulers],
        default_hooks={"checkpoint": None},
        log_processor={"by_epoch": False},
        log_level="ERROR",
        randomness={"seed": params.seed},
    ).train()
    detector.net.load_state_dict(model.cpu().state_dict(), assign=True)


def build_stock_inference(params: Params, split: Split, detector: Detector, device: torch.device) -> Any:
    """Return a function that detects in every image of `split`."""
    init_default_scope("mmdet")
    model = build_stock_model(detector, bgr=True).to(device).eval()
    loader = Runner.build_dataloader(_build_loader_config(params, split, training=False))
    return torch.no_grad()(
        lambda: [sample.pred_instances.cpu() for batch in loader for sample in model.test_step(batch)]
    )
