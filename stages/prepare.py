"""Validate the parameters, generate the demo scenes if they are used, and fingerprint each stage's code."""

from halocline.pipeline import stage
from halocline.pipeline.prepare import prepare_project as main

if __name__ == "__main__":
    stage.run("prepare", main)
