"""The rows of `halocline compare`."""

import pytest

from benchmarks.scratch import ROOT
from halocline.comparison.rows import build_rows, parse_seeds
from halocline.errors import HaloclineError


def build_default_rows(*specs, shared=(), varied=()):
    return build_rows(ROOT / "params.yaml", specs, shared, varied)


def test_scg_follows_the_method_unless_the_row_sets_it():
    rows = build_default_rows("deepall", "dsp", "dsp scg.enabled=false", "deepall  scg.enabled=true extras=[ema, ema]")
    assert [(row.params.method, row.params.scg.enabled) for row in rows] == [
        ("deepall", False),
        ("dsp", True),
        ("dsp", False),
        ("deepall", True),
    ]
    assert rows[3].params.extras == ["ema", "ema"]
    assert [row.params.scg.enabled for row in build_default_rows(varied=["method=deepall,dsp"])] == [False, True]


def test_row_settings_override_shared_settings_which_override_a_preset():
    first, second = build_default_rows("s-uodac2020", "s-uodac2020 train.lr=1e-5", shared=["train.lr=0.5"])
    assert (first.params.train.lr, second.params.train.lr) == (0.5, 1e-5)
    assert first.params.detector.backbone == "resnet50.tv_in1k"


def test_varied_values_multiply_the_rows():
    rows = build_default_rows("dsp", varied=["base_domains.count=8,16", "extras=[],[ema]"])
    assert [(row.params.base_domains.count, row.params.extras) for row in rows] == [
        (count, extras) for count in (8, 16) for extras in ([], ["ema"])
    ]
    assert rows[1].label == "dsp base_domains.count=8 extras=[ema]"


def test_the_oracle_is_deepall_on_the_labels_of_adapt():
    (row,) = build_default_rows("oracle", shared=["data.adapt=[night]"])
    assert (row.params.method, row.params.scg.enabled, row.params.data.train) == ("deepall", False, ["night"])
    (row,) = build_default_rows("oracle", shared=["data.adapt=[night, 'root:dusk']", "data.target_root=/fog"])
    assert row.params.data.train == ["target:night", "root:dusk"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("depall", "Did you mean deepall"),
        ("dsp train.stepz=1", "In the row 'dsp train.stepz=1'.*Did you mean train.steps"),
        ("dsp train.steps=many", "train.steps is 'many'"),
        ("dsp extras=[ema", "not valid YAML"),
        ("dsp seed=1", "Use --seeds"),
        ("oracle", "data.adapt, which is empty"),
        ("oracle data.adapt=[type7]", "also in data.test"),
    ],
)
def test_an_invalid_row_is_rejected_before_anything_runs(spec, message):
    with pytest.raises(HaloclineError, match=f"(?s){message}"):
        build_default_rows(spec)


def test_seeds_are_parsed_without_duplicates():
    assert parse_seeds("3, 1,3") == [3, 1]
    with pytest.raises(HaloclineError, match="comma-separated integers"):
        parse_seeds("0-2")
