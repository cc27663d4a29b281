"""`halocline init`. tests/integration/test_tutorial.py runs a project that it made."""

import json
import shutil

import numpy as np
import pytest

from benchmarks.scratch import Project
from halocline.config.loading import load_params
from halocline.config.presets import load_preset_params
from halocline.config.schema import Params
from halocline.data.dataset import DataSet
from halocline.data.ingest import ingest
from halocline.data.inspection.inspection import inspect_directory, inspect_project
from halocline.data.inspection.near_duplicates import NEAR_DUPLICATE_CORRELATION
from halocline.data.reading import ROLES
from halocline.errors import HaloclineError
from halocline.project.create import create_project
from halocline.project.roles import plan_roles
from halocline.project.splitting import split_images
from tests.helpers.datasets import coco_json, read_set, write, write_coco, write_image, write_voc, write_yolo
from tests.helpers.scene_images import FISH, build_image_sets, sample_scene, sample_shot_frame, write_scene_image

pytestmark = pytest.mark.integration


@pytest.fixture(autouse=True)
def git_config(tmp_path, monkeypatch):
    """No user name, as on a new machine."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    return tmp_path / "gitconfig"


@pytest.fixture
def root(tmp_path):
    return tmp_path / "my dives"


def infer_roles(root):
    return {role: names for role, names in plan_roles(inspect_directory(root, tolerant=False)).domains.items() if names}


def ingest_project(directory):
    """The stems of each role's images, as the project's domain ingest stage would find them."""
    data, out = load_params(directory / "params.yaml").data, directory / "data/tables"
    ingest(
        DataSet(directory / data.root, directory / data.splits),
        {role: getattr(data, role) for role in ROLES},
        None,
        out,
    )
    return {role: set(read_set(out, role)) for role in ROLES}


def test_a_domain_named_like_an_adapt_domain_is_the_test(root):
    write_voc(root / "VOC2007", build_image_sets(fog=2, fog_adapt=2, sun=2, twilight=2))
    assert infer_roles(root) == {"train": ["sun", "twilight"], "test": ["fog"], "adapt": ["fog_adapt"]}


def test_directories_keep_their_own_names_and_unlabelled_ones_adapt(root):
    write_yolo(root, build_image_sets(day=2, dusk=1, night=1))
    write(root / "data.yaml", "train: images/day\nval: images/dusk\ntest: images/night\nlicense: CC\nnames: [fish]\n")
    write_image(root / "images/2025/a.jpg")
    assert infer_roles(root) == {"train": ["day"], "val": ["dusk"], "test": ["night"], "adapt": ["2025"]}


@pytest.mark.parametrize("has_test", [True, False])
def test_a_roboflow_export(root, has_test):
    for split in ["train", "valid", "test"][: 2 + has_test]:
        write_image(root / split / "images/a.jpg")
        write(root / split / "labels/a.txt", "0 0.5 0.5 0.2 0.2\n")
    write(root / "data.yaml", "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: [fish]\n")
    assert infer_roles(root) == {"train": ["train"]} | (
        {"val": ["val"], "test": ["test"]} if has_test else {"test": ["val"]}
    )


def test_the_last_site_is_held_out_unless_it_alone_has_a_class_or_repeats_another(root):
    write_coco(root, build_image_sets(site2=2, site9=2, site10=2))
    assert infer_roles(root)["test"] == ["site10"]
    write_coco(root, {"site10": {"site100": [("eel", 1, 1, 9, 9)], "site101": FISH}})
    assert infer_roles(root)["test"] == ["site9"]
    (root / "site9/site90.jpg").write_bytes((root / "site10/site100.jpg").read_bytes())
    assert infer_roles(root)["test"] == ["site2"]


def test_a_validation_split_that_is_the_training_split_is_not_used(root):
    write_yolo(root, build_image_sets(all=5))
    write(root / "data.yaml", "train: images/all\nval: images/all\nnames: [fish]\n")
    assert infer_roles(root) == {"train": ["train_part"], "test": ["test_part"]}


def test_a_set_with_no_split_gets_one_that_keeps_shots_together(root, tmp_path):
    for index in range(120):  # the names interleave the shots, so their order is no help
        rare = [("eel", 1, 1, 9, 9)] * (index % 30 == 29)
        write_scene_image(root / f"{index}_{index % 30}.png", sample_shot_frame(index % 30, index), boxes=FISH + rare)
    write_scene_image(root / "unsorted/new.png", sample_scene(99), boxes=None)
    before = sorted(root.rglob("*"))
    create_project(tmp_path / "project", root)
    stems = ingest_project(tmp_path / "project")
    assert {role: len(stems[role]) for role in ROLES} == {"train": 84, "val": 12, "test": 24, "adapt": 1}
    shots = {role: {stem.partition("_")[2] for stem in stems[role]} for role in ("train", "val", "test")}
    assert sum(map(len, shots.values())) == 30
    assert "29" in shots["train"]
    assert sorted(root.rglob("*")) == before


def test_the_rest_of_a_directory_that_was_barely_labelled_is_not_trained_on_as_empty(root, tmp_path):
    for index in range(12):
        write_scene_image(root / f"dive/{index}.png", sample_scene(index), boxes=FISH if index < 5 else None)
    write_image(root / "logo.png")
    create_project(tmp_path / "project", root)
    stems = ingest_project(tmp_path / "project")
    assert stems["train"] | stems["test"] == set("01234")
    assert stems["adapt"] == set(map(str, range(5, 12)))


@pytest.mark.parametrize("unlabelled_count", [1, 4])
def test_images_without_label_files_are_counted_and_many_are_left_out(root, tmp_path, unlabelled_count):
    write_yolo(root, build_image_sets(train=10, test=2))
    for index in range(unlabelled_count):
        write_image(root / f"images/train/pending{index}.jpg")
    lines = create_project(tmp_path / "project", root)
    action = "kept as an image without objects" if unlabelled_count == 1 else "image left out"
    assert any(f"{action} ({unlabelled_count}), such as images/train/pending0.jpg" in line for line in lines)
    assert len(ingest_project(tmp_path / "project")["train"]) == (11 if unlabelled_count == 1 else 10)


def test_images_labelled_after_init_join_training_unless_they_duplicate_a_test_image(root, tmp_path):
    for index in range(25):
        write_scene_image(root / f"dive/{index}.png", sample_shot_frame(index, 0), boxes=FISH if index < 10 else None)
    project = tmp_path / "project"
    create_project(project, root)
    before = ingest_project(project)
    held_out = min(before["test"])

    write_scene_image(root / "dive/10.png", sample_shot_frame(10, 0))
    write_scene_image(root / "dive/new.png", sample_scene(50))
    write_scene_image(root / "dive/unlabelled.png", sample_scene(51), boxes=None)
    write_scene_image(root / "dive/next_frame.png", sample_shot_frame(int(held_out), 1))
    write_scene_image(root / "new_site/a.png", sample_scene(52))
    after = ingest_project(project)
    assert after["train"] == before["train"] | {"10", "new"}
    assert after["test"] == before["test"]

    inspection = inspect_project(project, load_params(project / "params.yaml").data)
    assert len(inspection.select_images(["train_part"])) == 10
    problems = [f"{problem.file}: {problem.problem}" for problem in inspection.problems]
    assert f"dive/next_frame.png: a near-duplicate of the held-out image dive/{held_out}.png" in problems
    assert any("new_site" in problem for problem in problems)

    (project / "splits/test_part.csv").rename(project / "splits/other.csv")
    with pytest.raises(HaloclineError, match="names test_part, which is not a split file"):
        DataSet(root, project / "splits").find_domain("train_part", "data.train").list_images()


@pytest.mark.parametrize("names", [["cod", "eel", "ray", "bass", "sole"], ["a", "1", "a٣b", "x²", "A"]])
def test_files_are_split_whatever_digits_their_names_have(root, names):
    for index, name in enumerate(names):
        write_scene_image(root / f"{name}.{['png', 'jpg'][index % 2 or name == 'A']}", sample_scene(index), boxes=None)
        write(root / f"{name}.txt", "0 0.5 0.5 0.2 0.2\n")
    write(root / "classes.txt", "fish\n")
    plan = plan_roles(inspect_directory(root, tolerant=False))
    assert (len(plan.images["train"]), len(plan.images["test"])) == (4, 1)


def test_init_and_ingest_count_the_duplicates_between_each_pair_of_roles(root, tmp_path, capsys):
    shots = {"train": [0, 1, 2], "val": [1, 3], "test": [2, 4, 5, 6], "unlabelled": [4, 5, 7]}
    for frame_number, (name, numbers) in enumerate(shots.items()):
        for shot in numbers:
            boxes = None if name == "unlabelled" else FISH
            write_scene_image(root / f"{name}/{name}{shot}.png", sample_shot_frame(shot, frame_number), boxes=boxes)
    notes = [line for line in create_project(tmp_path / "project", root) if "near-duplicate" in line]
    assert [note.removeprefix("note").partition("(")[0].strip() for note in notes] == [
        "1 of the 4 test images have a near-duplicate in train",
        "1 of the 2 val images have a near-duplicate in train",
        "2 of the 4 test images have a near-duplicate in adapt",
    ]
    ingest_project(tmp_path / "project")
    output = capsys.readouterr().out
    assert all(f"WARNING: {note.removeprefix('note').strip()}" in output for note in notes)


def test_a_mirrored_copy_is_a_near_duplicate(root, tmp_path):
    for index in range(20):
        write_scene_image(root / f"a{index}.png", sample_scene(index))
        write_scene_image(root / f"b{(index + 3) % 20}.png", sample_scene(index)[:, ::-1])
    create_project(tmp_path / "project", root)
    test = ingest_project(tmp_path / "project")["test"]
    assert len(test) == 8
    assert {f"b{(int(stem[1:]) + 3) % 20}" for stem in test if stem[0] == "a"} == {s for s in test if s[0] == "b"}


@pytest.mark.parametrize("seed", range(40))
def test_no_clip_is_on_both_sides_of_a_split(seed):
    generator = np.random.default_rng(seed)
    names = ["a", "b", "", "c", "d", "e", "f"][: generator.integers(2, 8)]
    clips = np.repeat(np.array(names, object), generator.integers(1, 30, len(names)))
    # From 2 dimensions, where nearly all images are connected by near-duplicates, to 11, where none are.
    descriptors = generator.normal(size=(len(clips), 2 + seed % 10))
    descriptors /= np.linalg.norm(descriptors, axis=1, keepdims=True)
    partition = split_images(descriptors, np.ones((len(clips), 1), bool), 0.2, clips=clips)
    assert len(partition.train) > 0
    assert len(partition.held_out) > 0
    assert set(clips[partition.train]) & set(clips[partition.held_out]) <= {""}
    closest = (descriptors[partition.held_out] @ descriptors[partition.train].T).max(axis=1)
    assert (closest >= NEAR_DUPLICATE_CORRELATION).sum() == partition.leak_count


def test_a_clip_is_held_out_whole_now_and_later_and_a_single_one_is_refused(root, tmp_path):
    def write_frames(video, frame_numbers):
        for number in frame_numbers:
            write_scene_image(root / f"{video}.{number}.png", sample_scene(number))

    write_frames("a.mp4", range(12))
    with pytest.raises(HaloclineError, match=r"are frames of the clip a\.mp4"):
        create_project(tmp_path / "project", root)
    write_frames("b.mp4", range(20, 27))
    create_project(tmp_path / "project", root)
    write_frames("a.mp4", [12])
    write_frames("b.mp4", [27])
    stems = ingest_project(tmp_path / "project")
    assert stems["train"] == {f"a.mp4.{number}" for number in range(13)}
    assert stems["test"] == {f"b.mp4.{number}" for number in range(20, 27)}


def test_the_output_of_predict_is_neither_labels_nor_adapt_images(root):
    write_coco(root, build_image_sets(train=2, test=1))
    write_image(root / "new/a.jpg")
    write_image(root / "new/predictions/drawn/a.jpg")
    write(root / "new/predictions/.halocline-predict", "")
    detections = coco_json({"a": FISH}, "../")
    detections["info"] = {"description": "Halocline detections", "score_threshold": 0.5}
    detections["annotations"][0]["score"] = 0.9
    write(root / "new/predictions/detections.json", json.dumps(detections))
    write(root / "new/predictions/counts.csv", "source,frame,time,fish\na.jpg,,,1\n")
    inspection = inspect_directory(root, tolerant=False)
    assert len(inspection.boxes) == 3
    assert plan_roles(inspection).images["adapt"].path.tolist() == ["new/a.jpg"]


def test_a_copy_of_a_project_reads_its_own_data(tmp_path):
    write_coco(tmp_path / "original/photos", build_image_sets(train=3, test=1))
    create_project(tmp_path / "original", tmp_path / "original/photos")
    shutil.copytree(tmp_path / "original", tmp_path / "copy")
    write_coco(tmp_path / "copy/photos", build_image_sets(train=4))
    assert len(ingest_project(tmp_path / "copy")["train"]) == 4
    assert len(ingest_project(tmp_path / "original")["train"]) == 3


@pytest.mark.parametrize(("step", "train_count", "leak_count"), [(0.06, 77, 0), (0.0001, 64, 20)])
def test_one_long_chain_of_frames_is_cut_with_a_gap(step, train_count, leak_count):
    """Frames on a circle. At 0.06 radians a frame, those up to three apart correlate above 0.98."""
    angles = step * np.arange(100)
    descriptors = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    partition = split_images(descriptors, np.ones((100, 1), bool), 0.2)
    assert (partition.held_out.tolist(), partition.train.tolist(), partition.leak_count) == (
        list(range(80, 100)),
        list(range(train_count)),
        leak_count,
    )
    assert (
        (descriptors[partition.held_out] @ descriptors[partition.train].T).max(axis=1) >= NEAR_DUPLICATE_CORRELATION
    ).sum() == leak_count


def test_what_is_held_out_has_a_box_even_if_few_images_do():
    has_class = (np.arange(20) % 10 == 0)[:, None]
    partition = split_images(np.eye(20), has_class, 0.2)
    assert (has_class[partition.held_out].sum(), has_class[partition.train].sum(), len(partition.held_out)) == (1, 1, 5)


def test_a_test_domain_held_out_by_style(root, tmp_path):
    for index in range(20):
        write_scene_image(
            root / f"{index}.png", sample_scene(index), (0.3, 1, 0.4) if index % 5 == 1 else (0.3, 0.7, 1)
        )
    create_project(tmp_path / "project", root, by_style=True)
    assert ingest_project(tmp_path / "project")["test"] == {"1", "6", "11", "16"}


def test_a_new_project_is_committed_whole_and_keeps_its_comments(tmp_path, git_config):
    write(tmp_path / "ignore", "data/\n*.csv\n")
    write(git_config, f"[core]\nexcludesFile = {tmp_path / 'ignore'}\n")
    project = Project(tmp_path / "work")
    write_coco(project.directory / "photos [1]", {"2024": build_image_sets(a=5)["a"]})
    lines = create_project(project.directory, project.directory / "photos [1]")
    assert "classes   fish (4)" in lines
    assert project.run("git", "status", "--porcelain").output == ""
    tracked = set(project.run("git", "ls-files").output.splitlines())
    assert {"splits/test_part.csv", "stages/train.py", ".dvc/config"} <= tracked
    assert not any("photos" in name or "pycache" in name for name in tracked)
    assert project.run("git", "config", "user.email").output == "user@localhost\n"
    assert "# labelled domains to train on" in (project.directory / "params.yaml").read_text(encoding="utf-8")
    assert len(ingest_project(project.directory)["train"]) == 4


def test_without_data_it_is_the_demo_and_the_users_name_is_kept(tmp_path, git_config):
    write(git_config, "[user]\nname = Scratch\nemail = scratch@example.invalid\n")
    create_project(tmp_path / "a/b", None)
    assert load_params(tmp_path / "a/b/params.yaml") == Params()
    assert "[user]" not in (tmp_path / "a/b/.git/config").read_text()


@pytest.mark.parametrize("has_preset_data", [True, False])
def test_a_preset_keeps_its_domains_only_on_its_own_data(root, tmp_path, has_preset_data):
    preset = load_preset_params("s-uodac2020")
    names = preset.data.classes if has_preset_data else ["fish"]
    write_voc(root, {f"type{n}": {f"i{n}": [(name, 1, 1, 9, 9) for name in names]} for n in range(1, 9)})
    create_project(tmp_path / "project", root, "s-uodac2020")
    params = load_params(tmp_path / "project/params.yaml")
    assert (params.detector, params.train, params.data.root) == (preset.detector, preset.train, str(root))
    assert (params.data.classes, params.data.test) == (
        (names, ["type7"]) if has_preset_data else (None, ["type7", "type8"])
    )


def test_nothing_is_overwritten_or_left_half_made(root, tmp_path, git_config):
    write_coco(root, build_image_sets(train=2, test=1))
    write(tmp_path / "used/params.yaml", "mine")

    def assert_refused(message, directory, *arguments):
        before = sorted(tmp_path.rglob("*"))
        with pytest.raises(HaloclineError, match=message):
            create_project(directory, *arguments)
        assert sorted(tmp_path.rglob("*")) == before

    new = tmp_path / "deep/project"
    assert_refused("already has params.yaml", tmp_path / "used", root)
    assert_refused("is not a directory", tmp_path / "used/params.yaml", root)
    assert_refused("Cannot write", tmp_path / "used/params.yaml/project", root)
    assert_refused("is inside the data set", root / "project", root)
    assert_refused("no preset 'fast'", new, root, "fast")
    assert_refused("has the test domain", new, root, None, True)
    write(git_config, "[commit]\ncleanup = nonsense\n")
    assert_refused("(?s)git commit failed.*No project was made", new, root)
    write(root / "train/train0.jpg", "")
    assert_refused("train0.jpg: cannot read this image", new, root)
    write_image(tmp_path / "unlabelled/a.jpg")
    assert_refused("no labelled box", new, tmp_path / "unlabelled")
    assert (tmp_path / "used/params.yaml").read_text() == "mine"
