"""Average the gradients of a batch's micro-batches, within this process and across processes.

DistributedDataParallel is not used: it expects one forward pass per step, and cannot be replayed as a CUDA graph.
"""

import torch
import torch.distributed as dist
from torch import Tensor, nn

from halocline.methods.component import Component
from halocline.runtime import distributed
from halocline.runtime.torch_internals import copy_tensors, divide_tensors
from halocline.training.flat_buffer import FlatBuffer


class GradientAverager:
    def __init__(self, model: nn.Module, accumulation_steps: int) -> None:
        """Also broadcasts the main process's weights to the others."""
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.accumulation_steps = accumulation_steps
        self.world_size = distributed.get_world_size()
        self.running_buffers = _list_running_buffers(model) if self.world_size > 1 else []
        self.flat: FlatBuffer | None = None
        # Every CUDA graph accumulates into these same tensors. One CPU process is faster with new gradient tensors.
        if self.world_size > 1 or self.parameters[0].is_cuda:
            self.flat = FlatBuffer([*self.parameters, *self.running_buffers])
            for parameter, view in zip(self.parameters, self.flat.views, strict=False):
                parameter.grad = view
        if self.world_size > 1:
            _broadcast_tensors([tensor for tensor in model.state_dict().values() if tensor.dtype == torch.float32])

    def average_gradients(self, metric_values: list[Tensor]) -> Tensor:
        """Turn the accumulated gradients into means, and return the mean of all micro-batches' `metric_values`."""
        micro_batch_count = self.accumulation_steps * self.world_size
        if micro_batch_count == 1:
            return metric_values[0]
        metric_sums = torch.stack(metric_values).sum(0)
        if not self.flat:
            gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
            divide_tensors(gradients, micro_batch_count)
            return metric_sums / micro_batch_count
        buffer_views = self.flat.views[len(self.parameters) :]
        for view, buffer in zip(buffer_views, self.running_buffers, strict=True):
            torch.mul(buffer, self.accumulation_steps, out=view)
        if self.world_size > 1:
            dist.all_reduce(self.flat.buffer)
            dist.all_reduce(metric_sums)
        self.flat.buffer.div_(micro_batch_count)
        for view, buffer in zip(buffer_views, self.running_buffers, strict=True):
            buffer.copy_(view)
        return metric_sums / micro_batch_count

    def clear_gradients(self) -> None:
        if self.flat:
            self.flat.buffer.zero_()
        else:
            for parameter in self.parameters:
                parameter.grad = None


def _list_running_buffers(model: nn.Module) -> list[Tensor]:
    """Return the persistent buffers that a forward pass may change, such as the teacher's score statistics.

    They are averaged too, so that every process has the state that the main process saves.
    """
    persistent = set(model.state_dict(keep_vars=True).values())
    modules = (module for module in model.modules() if module.training or isinstance(module, Component))
    buffers = (buffer for module in modules for buffer in module.buffers(recurse=False))
    return [buffer for buffer in buffers if buffer in persistent and buffer.is_floating_point()]


def _broadcast_tensors(tensors: list[Tensor]) -> None:
    flat = FlatBuffer(tensors)
    dist.broadcast(flat.copy_from(tensors), 0)
    copy_tensors(tensors, flat.views)
