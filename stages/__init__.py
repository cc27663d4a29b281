"""One module per DVC stage. Run one with `python -m stages.NAME`."""

from halocline.runtime.allocator import configure_garbage_collector

configure_garbage_collector()
