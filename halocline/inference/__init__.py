"""The predictor, its two runtimes, tiling, and compilation and export to ONNX."""
