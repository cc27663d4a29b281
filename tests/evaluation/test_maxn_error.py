"""`halocline score` of a deployments.csv against EventMeasure points, with hand-computed MaxN."""

import json
import random

import pytest

from halocline.cli.score import score
from halocline.errors import HaloclineError

POINTS = """\
OpCode,Filename,Frame,Period,Family,Genus,Species,Code,Number
D1,D1_L1.avi,5,Bottom,,,,,
D1,D1_L1.avi,10,Bottom,Labridae,Labrus,bergylta,101,1
D1,D1_L1.avi,10,Bottom,Labridae,Labrus,bergylta,101,2
D1,D1_L1.avi,10,Bottom,Labridae,Labrus,mixtus,102,1
D1,D1_L2.avi,10,Bottom,Labridae,Labrus,bergylta,101,2
D1,D1_L2.avi,90,Bottom,Gadidae,Gadus,morhua,201,1
D2,D2_L1.avi,7,Bottom,Gadidae,Gadus,morhua,201,6
"""
DEPLOYMENTS = """\
deployment,class,maxn,complete
D1,Labrus bergylta,5,1
D1,gadus_morhua,1,1
D2,Labrus bergylta,0,1
D2,gadus_morhua,2,1
"""
EXPECTED_ROWS = {
    ("D1", "Labrus bergylta"): (3, 5),
    ("D1", "Labrus mixtus"): (1, 0),
    ("D1", "gadus_morhua"): (1, 1),
    ("D2", "gadus_morhua"): (6, 2),
}


@pytest.fixture
def run_score(tmp_path, capsys):
    def run_score(points=POINTS, deployments=DEPLOYMENTS, separator="\t", **options):
        (tmp_path / "Survey_Points.txt").write_text(points.replace(",", separator), encoding="utf-8", newline="")
        (tmp_path / "deployments.csv").write_text(deployments, encoding="utf-8")
        score(tmp_path / "Survey_Points.txt", tmp_path, as_json=True, **options)
        output = capsys.readouterr()
        scores = json.loads(output.out)
        rows = {(row["deployment"], row["class"]): (row["true_maxn"], row["maxn"]) for row in scores["rows"]}
        return scores | {"rows": rows, "notes": output.err}

    return run_score


def test_maxn_is_the_largest_sum_over_one_frame_of_one_video(run_score, tmp_path, capsys):
    scores = run_score()
    assert scores["rows"] == EXPECTED_ROWS
    assert (scores["mean_absolute_error"], scores["bias"], scores["deployments"]) == (7 / 4, -3 / 4, 2)
    assert scores["classes"]["gadus_morhua"] == {"true_maxn": 7, "maxn": 3, "mean_absolute_error": 2, "bias": -2}
    assert scores["notes"] == "Note: 1 species are not classes, and count as a MaxN of 0: 'Labrus mixtus'.\n"
    score(tmp_path / "Survey_Points.txt", tmp_path / "deployments.csv")
    assert ["6", "2", "-4", "D2:", "gadus_morhua"] in [line.split() for line in capsys.readouterr().out.splitlines()]


@pytest.mark.parametrize(
    ("points", "separator"),
    [
        ("\ufeff" + POINTS.replace("\n", "\r\n\r\n"), ";"),
        (POINTS.replace(",,,,,", ",NA,NA,NA,NA,NA"), ","),
        (POINTS.replace(",6\n", ",6.0\n").replace("OpCode", "OPCODE"), "\t"),
        (POINTS.replace("L1.avi,10,", "L1.avi,1e+05,", 1).replace("L1.avi,10,", "L1.avi,100000,"), ","),
    ],
    ids=["Windows spreadsheet", "R", "decimal", "R's exponent"],
)
def test_resaved_points_give_the_same_rows(run_score, points, separator):
    assert run_score(points, separator=separator)["rows"] == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("name", "classes", "expected"),
    [
        ("Labrus", "", 4),
        ("LABRIDAE", "", 4),
        ("Labridae_Labrus_mixtus", "", 1),
        ("bergylta", "", 3),
        ("101", "", 3),
        ("ballan wrasse", "Ballan Wrasse=Labrus bergylta", 3),
        ("fish", "fish=*", 4),
    ],
)
def test_class_can_name_any_taxonomic_rank(run_score, name, classes, expected):
    scores = run_score(deployments=f"deployment,class,maxn\nD1,{name},9\n", classes=classes)
    assert scores["rows"]["D1", name] == (expected, 9)


