"""The part of a method that needs no earlier training stage. This module does not import torch."""

from types import SimpleNamespace
from typing import Any, cast

from halocline.config.schema import Params
from halocline.methods.registry import find_component_requiring


def select_standalone_method(params: Params) -> dict[str, Any]:
    """Return `method` and `extras` without those that require DSP's style stages or the labeller."""

    def has_training_stage(method: str, extras: list[str]) -> bool:
        selection = cast(Params, SimpleNamespace(method=method, extras=extras))
        return any(find_component_requiring(selection, name) for name in ("domain_labels", "labeller"))

    return {
        "method": "deepall" if has_training_stage(params.method, []) else params.method,
        "extras": [name for name in params.extras if not has_training_stage("deepall", [name])],
    }
