"""Build the waters, traffic and reef data sets from their public downloads. See docs/benchmarks.md."""
