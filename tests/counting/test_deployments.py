"""Chapters, the deployments file, and deployments.csv."""

from pathlib import Path

import pytest

from benchmarks.synthetic_results import record_video, write_results
from halocline.counting.deployments import group_deployments
from halocline.counting.manifest import InputRecord
from tests.helpers.results import read_columns, read_outputs, run_command

GIGABYTE = 10**9


def write_counts(counts_by_name):
    """Write results in which each video has one frame per second, with the given counts of one class."""
    videos = [
        record_video(name, [[[0, 0.9, 99 * x, 0, 99 * x + 50, 50] for x in range(count)] for count in counts], 1)
        for name, counts in counts_by_name.items()
    ]
    write_results(Path("out"), videos, ["fish"])


def count_with(text, error=None):
    Path("deployments.csv").write_bytes(text.encode())
    return run_command("count", "out", "--deployments", "deployments.csv", error=error)


def group_names(sizes_by_name):
    records = [InputRecord(name, "", name, True, size) for name, size in sorted(sizes_by_name.items())]
    return {
        deployment.name: [chapter.record.name for chapter in deployment.chapters]
        for deployment in group_deployments(records, [])
    }


def test_chapters_join_by_directory_and_recording():
    expected = {
        "a/GX010123": ["a/GX010123.MP4", "a/GX020123.MP4", "a/gx030123.mp4"],
        "a/GX010124": ["a/GX010124.MP4", "a/GX020124.MP4"],
        "a/GH010123": ["a/GH010123.MP4"],
        "a/GOPR0123": ["a/GOPR0123.MP4", "a/GP010123.MP4", "a/GP020123.MP4"],
        "b/GX010123": ["b/GX010123.MP4"],
        "b/left_GX010123": ["b/left_GX010123.MP4", "b/left_GX020123.MP4"],
        "c/00003": ["c/00003.MTS", "c/00004.MTS"],
        "c/00005": ["c/00005.mp4"],
        "dive.avi": ["dive.avi"],
        "dive.mp4": ["dive.mp4"],
    }
    assert group_names({name: 1000 for names in expected.values() for name in names}) == expected


def test_an_avchd_file_below_the_split_size_ends_its_recording():
    sizes = [2 * GIGABYTE, 2 * GIGABYTE, GIGABYTE, GIGABYTE, 2 * GIGABYTE, GIGABYTE]
    assert group_names({f"{index:05}.MTS": size for index, size in enumerate(sizes)}) == {
        "00000": ["00000.MTS", "00001.MTS", "00002.MTS"],
        "00003": ["00003.MTS"],
        "00004": ["00004.MTS", "00005.MTS"],
    }


def test_a_missing_chapter_makes_its_deployment_incomplete():
    write_counts({"GX010001.MP4": [0] * 4, "GX030001.MP4": [0, 2], "GX020002.MP4": [1], "GX010003.MP4": [0]})
    assert "Incomplete: 2" in run_command("count", "out")
    assert read_columns("deployments", "maxn", "elapsed_seconds", "complete", "problems") == [
        ("2", "9.0", "0", "1 missing before GX030001.MP4, so later times are estimates"),
        ("1", "1.0", "0", "1 missing before GX020002.MP4, so later times are estimates"),
        ("0", "", "1", ""),
    ]


def test_the_deployments_file_sets_files_site_period_and_clock():
    write_counts(
        {
            "x/GX010001.MP4": [9, 9, 0, 1],
            "x/GX020001.MP4": [3, 0, 9, 9],
            "y/b.mp4": [2, 2],
            "y/z.mp4": [0, 1],
            "other.mp4": [4],
        }
    )
    count_with(
        "deployment,file,site,start,length,clock_time,depth\n"
        "=D1,GX010001.MP4,Récif,0:00:02,4 s,2026-03-14 23:59:57,12\n"
        "D2,y\\z.mp4,,,,,\n"
        "D2,B.MP4,South,,1 min,,\n"
        "D3,gone.mp4,,,,,\n"
    )
    columns = ("deployment", "site", "maxn", "file", "elapsed_seconds", "clock_time", "mean_count", "frames")
    assert read_columns("deployments", *columns, "first_arrival_seconds", "complete") == [
        ("'=D1", "Récif", "3", "x/GX020001.MP4", "2.0", "2026-03-15 00:00:01", "1.0", "4", "1.0", "1"),
        ("D2", "South", "2", "y/b.mp4", "2.0", "", "1.25", "4", "1.0", "0"),
        ("other", "", "4", "other.mp4", "0.0", "", "4.0", "1", "0.0", "1"),
        ("D3", "", "", "", "", "", "", "0", "", "0"),
    ]
    problems = read_columns("deployments", "problems")
    assert problems[1::2] == [
        ("the video ends 56.0 s before the analysis period does",),
        ("gone.mp4 is not among the inputs",),
    ]
    assert read_columns("maxn", "maxn")[:2] == [("9",), ("9",)]
    expected = read_outputs()
    Path("deployments.csv").unlink()
    run_command("count", "out")
    assert read_outputs() == expected


def test_a_composed_name_matches_a_decomposed_file_name():
    write_counts({"Re\u0301cif.mp4": [2]})
    count_with("deployment,file\nD1,R\u00e9cif.mp4\n")
    assert read_columns("deployments", "deployment", "maxn", "complete") == [("D1", "2", "1")]


def test_a_directory_can_be_assigned_and_a_recording_can_be_split():
    write_counts({"x/a.mp4": [1], "x/b.mp4": [2], "00000.MTS": [3], "00001.MTS": [4], "00002.MTS": [5]})
    count_with("deployment,file\nD1,x\nD2,00000.MTS\nD3,00001.MTS\n")
    assert read_columns("deployments", "deployment", "maxn", "files") == [
        ("D1", "2", "2"),
        ("D2", "3", "1"),
        ("D3", "5", "2"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffOpCode;Filename;Start (s);Length (min)\r\nD1;a.mp4;1,5;0,05\r\n;;;\r\n",
        "Survey 2026\n\ndeployment\tfile\tperiod_start\tduration\nD1\t a \t0:00:01.5\t3 seconds\n",
    ],
)
def test_the_deployments_file_may_come_from_a_spreadsheet(text):
    write_counts({"a.mp4": [9, 9, 1, 2, 1, 9]})
    count_with(text)
    assert read_columns("deployments", "deployment", "maxn", "frames") == [("D1", "2", "3")]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("name,video\nD1,x/a.mp4", "no header"),
        ("deployment,file\n,x/a.mp4", "line 2: `deployment` or `file` is empty"),
        ("deployment,file\nD1,a.mp4", "fits both x/a.mp4 and y/a.mp4"),
        ("deployment,file\nD1,x\nD2,x/a.mp4", "to both 'D1' and 'D2'"),
        ("deployment,file,start\nD1,x,5:30", "`start` is '5:30'"),
        ("deployment,file,length\nD1,x,60", "`length` is '60'"),
        ("deployment,file,length\nD1,x,0", "`length` is 0"),
        ("deployment,file,lenght\nD1,x,60 min", "`lenght` is unknown"),
        ("deployment,file,clock_time\nD1,x,01/02/2026 09:00", "year first"),
        ("deployment,file,site\nD1,x,North\nD1,y,South", "line 3: `site` is 'South'"),
    ],
)
def test_an_ambiguous_deployments_file_is_refused_and_changes_nothing(text, error):
    write_counts({"x/a.mp4": [1], "y/a.mp4": [1]})
    run_command("count", "out")
    expected = read_outputs()
    count_with(text, error)
    run_command("count", "out")
    assert read_outputs() == expected
