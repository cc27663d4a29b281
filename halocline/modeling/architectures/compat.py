"""Make mmdet import without a compiled mmcv and without OpenCV's system libraries.

Import this module before mmdet, mmcv or mmengine.
"""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import torchvision
from torch import Tensor

from halocline.errors import HaloclineError


class StubModule(ModuleType):
    """A module whose every attribute, other than a dunder, is `get_attribute(name)`."""

    def __init__(self, name: str, get_attribute: Callable[[str], Any]) -> None:
        super().__init__(name)
        self.__spec__ = ModuleSpec(name, None)
        self._get_attribute = get_attribute

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self._get_attribute(name)


def _run_nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    boxes = boxes.float() + boxes.new_tensor([0, 0, offset, offset]).float()
    return torchvision.ops.nms(boxes, scores.float(), iou_threshold)


def _get_kernel(name: str) -> Callable[..., Any]:
    def raise_missing_kernel(*_: Any, **__: Any) -> None:
        raise HaloclineError(f"This detector needs mmcv's compiled kernel {name}. Install a compiled mmcv 2.1.")

    return _run_nms if name == "nms" else raise_missing_kernel


try:
    importlib.import_module("cv2")
except ImportError:
    # mmcv reads OpenCV's constants on import; no model calls it.
    sys.modules["cv2"] = StubModule("cv2", lambda _: 0)

if importlib.util.find_spec("mmcv._ext") is None:
    sys.modules["mmcv._ext"] = StubModule("mmcv._ext", _get_kernel)
