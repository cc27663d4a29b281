"""Write images and boxes as a self-contained data set. `dataset.write_dataset` is the entry point."""
