"""Trace a detector's own code into an ONNX graph that has no weights. It reads them from the model file, by name.

torch's TorchScript exporter takes seconds where its `torch.export` one takes a minute. It records no Python branch,
so a graph is used only after `verification` has compared it with the detector at other sizes.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from halocline.inference.export.operators import register_operators
from halocline.inference.onnx_runtime import INPUT_AXIS_NAMES, format_weight_name
from halocline.modeling.architectures.faster_rcnn import FasterRcnn
from halocline.modeling.architectures.mmdet_heads import MmdetHeads
from halocline.modeling.detector import LIMIT_GROWTH_FACTOR, OBJECT_SCORE_THRESHOLD, Detector
from halocline.runtime.torch_internals import silence_onnx_log
from halocline.structures.batches import EMPTY, ImageBatch
from halocline.structures.sizes import SIZE_DIVISOR

OPSET = 18  # the first whose Resize can antialias
IR_VERSION = 10
TRACED_IMAGE_SHAPE = (100, 150, 3)
INPUT_NAMES = ["pixels", "min_score", "score_threshold", "limit_factor"]
# The loop of `Detector.detect_objects`. The nodes of its body come from the trace, and read the feature maps from the
# enclosing graph. The outputs are the fields of `ImageDetections`.
HEADS_LOOP = """
heads () => (float[?, 4] found_boxes, int64[?] found_labels, float[?] found_scores, bool truncated, float saturation)
<bool first_pass = {1}, int64 first_limit_factor = {1}, float[0, 4] no_boxes = {}, int64[0] no_labels = {},
 float[0] no_scores = {}, float no_saturation = {0}>
{
    last_limit_factor, found_boxes, found_labels, found_scores, truncated, saturation = Loop<body = detection_pass (
        int64 pass_index, bool condition, int64 limit_factor, float[?, 4] previous_boxes, int64[?] previous_labels,
        float[?] previous_scores, bool previous_truncated, float previous_saturation
    ) => (
        bool repeat_pass, int64 next_limit_factor, float[?, 4] pass_boxes, int64[?] pass_labels, float[?] pass_scores,
        bool pass_truncated, float pass_saturation
    ) {}>("", first_pass, first_limit_factor, no_boxes, no_labels, no_scores, first_pass, no_saturation)
}
"""


class DetectionPass(nn.Module):
    """One iteration of the loop in `Detector.detect_objects`, which raises the limits while an image is crowded."""

    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector = detector

    def forward(
        self, pixels: Tensor, min_score: Tensor, score_threshold: Tensor, limit_factor: Tensor
    ) -> tuple[Tensor, ...]:
        """Return the outputs of the body of `HEADS_LOOP`, for (H, W, 3) uint8 `pixels` at the input size."""
        detector = self.detector
        size = torch.stack(tuple(pixels.shape[:2]))  # type: ignore[arg-type]
        bottom, right = ((SIZE_DIVISOR - side % SIZE_DIVISOR) % SIZE_DIVISOR for side in pixels.shape[:2])
        padded = F.pad(pixels.flatten(1), (0, 3 * right, 0, bottom)).float()
        images = ImageBatch(padded.view(1, padded.shape[0], -1, 3).permute(0, 3, 1, 2), size[None])
        with override_min_score(detector, min_score):
            boxes, labels, scores = (values[0] for values in detector.predict(images, limit_factor))
        min_object_score = score_threshold.clamp(max=OBJECT_SCORE_THRESHOLD)
        truncated, saturation_score, repeat = detector.check_limits(boxes, scores, size, limit_factor, min_object_score)
        next_limit_factor = (LIMIT_GROWTH_FACTOR * limit_factor).clamp(max=detector.max_limit_factor)
        kept = (labels != EMPTY).nonzero()[:, 0]
        return repeat, next_limit_factor, boxes[kept], labels[kept], scores[kept], truncated, saturation_score


@contextmanager
def override_min_score(detector: Detector, min_score: float | Tensor) -> Iterator[None]:
    """Replace `detector.min_score` inside the block. Raises `TypeError` for a plug-in's own `Heads`."""
    heads = detector.heads
    if not isinstance(heads, FasterRcnn | MmdetHeads):
        raise TypeError(f"{type(heads).__name__} is not one of the built-in heads")
    previous = heads.min_score
    heads.min_score = min_score
    try:
        yield
    finally:
        heads.min_score = previous


