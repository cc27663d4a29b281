"""Generated sea-floor photographs in seven waters, so that the pipeline runs without a download."""
