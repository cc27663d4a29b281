"""Compile a detector to a graph that is known to work."""

import sys

from halocline.errors import HaloclineError
from halocline.inference.export.tracing import trace_graph
from halocline.inference.export.verification import compare_runtimes
from halocline.modeling.detector import Detector


def compile_graph(detector: Detector) -> bytes:
    """Return the serialised result of `trace_graph`. `detector` is moved to the CPU.

    Raises:
        HaloclineError: The detector cannot be traced, or its graph gives other boxes. The message is a clause.
    """
    try:
        graph = trace_graph(detector.cpu().eval()).SerializeToString()
        checks = compare_runtimes(graph, detector)
    except Exception as error:  # torch, protobuf, onnxruntime and plug-ins each raise their own types.
        cause = str(error).strip().partition("\n")[0][:200]
        raise HaloclineError(f"tracing failed: {cause}") from error
    for check in checks:
        if not check.is_passed:
            raise HaloclineError(
                f"ONNX and torch disagree on a {check.size[0]}×{check.size[1]} image: "
                f"{check.matched_count} of {check.box_count} boxes match"
            )
    if not any(check.box_count for check in checks):
        raise HaloclineError("it gives no box at any score, so its graph cannot be checked")
    return graph


def try_compile_graph(detector: Detector) -> bytes | None:
    """Return the result of `compile_graph`, or print a warning and return None."""
    try:
        return compile_graph(detector)
    except HaloclineError as error:
        print(f"Warning: this model runs only with torch, which is slower on a CPU ({error}).", file=sys.stderr)
        return None
