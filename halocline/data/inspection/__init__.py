"""Domain discovery, statistics and duplicate detection for a data set. No module here imports torch."""
