"""Replay a step's GPU work as a CUDA graph. Launching its kernels from Python takes longer than running them."""

import warnings
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from halocline.runtime.torch_internals import list_tensors, map_tensors

MAX_GRAPH_COUNT = 32
# A shape is captured once it has occurred this often, since a capture costs as much as a few steps.
CAPTURE_WARMUP_STEPS = 2


class CapturedGraph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    static_inputs: list[Tensor]
    result: Any


class CudaGraphRunner:
    """Calls `function(inputs, variant)` through one CUDA graph for each variant and shape of the inputs.

    A function that synchronises with the GPU cannot be captured, and runs eagerly. A result is valid until the next
    call.
    """

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        self.function = function
        self.stream = torch.cuda.Stream()
        self.memory_pool = torch.cuda.graph_pool_handle()
        self.graphs: dict[Hashable, CapturedGraph] = {}
        self.call_counts: Counter[Hashable] = Counter()

    def __call__(self, inputs: Any, variant: Hashable) -> Any:
        tensors = list_tensors(inputs)
        key = variant, *(tensor.shape for tensor in tensors)
        if captured := self.graphs.get(key):
            for static_input, tensor in zip(captured.static_inputs, tensors, strict=True):
                static_input.copy_(tensor)
            captured.graph.replay()
            return captured.result

        self.call_counts[key] += 1
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            result, synchronised = self._run_warmup(inputs, variant)
        torch.cuda.current_stream().wait_stream(self.stream)
        if not synchronised and self.call_counts[key] >= CAPTURE_WARMUP_STEPS and len(self.graphs) < MAX_GRAPH_COUNT:
            graph = torch.cuda.CUDAGraph()
            static_inputs = map_tensors(Tensor.clone, inputs)
            # The mode is thread_local because loader threads pin memory during the capture.
            with torch.cuda.graph(graph, self.memory_pool, self.stream, capture_error_mode="thread_local"):
                static_result = self.function(static_inputs, variant)
            self.graphs[key] = CapturedGraph(graph, list_tensors(static_inputs), static_result)
        return result

    def _run_warmup(self, inputs: Any, variant: Hashable) -> tuple[Any, bool]:
        """Run eagerly, which fills the function's caches. Return the result, and whether the function synchronised."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                result = self.function(inputs, variant)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return result, any("called a synchronizing" in str(warning.message) for warning in caught)
