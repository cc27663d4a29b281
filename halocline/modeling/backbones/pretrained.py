"""Feature extractors from timm, by name."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors import safe_open
from torch import Tensor, nn

from halocline.config.loading import find_closest_match
from halocline.errors import HaloclineError

# timm warns that a feature extractor leaves its classifier's weights unused.
logging.getLogger("timm.models._builder").setLevel(logging.ERROR)


def check_model_name(name: str, key: str = "The model name") -> None:
    # Accept only timm's own names: with a prefix such as `hf-hub:`, a model file could select a download.
    pretrained_names = timm.list_pretrained()
    if name not in pretrained_names and name not in {weights.split(".")[0] for weights in pretrained_names}:
        suggestion = find_closest_match(name, pretrained_names)
        raise HaloclineError(f"{key} is {name!r}, which timm has no weights for. Did you mean {suggestion}?")


def load_feature_extractor(
    name: str, weights_dir: Path | None, levels: Sequence[int] | None = None, **options: Any
) -> Any:
    """Return the timm model `name` as an extractor of the feature maps at the indices `levels` (default: all)."""
    level_options = {} if levels is None else {"out_indices": tuple(levels)}
    return load_network(name, weights_dir, features_only=True, **level_options, **options)


def load_network(name: str, weights_dir: Path | None, **options: Any) -> Any:
    """Return the timm model `name` in eval mode. `options` go to `timm.create_model`.

    Its weights come from `weights_dir` if they are there, else by download. With `weights_dir` None they are left
    random, for a caller that loads its own.
    """
    check_model_name(name)
    if weights_dir is None:
        try:
            return timm.create_model(name, **options).eval()
        except (RuntimeError, AssertionError) as error:
            raise HaloclineError(
                f"timm cannot build {name} as a feature extractor ({_get_first_line(error)})."
            ) from None

    local_path = weights_dir / f"{name}.safetensors"
    # With `custom_load`, timm would read the file as the model's original NumPy archive.
    source = {"file": str(local_path), "custom_load": False} if local_path.is_file() else None
    try:
        model = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=source, **options)
    except Exception as error:  # The hub client, its HTTP library, safetensors and torch each raise different types.
        load_network(name, None, **options)
        failure = (
            f"{local_path} does not hold the weights of {name}" if source else f"Cannot download the weights of {name}"
        )
        raise HaloclineError(
            f"{failure} ({_get_first_line(error)}). Fetch model.safetensors from https://huggingface.co/timm/{name} on "
            f"any machine, and save it as {local_path}."
        ) from None
    if source:
        _check_weight_names(name, local_path)
    return model.eval()


def _check_weight_names(name: str, local_path: Path) -> None:
    """timm loads some feature extractors leniently, so a file of another model could leave them random."""
    with safe_open(local_path, "np") as file:
        stored_names = set(file.keys())
    expected = timm.create_model(name, num_classes=0).state_dict()
    if any(key not in stored_names and not key.endswith("num_batches_tracked") for key in expected):
        raise HaloclineError(
            f"{local_path} lacks some weights of {name}. Replace it with model.safetensors from "
            f"https://huggingface.co/timm/{name}."
        )


def _get_first_line(error: Exception) -> str:
    return (str(error) or type(error).__name__).splitlines()[0].rstrip(".:")


def get_pixel_statistics(model: Any) -> tuple[list[float], list[float]]:
    """Return the RGB mean and standard deviation, in 0..255, with which a timm model's input is standardised."""
    mean, deviation = ([255 * value for value in model.pretrained_cfg[key]] for key in ("mean", "std"))
    return mean, deviation


def is_channels_last(model: Any) -> bool:
    """Return whether a timm feature extractor returns (N, H, W, C) maps, as Swin does, and not (N, C, H, W)."""
    return getattr(model, "output_fmt", None) == "NHWC"


class Standardise(nn.Module):
    """Map (..., 3, H, W) pixels in 0..255 to a network's input, in channels-last memory format."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, mean: Sequence[float], deviation: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean), persistent=False)
        self.register_buffer("deviation", torch.tensor(deviation), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        # On whole rows, because PyTorch cannot vectorise over an innermost axis of three.
        width = pixels.shape[-1]
        rows = pixels.movedim(-3, -1).flatten(-2)
        rows = (rows - self.mean.repeat(width)).div_(self.deviation.repeat(width))
        return rows.unflatten(-1, (width, 3)).movedim(-1, -3)
