"""Average precision, threshold calibration and error analysis."""
