"""`halocline compare`: a grid of rows and seeds run as DVC experiments, and the tables of their scores."""
