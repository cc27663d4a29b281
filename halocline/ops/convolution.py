"""Select the fastest CPU algorithm for a convolution and its gradients. All algorithms agree up to rounding."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from halocline.ops import winograd
from halocline.ops.patches import flatten_cells
from halocline.runtime.devices import disable_autocast
from halocline.runtime.torch_internals import compute_convolution_gradient, override_convolution

# Below these sizes, Winograd's transforms cost more than its products save.
WINOGRAD_MIN_CHANNELS = 128
WINOGRAD_MIN_CELLS = 800


def accelerate_convolution(layer: nn.Conv2d) -> None:
    """Select the algorithm of `layer` per call, if its kernel is odd and square, with half padding and no dilation."""
    side = layer.kernel_size[0]
    stride = layer.stride[0]
    geometry = (layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.padding_mode)
    if side % 2 and geometry == ((side,) * 2, (stride,) * 2, (side // 2,) * 2, (1, 1), "zeros"):
        override_convolution(layer, partial(_convolve, layer))
    elif layer.padding_mode == "zeros":
        override_convolution(layer, partial(_convolve_natively, layer))


def build_strided_convolution(in_channels: int, out_channels: int, bias: bool, side: int = 3) -> nn.Conv2d:
    """Return a `side`×`side` convolution of stride 2 whose gradient is also correct in bf16 on a CPU."""
    layer = nn.Conv2d(in_channels, out_channels, side, stride=2, padding=side // 2, bias=bias)
    override_convolution(layer, partial(_convolve_natively, layer))
    return layer


def _needs_float32(layer: nn.Conv2d, inputs: Tensor) -> bool:
    """oneDNN's bf16 weight gradient reads uninitialised memory if the convolution is strided and the width is 1."""
    return inputs.is_cpu and torch.is_autocast_enabled("cpu") and layer.stride != (1, 1) and inputs.shape[3] == 1


def _convolve_natively(layer: nn.Conv2d, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    geometry: Any = (layer.stride, layer.padding, layer.dilation, layer.groups)
    if not _needs_float32(layer, inputs):
        return F.conv2d(inputs, weight, bias, *geometry)
    with disable_autocast(inputs):
        return F.conv2d(inputs.float(), weight, bias, *geometry).bfloat16()


def _convolve(layer: nn.Conv2d, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    is_autocast = torch.is_autocast_enabled("cpu")
    if (
        not inputs.is_cpu
        or (is_autocast and layer.groups == 1)
        or torch.jit.is_tracing()
        or _needs_float32(layer, inputs)
    ):
        return _convolve_natively(layer, inputs, weight, bias)
    if is_autocast:
        inputs = inputs.bfloat16()
        weight = weight.bfloat16()
        bias = None if bias is None else bias.bfloat16()
    stride = layer.stride[0]
    if layer.kernel_size == (1, 1) and stride > 1:
        inputs = inputs[..., ::stride, ::stride].contiguous(memory_format=torch.channels_last)
        stride = 1
    return _Convolution.apply(inputs, weight, bias, stride, layer.groups)


def select_algorithm(inputs: Tensor, weight: Tensor, stride: int, groups: int) -> str:
    """Return "winograd", "wide_depthwise" or "native"."""
    side = weight.shape[2]
    _, channels, height, width = inputs.shape
    if groups > 1:
        return "wide_depthwise" if groups == channels and side > 3 else "native"
    if inputs.dtype != torch.float32:  # Winograd's transforms would amplify bf16's rounding error.
        return "native"
    is_large = channels >= WINOGRAD_MIN_CHANNELS and height * width >= WINOGRAD_MIN_CELLS
    return "winograd" if side == 3 and stride == 1 and is_large else "native"


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, stride: int, groups: int) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        ctx.algorithm = select_algorithm(inputs, weight, stride, groups)
        ctx.stride = stride
        ctx.groups = groups
        # The result is detached because autograd forbids an in-place activation on a view created here.
        if ctx.algorithm == "winograd":
            return winograd.convolve(inputs, weight, bias).detach()
        return F.conv2d(inputs, weight, bias, stride, weight.shape[2] // 2, 1, groups)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        needs_input, needs_weight, needs_bias, *_ = ctx.needs_input_grad
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        bias_gradient = flatten_cells(gradient).sum(0) if needs_bias else None
        input_gradient = _compute_input_gradient(ctx, inputs, weight, gradient) if needs_input else None
        weight_gradient = _compute_weight_gradient(ctx, inputs, weight, gradient) if needs_weight else None
        return input_gradient, weight_gradient, bias_gradient, None, None


def _compute_input_gradient(ctx: Any, inputs: Tensor, weight: Tensor, gradient: Tensor) -> Tensor:
    if ctx.algorithm == "winograd":
        return winograd.convolve(gradient, weight.flip(2, 3).transpose(0, 1), None)
    padding = [weight.shape[2] // 2] * 2
    compute_native = partial(
        compute_convolution_gradient, stride=ctx.stride, padding=padding, groups=ctx.groups, argument_index=0
    )
    if ctx.groups > 1 and ctx.stride > 1:  # oneDNN is up to 90 times slower at this in bf16 than in fp32.
        return compute_native(inputs.float(), weight.float(), gradient.float()).to(inputs.dtype)
    return compute_native(inputs, weight, gradient)


def _compute_weight_gradient(ctx: Any, inputs: Tensor, weight: Tensor, gradient: Tensor) -> Tensor:
    if ctx.algorithm == "winograd":
        return winograd.compute_weight_gradient(inputs, gradient)
    side = weight.shape[2]
    padding = side // 2
    compute_native = partial(compute_convolution_gradient, stride=ctx.stride, groups=ctx.groups, argument_index=1)
    if ctx.algorithm == "wide_depthwise":  # oneDNN is fast only for kernels of up to three columns.
        result = torch.empty_like(weight)
        narrow_weight = weight[..., :3].contiguous()
        for column in (*range(0, side - 3, 3), side - 3):
            shifted = F.pad(inputs, [padding - column, column + 2 - padding])
            result[..., column : column + 3] = compute_native(shifted, narrow_weight, gradient, padding=[padding, 0])
        return result
    return compute_native(inputs, weight, gradient, padding=[padding, padding])
