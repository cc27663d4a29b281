"""Devices, distributed processes, signals, prefetching and progress."""