@pytest.mark.parametrize("names", [("d1/GX01", "d1/GX02"), ("2024/D1_L1", "D1_L2.avi")])
def test_deployments_are_paired_by_directory_or_video_and_take_their_maximum(run_score, names):
    scores = run_score(deployments=f"deployment,class,maxn\n{names[0]},Labrus,2\n{names[1]},Labrus,7\nD9,Labrus,1\n")
    assert scores["rows"]["D1", "Labrus"] == (4, 7)
    assert "have no points, and are not scored: 'D9'" in scores["notes"]
    assert "not among the deployments, and are not scored: 'D2'" in scores["notes"]


def test_two_spellings_of_a_class_are_one_class(run_score):
    assert run_score(deployments=DEPLOYMENTS.replace("D2,Labrus b", "D2,labrus\u00a0b"))["rows"] == EXPECTED_ROWS


@pytest.mark.parametrize(("videos", "is_partial"), [(["D1_L2"], True), (["D1_L1", "D1_L2.avi"], False)])
def test_opcode_with_a_video_that_was_not_analysed_is_named(run_score, videos, is_partial):
    scores = run_score(deployments="deployment,class,maxn\n" + "".join(f"{video},Labrus,2\n" for video in videos))
    assert ("points on videos that no deployment is named after: 'D1'" in scores["notes"]) == is_partial


def test_swapped_arguments_are_refused(run_score, tmp_path):
    run_score()
    with pytest.raises(HaloclineError, match=r"holds EventMeasure points\. Give it first"):
        score(tmp_path / "deployments.csv", tmp_path / "Survey_Points.txt")


def test_incomplete_deployment_is_not_scored(run_score):
    scores = run_score(deployments=DEPLOYMENTS.replace("morhua,2,1", "morhua,,0"))
    assert {deployment for deployment, _ in scores["rows"]} == {"D1"}
    assert "are incomplete, and are not scored: 'D2'" in scores["notes"]


def test_points_without_a_period_or_a_number(run_score):
    extra_points = "D2,D2_L1.avi,1,,Gadidae,Gadus,morhua,201,50\nD2,D2_L1.avi,7,Bottom,Gadidae,Gadus,morhua,201,\n"
    scores = run_score(POINTS + extra_points)
    assert scores["rows"]["D2", "gadus_morhua"] == (7, 2)
    assert "1 points are outside" in scores["notes"]
    assert "1 points have a taxon but no Number" in scores["notes"]


@pytest.mark.parametrize(
    ("points", "deployments", "message"),
    [
        (POINTS.replace(",6\n", ",many\n"), DEPLOYMENTS, "line 8 has Number 'many'"),
        (POINTS.replace(",Number", ",MaxN"), DEPLOYMENTS, "no column number"),
        (POINTS, "video,class,maxn\na,b,1\n", "no header with the columns"),
        (POINTS, DEPLOYMENTS + "D2,gadus_morhua,3,1\n", "line 6 gives a second MaxN"),
        (POINTS, "deployment,class,maxn\nD7,Labrus,1\n", "none of its deployments.*--deployments"),
        (POINTS, "deployment,class,maxn\nD1,fish,1\n", r"none of its classes.*CLASS=\*"),
        (POINTS.replace("D2_L1", "D1_L1"), "deployment,class,maxn\nD1_L1,Labrus,1\n", "video of both 'D1' and 'D2'"),
        (POINTS.replace("morhua", "mixtus"), "deployment,class,maxn\nD1,mixtus,1\n", "'Labrus mixtus', 'Gadus mixtus'"),
        (POINTS.splitlines()[0], DEPLOYMENTS, "has no row"),
    ],
    ids=range(9),
)
def test_ambiguous_or_invalid_tables_are_refused(run_score, points, deployments, message):
    with pytest.raises(HaloclineError, match=message):
        run_score(points, deployments)


@pytest.mark.parametrize("seed", range(20))
def test_mutated_tables_are_scored_or_refused(run_score, seed):
    rng = random.Random(seed)
    texts = [POINTS, DEPLOYMENTS]
    text = texts[seed % 2]
    start = rng.randrange(len(text))
    texts[seed % 2] = text[:start] + rng.choice(["", '"', ",", "\n", "\0", "-1"]) + text[start + rng.randrange(60) :]
    try:
        scores = run_score(*texts)
    except HaloclineError as error:
        assert "Survey_Points.txt" in str(error) or "deployments.csv" in str(error)
    else:
        assert abs(scores["bias"]) <= scores["mean_absolute_error"]
