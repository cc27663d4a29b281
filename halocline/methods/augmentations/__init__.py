"""Components that transform the batch."""
