"""Compilation of a detector to an ONNX graph, its verification, and export."""
