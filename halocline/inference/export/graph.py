"""A self-contained ONNX model, from an image of any size to its boxes: the traced graph, its weights and resizing."""

from collections.abc import Sequence

import numpy as np
import onnx

from halocline.inference.export.tracing import IR_VERSION, OPSET
from halocline.inference.onnx_runtime import format_weight_name
from halocline.modeling.detector import Detector
from halocline.modeling.serialization import convert_weights

# `compute_input_size` and Pillow's bilinear filter. Resize is given every axis, because onnxruntime's optimiser
# overlooks its `axes`.
PREPROCESSING = """
preprocessing (uint8[height, width, 3] image) => ()
<double half = {0.5}, int64 one = {1}, int64[1] axis_0 = {0}, int64[2] one_rgb = {1, 3},
 int64[4] x_y_x_y = {1, 0, 1, 0}>
{
    stored = Shape<end = 2>(image)
    sides = Cast<to = 11>(stored)
    longer = ReduceMax(sides)
    shorter = ReduceMin(sides)
    long_factor = Div(long_side, longer)
    short_factor = Div(short_side, shorter)
    factor = Min(long_factor, short_factor)
    exact = Mul(sides, factor)
    raised = Add(exact, half)
    rounded = Cast<to = 7>(raised)
    fitted = Max(rounded, one)

    planes = Transpose<perm = [2, 0, 1]>(image)
    batch = Unsqueeze(planes, axis_0)
    batch_shape = Concat<axis = 0>(one_rgb, fitted)
    resized = Resize<mode = "linear", antialias = 1, exclude_outside = 1>(batch, , , batch_shape)
    resized_planes = Squeeze(resized, axis_0)
    pixels = Transpose<perm = [1, 2, 0]>(resized_planes)

    fitted_sides = Cast<to = 11>(fitted)
    ratio = Div(sides, fitted_sides)
    ratios = Gather(ratio, x_y_x_y)
    scale = Cast<to = 1>(ratios)
    score_threshold = ReduceMin<keepdims = 0>(class_thresholds)
}
"""
# `build_detection_rows` and the thresholds of `Predictor`.
POSTPROCESSING = """
postprocessing () => (float[detections, 4] boxes, int64[detections] labels, float[detections] scores, bool capped)
<int64[1] axis_1 = {1}, float no_extent = {0}>
{
    corners, opposite_corners = Split<axis = 1, num_outputs = 2>(found_boxes)
    extents = Sub(opposite_corners, corners)
    shorter_extents = ReduceMin<keepdims = 0>(extents, axis_1)
    has_area = Greater(shorter_extents, no_extent)
    box_thresholds = Gather(class_thresholds, found_labels)
    is_confident = GreaterOrEqual(found_scores, box_thresholds)
    is_kept = And(has_area, is_confident)
    kept_boxes = Compress<axis = 0>(found_boxes, is_kept)
    boxes = Mul(kept_boxes, scale)
    labels = Compress<axis = 0>(found_labels, is_kept)
    scores = Compress<axis = 0>(found_scores, is_kept)
    is_saturated = Greater(saturation, score_threshold)
    capped = Or(truncated, is_saturated)
}
"""


def build_onnx_model(
    graph: bytes, detector: Detector, class_thresholds: Sequence[float], with_capped: bool
) -> onnx.ModelProto:
    """Wrap the result of `compile_graph`. docs/predict.md describes the input and the outputs."""
    traced = onnx.load_from_string(graph).graph
    preprocessing, postprocessing = map(onnx.parser.parse_graph, (PREPROCESSING, POSTPROCESSING))
    weights = {format_weight_name(name): array for name, array in convert_weights(detector).items()}
    constants = {tensor.name: weights[tensor.name] for tensor in traced.initializer if tensor.name in weights}
    constants |= {
        "long_side": np.array(detector.settings.long_side, np.float64),
        "short_side": np.array(detector.settings.short_side, np.float64),
        "min_score": np.array(detector.settings.min_score, np.float32),
        "class_thresholds": np.array(class_thresholds, np.float32),
    }
    if not with_capped:
        del postprocessing.output[-1]
    parts = preprocessing, traced, postprocessing
    initializers = [tensor for part in parts for tensor in part.initializer if tensor.name not in constants]
    initializers += [onnx.numpy_helper.from_array(array, name) for name, array in constants.items()]
    nodes = [node for part in parts for node in part.node]
    return onnx.helper.make_model(
        onnx.helper.make_graph(nodes, "detector", preprocessing.input, postprocessing.output, initializers),
        ir_version=IR_VERSION,
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
    )
