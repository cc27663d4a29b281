"""ONNX translations of the torch operators that the exporter lacks or translates wrongly."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.onnx import symbolic_helper

Graph = Any  # the exporter's graph builder
Value = Any  # the output of one of its nodes


@contextmanager
def register_operators(opset: int) -> Iterator[None]:
    """Use these translations inside the block. They call the exporter's private helpers, as its own do."""
    translations: dict[str, Callable[..., Value]] = {
        "aten::_upsample_bicubic2d_aa": _translate_antialiased_bicubic,
        "aten::movedim": _translate_movedim,
        "aten::layer_norm": _translate_layer_norm,
        "aten::unflatten": _translate_unflatten,
    }
    for name, translate in translations.items():
        torch.onnx.register_custom_op_symbolic(name, translate, opset)
    try:
        yield
    finally:
        for name in translations:
            torch.onnx.unregister_custom_op_symbolic(name, opset)


@symbolic_helper.parse_args("v", "v", "b", "none")
def _translate_antialiased_bicubic(graph: Graph, inputs: Value, size: Value, align_corners: bool, _: Any) -> Value:
    """timm resamples a transformer's position embeddings with this."""
    shape = graph.op("Concat", graph.op("Shape", inputs, end_i=2), size, axis_i=0)
    omitted = symbolic_helper._optional_input_placeholder_tensor(graph)
    return graph.op(
        "Resize",
        *(inputs, omitted, omitted, shape),
        mode_s="cubic",
        antialias_i=1,
        cubic_coeff_a_f=-0.5,
        exclude_outside_i=1,
        coordinate_transformation_mode_s="align_corners" if align_corners else "half_pixel",
    )


@symbolic_helper.parse_args("v", "t", "t")
def _translate_movedim(graph: Graph, inputs: Value, source: torch.Tensor, destination: torch.Tensor) -> Value:
    """The exporter's own translation reads uninitialised memory if an axis is negative."""
    axes = range(symbolic_helper._get_tensor_rank(inputs) or 0)
    moved = torch.empty(*axes).movedim(source.tolist(), destination.tolist())
    return graph.op("Transpose", inputs, perm_i=list(moved.shape))


@symbolic_helper.parse_args("v", "v", "v", "v", "f", "none")
def _translate_layer_norm(
    graph: Graph, inputs: Value, shape: Value, weight: Value, bias: Value, epsilon: float, _: Any
) -> Value:
    """The exporter's own translation fails if `shape` was read from a tensor."""
    axis = -_count_items(shape)
    if symbolic_helper._is_none(weight):
        weight = graph.op("ConstantOfShape", graph.op("Shape", inputs, start_i=axis), value_t=torch.ones(1))
    affine = [weight] if symbolic_helper._is_none(bias) else [weight, bias]
    return graph.op("LayerNormalization", inputs, *affine, axis_i=axis, epsilon_f=epsilon)


@symbolic_helper.parse_args("v", "i", "v")
def _translate_unflatten(graph: Graph, inputs: Value, axis: int, sides: Value) -> Value:
    """The exporter's own translation loses the result's shape, and then takes the traced one as a constant."""
    rank = symbolic_helper._get_tensor_rank(inputs) or 0
    axis %= rank
    parts = graph.op("Shape", inputs, end_i=axis), sides, graph.op("Shape", inputs, start_i=axis + 1)
    result = graph.op("Reshape", inputs, graph.op("Concat", *parts, axis_i=0))
    return result.setType(inputs.type().with_sizes([None] * (rank - 1 + _count_items(sides))))


def _count_items(integers: Value) -> int:
    """Return the length of a list argument, whose items are constant or computed."""
    node = integers.node()
    return len(symbolic_helper._parse_arg(integers, "is") if node.kind() == "onnx::Constant" else list(node.inputs()))
