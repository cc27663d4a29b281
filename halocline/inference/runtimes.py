"""Select what runs a model file: its graph, or torch for a GPU or a large model. Only the latter imports torch."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np
from platformdirs import user_cache_path

from halocline.errors import HaloclineError
from halocline.inference.detections import DetectionRows
from halocline.io.hashing import hash_file
from halocline.io.tensor_file import read_arrays, write_arrays
from halocline.modeling.metadata import GRAPH_TENSOR, ModelMetadata, check_finite_weights, convert_load_errors
from halocline.runtime.environment import get_runtime_name

Item = TypeVar("Item")
Result = TypeVar("Result")
# NVIDIA's driver on Linux, AMD's, and either under WSL.
GPU_DEVICE_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
# The bytes of a model file times the pixels of its input. Above this, large matrix products dominate, and torch has
# Winograd's algorithm and bf16 for them. The default detector has 1.6e12, and DINOv2-S at the same size 1.1e13.
MAX_GRAPH_COST = 8e12


class Runtime(Protocol):
    """Detects in (H, W, 3) uint8 images at the input size, and returns every box down to the model's `min_score`.

    `score_threshold` filters nothing: it tells the detector which images are crowded.
    """

    precision: str
    is_cpu: bool

    def map_in_threads(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Like `map`, for the work that feeds `detect_all`."""

    def detect_all(
        self, inputs: Iterable[tuple[Item, np.ndarray]], score_threshold: float
    ) -> Iterator[tuple[Item, DetectionRows]]:
        """Yield each key with its image's detections, in order and in constant memory, at the highest throughput."""

    def detect_one(self, pixels: np.ndarray, score_threshold: float) -> DetectionRows:
        """Detect at the lowest latency."""


def open_runtime(path: Path, metadata: ModelMetadata, fp32: bool) -> Runtime:
    """Load the model file `path`, whose metadata is `metadata`."""
    if _is_graph_selected(path, metadata):
        weights, _ = read_arrays(path)
        check_finite_weights(path, weights.values())
        graph = weights[GRAPH_TENSOR].tobytes() if GRAPH_TENSOR in weights else _obtain_cached_graph(path)
        if graph is not None:
            from halocline.inference.onnx_runtime import OnnxRuntime

            with convert_load_errors(path):
                return OnnxRuntime(graph, weights, metadata.detector)
    if not _is_torch_installed():
        raise HaloclineError(
            "HALOCLINE_DEVICE and HALOCLINE_RUNTIME select torch, which is not installed. Unset them to use the CPU."
        )
    from halocline.inference.torch_runtime import TorchRuntime
    from halocline.modeling.serialization import load_model
    from halocline.runtime.devices import choose_device

    device = choose_device()
    return TorchRuntime(load_model(path)[0], device, fp32)


def _is_graph_selected(path: Path, metadata: ModelMetadata) -> bool:
    if get_runtime_name() != "auto":
        return get_runtime_name() == "onnx"
    cost = path.stat().st_size * metadata.detector.long_side * metadata.detector.short_side
    return (cost <= MAX_GRAPH_COST or not _is_torch_installed()) and _is_cpu_selected()


def _is_torch_installed() -> bool:
    return find_spec("torch") is not None


def _is_cpu_selected() -> bool:
    """Tell whether `choose_device` gives the CPU. It imports torch, so it is called only if there is a GPU driver."""
    if requested := os.environ.get("HALOCLINE_DEVICE"):
        return requested == "cpu"
    has_gpu_driver = any(map(os.path.exists, GPU_DEVICE_FILES)) or shutil.which("nvidia-smi")
    if not (has_gpu_driver and _is_torch_installed()):
        return True
    from halocline.runtime.devices import choose_device

    return choose_device().type == "cpu"


def _obtain_cached_graph(path: Path) -> bytes | None:
    """Return the graph of a model file that stores none, and compile it on first use. None if it cannot be compiled."""
    cache_path = user_cache_path("halocline") / "graphs" / f"{hash_file(path)}.safetensors"
    with suppress(HaloclineError, KeyError):  # It is missing or damaged, or from a version with another `GRAPH_TENSOR`.
        return read_arrays(cache_path)[0][GRAPH_TENSOR].tobytes()
    if not _is_torch_installed():
        raise HaloclineError(
            f"{path} has no compiled graph, and this installation has no torch to run it with. In a full installation, "
            f"run `halocline export {path.name} --out compiled.safetensors`, and use that file."
        )
    from halocline.inference.export.compilation import try_compile_graph
    from halocline.modeling.serialization import load_model

    graph = try_compile_graph(load_model(path)[0])
    if graph is not None:
        with suppress(OSError):  # Without a writable cache, each process compiles it again.
            cache_path.parent.mkdir(parents=True, exist_ok=True)
            write_arrays(cache_path, {GRAPH_TENSOR: np.frombuffer(graph, np.uint8)}, {})
    return graph
