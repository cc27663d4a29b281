"""The statistics and output formats of `halocline compare`."""

import csv
import io
import math
import re

import pytest

from halocline.comparison.output_directory import OutputDirectory
from halocline.comparison.rows import Row
from halocline.comparison.runs import Run
from halocline.comparison.session import save_tables
from halocline.config.schema import Params

LEAKS = {"images": 75, "leaked_images": 9, "adapt_overlap": 7, "train_near_duplicates": 2, "map50_without_leaks": 30}


def render_scores(directory, scores, domain="type7", class_name="fish", protocol="coco", encoding="utf-8", **extra):
    """`scores` has each row's mAP50 by seed. `extra` is added to each summary and to its domain."""
    rows = []
    runs = []
    for label, values in scores.items():
        rows.append(Row(label, False, Params(scg={"enabled": label == "dsp"}, evaluate={"protocol": protocol}), ""))
        for seed, value in enumerate(values):
            metrics = {"map50": value, "map": value / 2} | extra
            summary = metrics | {"domains": {domain: metrics | {"classes": {class_name: value}}}}
            runs.append(Run(rows[-1], seed, "name", summary))
    return save_tables(rows, runs, OutputDirectory(directory, print), encoding)


def read_headline_records(texts):
    records = csv.DictReader(io.StringIO(texts["csv"]))
    return {record["row"]: record for record in records if not record["domain"] and record["metric"] == "map50"}


def test_welchs_test_worked_by_hand(tmp_path):
    # Two seeds each with equal variance 2: t = difference / √2 on two degrees of freedom, where p = 1 − t / √(t² + 2).
    texts = render_scores(
        tmp_path, {"base": [10, 12], "near": [13, 15], "dsp": [20, 22], "once": [50], "same": [10, 12]}
    )
    lines = read_headline_records(texts)
    for row, difference in {"near": 3, "dsp": 10, "same": 0}.items():
        t = difference / math.sqrt(2)
        statistics = [float(lines[row][key]) for key in ("difference", "sd", "p")]
        assert statistics == pytest.approx([difference, math.sqrt(2), 1 - t / math.sqrt(t * t + 2)], rel=1e-5)
    assert [line["supported"] for line in lines.values()] == ["", "False", "True", "False", "False"]
    printed = [line.split() for line in texts["text"].splitlines()[2:7]]
    assert [line[1] for line in printed] == ["off", "off", "on", "off", "off"]
    assert [line[-2] for line in printed[1:]] == ["+3.0†", "+10.0", "+39.0†", "+0.0†"]


def test_variances_are_not_pooled(tmp_path):
    # With no variance in the first row, t = 10 / 1 on one degree of freedom. Pooling would give two, and p = 0.01.
    line = read_headline_records(render_scores(tmp_path, {"base": [10, 10], "dsp": [19, 21]}))["dsp"]
    assert float(line["p"]) == pytest.approx(1 - 2 * math.atan(10) / math.pi, rel=1e-5)


def test_nothing_is_compared_with_a_first_row_that_failed(tmp_path):
    texts = render_scores(tmp_path, {"base": [], "dsp": [1, 2]})
    assert read_headline_records(texts)["dsp"]["difference"] == ""
    assert texts["text"].splitlines()[2].split() == ["base", "off", "0", "–", "–", "–"]


@pytest.mark.parametrize("format_name", ["text", "markdown", "latex"])
def test_the_leak_count_is_beside_every_score_and_the_protocol_in_every_title(tmp_path, format_name):
    text = render_scores(tmp_path, {"dsp": [40]}, protocol="voc07", **LEAKS)[format_name]
    rows = [line for line in text.splitlines() if re.match(r"\W*dsp\W+on", line)]
    assert [re.findall(r"\d+\.0(?: \(9 leaked\))?", line) for line in rows] == [
        ["40.0 (9 leaked)", "40.0 (9 leaked)", "20.0 (9 leaked)"],
        ["40.0 (9 leaked)", "40.0 (9 leaked)"],
    ]
    assert text.count("(protocol: voc07)") == 2
    words = " ".join(text.split())
    assert "7 of 75 images are also in data.adapt" in words
    assert "2 of 75 images are near-duplicates of images in data.train" in words
    assert "leak" not in render_scores(tmp_path, {"dsp": [40]}, leaked_images=0)[format_name].lower()


@pytest.mark.parametrize(("name", "prefix"), [("table.csv", "mean"), ("runs.csv", "value")])
def test_every_csv_record_has_the_leak_counts_and_the_protocol(tmp_path, name, prefix):
    render_scores(tmp_path, {"dsp": [40, 41]}, protocol="voc07", **LEAKS)
    with (tmp_path / name).open(encoding="utf-8", newline="") as file:
        records = list(csv.DictReader(file))
    columns = ("protocol", "images", "leaked_images", "adapt_overlap", "train_near_duplicates", "val_overlap")
    assert {tuple(record[key] for key in columns) for record in records} == {("voc07", "75", "9", "7", "2", "")}
    assert float(records[0][f"{prefix}_without_leaks"]) == 30


def test_untrained_classes_are_named(tmp_path):
    assert "count as AP 0: eel." in render_scores(tmp_path, {"dsp": [1]}, untrained_classes={"eel": 3})["text"]


def test_text_has_only_characters_of_the_console_encoding(tmp_path):
    text = render_scores(tmp_path, {"dsp": [1, 2]}, class_name="魚é", encoding="cp1252")["text"]
    assert text.encode("cp1252").decode("cp1252") == text
    assert all(part in text for part in ("1.5 ± 0.7", "Diff mAP50", r"\u9b5aé"))


def test_names_are_escaped_in_every_format(tmp_path):
    texts = render_scores(tmp_path, {"a_b x=[1]": [1, 2]}, domain="=1+1", class_name="<script>|\\input{x} 5% *a*\n$")
    assert r"\<script\>\|\\input{x} 5% \*a\* \$" in texts["markdown"]
    assert r"\textless{}script\textgreater{}\textbar{}\textbackslash{}input\{x\} 5\% {*}a{*} \$" in texts["latex"]
    assert r"a\_b x={[}1{]}" in texts["latex"]
    for name in ("table.csv", "runs.csv"):
        with (tmp_path / name).open(encoding="utf-8", newline="") as file:
            assert {line["domain"] for line in csv.DictReader(file)} == {"", "'=1+1"}