def trace_graph(detector: Detector) -> onnx.ModelProto:
    """Return the graph of `detector`, which is on the CPU. Its inputs are `INPUT_NAMES` without `limit_factor`."""
    loop = onnx.parser.parse_graph(HEADS_LOOP)
    example = (
        torch.zeros(TRACED_IMAGE_SHAPE, dtype=torch.uint8),
        torch.tensor(0.0),
        torch.tensor(0.5),
        torch.tensor(1),
    )
    with (
        warnings.catch_warnings(action="ignore"),
        torch.no_grad(),
        silence_onnx_log(),
        register_operators(OPSET),
    ):
        torch.onnx.export(
            DetectionPass(detector).eval(),
            example,
            content := BytesIO(),  # type: ignore[arg-type]
            input_names=INPUT_NAMES,
            output_names=[value.name for value in loop.node[-1].attribute[0].g.output],
            dynamic_axes={"pixels": dict(enumerate(INPUT_AXIS_NAMES))},
            opset_version=OPSET,
            dynamo=False,
            export_params=False,
            keep_initializers_as_inputs=True,  # Otherwise equal weights are merged.
            do_constant_folding=False,
        )
    model = onnx.load_from_string(content.getvalue())
    model.ir_version = IR_VERSION
    _convert_weight_inputs(model.graph)
    _convert_doubles(model.graph)
    _wrap_heads_in_loop(model.graph, loop)
    return model


def _convert_weight_inputs(graph: onnx.GraphProto) -> None:
    """Replace each input that is a weight with an initializer whose data is external, in place."""
    names = {}
    for value in [value for value in graph.input if value.name not in INPUT_NAMES]:
        graph.input.remove(value)
        names[value.name] = format_weight_name(value.name.removeprefix("detector.net."))
        tensor_type = value.type.tensor_type
        initializer = graph.initializer.add(
            name=names[value.name],
            data_type=tensor_type.elem_type,
            dims=[dimension.dim_value for dimension in tensor_type.shape.dim],
            data_location=onnx.TensorProto.EXTERNAL,
        )
        initializer.external_data.add(key="location", value="weights")
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]


def _convert_doubles(graph: onnx.GraphProto) -> None:
    """Replace float64 with float32, in place. The exporter promotes a Python float's operand if its type is unknown."""
    for node in graph.node:
        for attribute in node.attribute:
            if (node.op_type, attribute.name, attribute.i) == ("Cast", "to", onnx.TensorProto.DOUBLE):
                attribute.i = onnx.TensorProto.FLOAT
            elif attribute.t.data_type == onnx.TensorProto.DOUBLE:
                with np.errstate(over="ignore"):
                    values = onnx.numpy_helper.to_array(attribute.t).astype(np.float32)
                attribute.t.CopyFrom(onnx.numpy_helper.from_array(values))


def _wrap_heads_in_loop(graph: onnx.GraphProto, template: onnx.GraphProto) -> None:
    """Move the nodes that depend on the input `limit_factor` into the loop of `template`, in place."""
    loop = template.node[-1]
    body = loop.attribute[0].g
    body_values = {"limit_factor"}
    for node in graph.node:
        if not body_values.isdisjoint(node.input):
            body_values.update(node.output)
    # onnxruntime logs a warning for each redundant cast outside the loop whose result is read inside.
    outer_inputs: set[str] = set()
    for node in reversed(graph.node):
        if node.op_type == "Cast" and node.output[0] not in outer_inputs:
            body_values.update(node.output)
        elif node.output[0] not in body_values:
            outer_inputs.update(node.input)
    outer_nodes = [node for node in graph.node if node.output[0] not in body_values]
    body.node.extend(node for node in graph.node if node.output[0] in body_values)
    for field, values in (
        (graph.node, [*outer_nodes, loop]),
        (graph.input, graph.input[:-1]),
        (graph.output, template.output),
        (graph.value_info, []),
    ):
        del field[:]
        field.extend(values)
    graph.initializer.extend(template.initializer)
