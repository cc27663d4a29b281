"""Speed and memory benchmarks (docs/speed.md), and the builders of the accuracy data sets (docs/benchmarks.md)."""
