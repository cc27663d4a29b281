"""Run a detector's graph in ONNX Runtime on the CPU. This module does not import torch."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from threading import Lock
from typing import TypeVar

import numpy as np

from halocline.config import schema
from halocline.inference.detections import DetectionRows, build_detection_rows
from halocline.runtime.environment import get_thread_count
from halocline.runtime.prefetch import prefetch
from halocline.structures.sizes import compute_input_size

# onnxruntime's official builds upload usage events, unless this is set before it is initialised.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

onnxruntime.disable_telemetry_events()  # Windows' own provider ignores the variable.

Item = TypeVar("Item")
Result = TypeVar("Result")
MAX_CONCURRENT_PIXELS = 2**22  # of the images that run at once, which determine the memory use
MAX_THREADS_PER_IMAGE = 8
# The commonest shape has a session of its own, in which anchors, masks and sizes are constants.
VIDEO_ASPECT_RATIO = (16, 9)
INPUT_AXIS_NAMES = ("input_height", "input_width")
_FATAL_SEVERITY = 4  # An error is raised as an exception too.


class OnnxRuntime:
    """Implements `Runtime` with a graph from `trace_graph`.

    Each image is one run, so its result does not depend on the other images. Several run at once, one on each thread.
    """

    is_cpu = True
    precision = "fp32"

    def __init__(self, graph: bytes, weights: Mapping[str, np.ndarray], settings: schema.Detector) -> None:
        """`weights` are the model file's tensors, by name."""
        self._graph = graph
        # The graph names each weight that it reads, and onnxruntime rejects any other.
        self._weights = {
            name: onnxruntime.OrtValue.ortvalue_from_numpy(array)
            for name, array in weights.items()
            if format_weight_name(name).encode() in graph
        }
        self._min_score = np.array(settings.min_score, np.float32)
        max_run_count = max(1, MAX_CONCURRENT_PIXELS // (settings.long_side * settings.short_side))
        self._run_count = min(get_thread_count(), max_run_count)
        # The runs share the remaining threads. onnxruntime's count includes the calling thread.
        self._shared_thread_count = get_thread_count() - self._run_count + 1
        self._video_shape = compute_input_size(settings, *VIDEO_ASPECT_RATIO)[::-1]
        self._sessions: dict[tuple[int, bool], onnxruntime.InferenceSession] = {}
        self._lock = Lock()
        self._get_session(self._shared_thread_count, has_video_shape=True)  # An invalid graph raises here.

    def map_in_threads(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        return prefetch(function, items)

    def detect_all(
        self, inputs: Iterable[tuple[Item, np.ndarray]], score_threshold: float
    ) -> Iterator[tuple[Item, DetectionRows]]:
        def detect(item: tuple[Item, np.ndarray]) -> tuple[Item, DetectionRows]:
            return item[0], self._run_graph(item[1], score_threshold, self._shared_thread_count)

        return prefetch(detect, inputs, self._run_count)

    def detect_one(self, pixels: np.ndarray, score_threshold: float) -> DetectionRows:
        return self._run_graph(pixels, score_threshold, min(get_thread_count(), MAX_THREADS_PER_IMAGE))

    def _run_graph(self, pixels: np.ndarray, score_threshold: float, thread_count: int) -> DetectionRows:
        session = self._get_session(thread_count, pixels.shape[:2] == self._video_shape)
        threshold = np.array(score_threshold, np.float32)
        inputs = {"pixels": pixels, "min_score": self._min_score, "score_threshold": threshold}
        return build_detection_rows(*session.run(None, inputs))

    def _get_session(self, thread_count: int, has_video_shape: bool) -> onnxruntime.InferenceSession:
        with self._lock:
            if (thread_count, has_video_shape) not in self._sessions:
                self._sessions[thread_count, has_video_shape] = self._create_session(thread_count, has_video_shape)
            return self._sessions[thread_count, has_video_shape]

    def _create_session(self, thread_count: int, has_video_shape: bool) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_count
        options.log_severity_level = _FATAL_SEVERITY
        options.add_session_config_entry("session.force_spinning_stop", "1")  # Idle threads sleep between images.
        # A graph can name any file under this directory as a tensor's data. A regular file has none under it.
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", __file__)
        options.add_external_initializers(list(map(format_weight_name, self._weights)), list(self._weights.values()))
        if has_video_shape:
            for name, side in zip(INPUT_AXIS_NAMES, self._video_shape, strict=True):
                options.add_free_dimension_override_by_name(name, side)
        return onnxruntime.InferenceSession(self._graph, options, ["CPUExecutionProvider"])


def format_weight_name(tensor_name: str) -> str:
    """Return the graph's name for a tensor of the model file. No such name is a substring of another."""
    return f"weights[{tensor_name}]"
