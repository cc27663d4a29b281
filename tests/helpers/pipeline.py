"""Read dvc.yaml and DVC's output."""

import re

from ruamel.yaml import YAML

from benchmarks.scratch import ROOT

STAGES = YAML(typ="safe").load(ROOT / "dvc.yaml")["stages"]
STYLE_STAGES = ["style_stats", "base_domains", "decoder", "stylize", "domain_classifier", "domain_labels"]


def list_outputs(stage):
    entries = [*STAGES[stage].get("outs", []), *STAGES[stage].get("metrics", [])]
    return [entry if isinstance(entry, str) else next(iter(entry)) for entry in entries]


def list_executed_stages(outcome):
    """Return the stages that DVC ran, except the first, which always runs."""
    return re.findall(r"^Running stage '(?!prepare')(\w+)'", outcome.output, re.MULTILINE)
