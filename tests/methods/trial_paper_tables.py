"""Every row of the commands in docs/benchmarks.md, for two steps on a miniature of its benchmark.

This takes minutes, so the suite does not collect it. Run `pytest tests/methods/trial_paper_tables.py`.
"""

import gc
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from benchmarks.scratch import ROOT
from halocline.comparison.rows import build_rows
from halocline.config.presets import apply_preset
from tests.formats.test_benchmark_presets import run_stages, shrink_params
from tests.helpers.benchmark_layouts import MINIATURES
from tests.helpers.processes import SMALL_DETECTOR, write_small_weights

COMMAND = re.compile(r"^# (.+)\nhalocline preset (\S+) && halocline compare ((?:.*\\\n)*.*)", re.MULTILINE)
TABLES = {name: command for name, *command in COMMAND.findall((ROOT / "docs/benchmarks.md").read_text())}
NETWORK_KEYS = [
    ("detector", "backbone"),
    ("domain_classifier", "backbone"),
    ("style_stats", "encoder"),
    ("decoder", "encoder"),
]
COMPLETED_RUNS = set()


def test_every_table_has_a_command():
    assert len(TABLES) == 11


@pytest.mark.parametrize("table", TABLES)
def test_every_row_trains_and_evaluates(tmp_path, monkeypatch, table):
    monkeypatch.chdir(tmp_path)
    preset, arguments = TABLES[table]
    specs = subprocess.check_output(["bash", "-c", f"printf '%s\\n' {arguments}"], text=True).splitlines()
    apply_preset(preset, Path(shutil.copy(ROOT / "params.yaml", "params.yaml")))
    rows = build_rows(Path("params.yaml"), specs, [], [])
    data = rows[0].params.data
    MINIATURES[preset](Path(data.root), Path(data.target_root))
    write_small_weights(Path("weights"))
    for row in rows:
        values = shrink_params(row.params.model_dump())
        for section, name in NETWORK_KEYS:
            values[section][name] = SMALL_DETECTOR["backbone"]
        if (key := json.dumps(values)) not in COMPLETED_RUNS:
            run_stages(values, "evaluate")
            summary = json.loads(Path("metrics/summary.json").read_bytes())
            assert list(summary["domains"]) == data.test, row.label
            COMPLETED_RUNS.add(key)
            gc.collect()  # A detector has reference cycles.
    shutil.rmtree("models", ignore_errors=True)
