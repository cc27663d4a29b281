"""The local web page on which a person checks and corrects counts. See docs/review.md. No module imports torch."""
