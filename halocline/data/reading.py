"""Read a data set into validated tables and a list of problems. Nothing is written except temporary video frames."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from halocline.data.box_validation import clean_boxes
from halocline.data.classes import Renaming, build_class_index, collect_classes, normalise_class_name
from halocline.data.dataset import DataSet
from halocline.data.image_verification import ImageCheck, VerifiedImage, verify_images
from halocline.data.label_alignment import LabelAligner
from halocline.data.label_conflicts import choose_labels
from halocline.errors import HaloclineError
from halocline.formats.clips import get_video_name
from halocline.formats.domain import Domain
from halocline.formats.file_index import FileIndex
from halocline.formats.labels import Box, Labels
from halocline.formats.unusable_files import describe_unusable_files
from halocline.media.images import check_image
from halocline.structures.problems import Problem
from halocline.structures.tables import NO_TRACK, Split

ROLES = ("train", "val", "test", "adapt")


class Reading(NamedTuple):
    """All paths are relative to data.root."""

    classes: list[str]
    found_classes: list[str]  # those in the training labels or, without training domains, in all labels
    splits: dict[str, Split]  # by role
    problems: list[Problem]
    listed_images: frozenset[str]  # the images of all domains, including those that were left out
    label_files: frozenset[str]  # the files that labelled any of them


@dataclass(frozen=True)
class _DomainContent:
    role: str
    name: str
    index: FileIndex
    labels: dict[str, Labels | None]  # by image; None where they are missing or must not be read
    problems: list[Problem]  # with paths in `index`


class _Entry(NamedTuple):
    """An image of a domain, with paths relative to data.root."""

    path: str
    domain: str
    label_file: str | None
    clip: str
    boxes: list[Box]


def read_tables(
    data: DataSet,
    domains: Mapping[str, Sequence[str]],
    classes: Sequence[str] | None = None,
    check: ImageCheck = check_image,
    expected: Iterable[Sequence[Any]] = (),
) -> Reading:
    """Read the domains of each role.

    Args:
        data: The data set.
        domains: Domain names by role. To read domains as they are, labelled or not, give them the role `test`.
        classes: The classes to keep. If None, they are those of the training labels, and the other classes of `val`
            and `test` become their `extra_classes`.
        check: Called once for each image file, on several threads. It returns the upright (width, height).
        expected: Pairs of a domain and the number of images that it should have.
    """
    selected = [
        (role, name, data.find_domain(name, f"data.{role}", images_only=role == "adapt"))
        for role in ROLES
        for name in domains.get(role, ())
    ]
    contents = []
    listed_images: set[str] = set()
    test_images: dict[str, tuple[FileIndex, str]] = {}
    image_counts = {}
    for role, name, domain in selected:
        index = domain.index
        contents.append(content := _DomainContent(role, name, index, {}, []))
        with index.collect_errors(content.problems, "domain left out"):
            images = sorted(set(domain.list_images()))
            image_counts[name] = len(images)
            listed_images.update(map(index.get_table_path, images))
            if role == "test" and domains.get("train"):
                # Test images count even if their labels omit them, so that no label changes what is trained on.
                all_images = {*images, *data.find_domain(name, "data.test", images_only=True).list_images()}
                test_images |= {index.get_table_path(image): (index, image) for image in sorted(all_images)}
            content.labels.update(_read_domain(role, name, domain, images, content.problems))

    image_problems: list[Problem] = []
    locations = {each.index.get_table_path(image): (each.index, image) for each in contents for image in each.labels}
    files = verify_images(locations | test_images, data.frames, check, image_problems)
    entries: dict[str, list[_Entry]] = {role: [] for role in ROLES}
    problems: list[Problem] = []
    for content in contents:
        entries[content.role] += _build_entries(content, files, data.renaming)
        problems += [problem._replace(file=content.index.get_table_path(problem.file)) for problem in content.problems]
    problems += [*_check_image_counts(image_counts, expected), *image_problems]
    entries["train"] = _exclude_test_copies(
        entries["train"], sorted(test_images.keys() & files.keys()), files, problems
    )
    held_out = [*(entry.path for entry in entries["val"]), *test_images]
    entries["train"] = _exclude_held_out_videos(entries["train"], held_out, problems)
    problems += _check_clips(entries)

    naming_roles = ["train"] if domains.get("train") else ROLES
    found_classes = collect_classes(box.name for role in naming_roles for each in entries[role] for box in each.boxes)
    kept_classes = found_classes if classes is None else list(classes)
    splits = {role: _build_split(entries[role], files, kept_classes, classes is None, problems) for role in ROLES}
    problems += data.renaming.list_unused_names()
    label_files = frozenset(
        content.index.get_table_path(each.file)
        for content in contents
        for labels in filter(None, content.labels.values())
        for each in (labels, *labels.alternatives)
    )
    problems = list(dict.fromkeys(problems))
    return Reading(kept_classes, found_classes, splits, problems, frozenset(listed_images), label_files)


def _read_domain(
    role: str, name: str, domain: Domain, images: list[str], problems: list[Problem]
) -> dict[str, Labels | None]:
    """Return the images that the role uses, with their labels."""
    index = domain.index
    if not images:
        fix = f"Fill it, or remove {name} from data.{role}"
        raise index.build_error(domain.address, f"lists no images{describe_unusable_files(index)}", fix)
    if role == "adapt":
        if not domain.lists_empty_images:
            cause = "lists only images with boxes, so its labels would choose what data.adapt sees"
            raise index.build_error(domain.address, cause, "Name the directory of images instead")
        return dict.fromkeys(images)

    labels = domain.read_labels(problems)
    for image, each in labels.items():
        index.check_box_count(each.file, len(each.boxes), image)
    without_extent = {image: each for image, each in labels.items() if each.other_shapes and not each.boxes}
    reason = ""
    if without_extent and not any(each.boxes for each in labels.values()):
        example = next(iter(without_extent.values()))
        reason = f"; {example.file} has no box, only shapes without an extent, such as {example.other_shapes[0]}"
        labels = {}
        without_extent = {}
    missing = [image for image in images if image not in labels]
    if labels and not domain.requires_all_labels:
        fix = "Label it. If it has no objects, give it an empty label file or entry, or set data.unlabelled_as_empty"
        problems += [Problem(image, f"has no labels in {name}", "image left out", fix) for image in missing]
        images = sorted(labels)
    elif missing and role != "test" and not index.tolerant:
        raise HaloclineError(
            f"data.{role}: found no labels for {len(missing)} of the {len(images)} images of {name!r} "
            f"({domain.kind}), such as {index.root / missing[0]}{reason or describe_unusable_files(index)}. Add their "
            "labels, name the file that holds them as the domain, or list unlabelled domains under data.adapt."
        )
    elif missing:
        cause = f"no labels for {len(missing)} of {len(images)} images, such as {missing[0]}{reason}"
        fix = "Add their labels, or list the domain under data.adapt"
        problems.append(Problem(domain.address, cause, "kept, but cannot be evaluated", fix))
    for image, each in without_extent.items():
        cause = f"{each.other_shapes[0]} in {image} has no extent, and the image has no box"
        problems.append(Problem(each.file, cause, "image left out", "Draw a box or a polygon around each object"))
    return {image: labels.get(image) for image in images if image not in without_extent}


def _build_entries(content: _DomainContent, files: Mapping[str, VerifiedImage], renaming: Renaming) -> list[_Entry]:
    """Align, select and validate the labels of each image that could be decoded."""
    index = content.index
    problems = content.problems
    infos = {image: files[path].info for image in content.labels if (path := index.get_table_path(image)) in files}
    aligner = LabelAligner(
        index, ((labels, info) for image, info in infos.items() if (labels := content.labels[image]))
    )
    entries = []
    for image, info in infos.items():
        path = index.get_table_path(image)
        if (labels := content.labels[image]) is None:
            entries.append(_Entry(path, content.name, None, get_video_name(path), []))
            continue
        with index.collect_errors(problems, "image left out"):
            candidates = [
                aligner.align(renaming.rename_boxes(each), image, info, problems)
                for each in (labels, *labels.alternatives)
            ]
            chosen = choose_labels(index, image, info.size, candidates, problems)
            boxes = clean_boxes(chosen, path, info.size, problems)
            if not boxes and any(box.x2 < box.x1 or box.y2 < box.y1 for box in chosen.boxes):
                cause = f"{image} has no valid box, but an inverted one, so it is not known to be empty"
                problems.append(Problem(chosen.file, cause, "image left out", "Swap the corners of the box"))
                continue
            clip = next((index.get_table_path(each.clip) for each in candidates if each.clip), get_video_name(path))
            entries.append(_Entry(path, content.name, index.get_table_path(chosen.file), clip, boxes))
    return entries


def _check_image_counts(counts: Mapping[str, int], expected: Iterable[Sequence[Any]]) -> Iterable[Problem]:
    """A name such as `a+b` stands for the total of these domains. Domains that are not in use are not counted."""
    for name, expected_count in expected:
        parts = [name] if name in counts else name.split("+")
        if counts.keys() >= set(parts) and (count := sum(counts[part] for part in parts)) != expected_count:
            cause = (
                f"{name} has {count:,} images, but the benchmark has {expected_count:,}, so scores will not be "
                "comparable"
            )
            fix = "Complete the download, or correct data.expected_images"
            yield Problem("params.yaml", cause, "image count differs", fix)


def _exclude_test_copies(
    train: list[_Entry], test_images: list[str], files: Mapping[str, VerifiedImage], problems: list[Problem]
) -> list[_Entry]:
    """Return the training images without copies of test images, and without repeats where domains overlap."""
    test_by_hash = {files[image].sha256: image for image in test_images}
    kept: dict[str, _Entry] = {}
    for entry in train:
        if duplicate := test_by_hash.get(files[entry.path].sha256):
            cause = f"same bytes as the test image {duplicate}"
            problems.append(Problem(entry.path, cause, "left out of training", "Keep it on one side only"))
        elif (first := kept.setdefault(entry.path, entry)) is not entry:
            cause = f"in both {first.domain} and {entry.domain}"
            problems.append(Problem(entry.path, cause, "trained on once", "List it in one domain only"))
    if train and not kept:
        raise HaloclineError("Every image of data.train is also in data.test. Choose domains that do not overlap.")
    return list(kept.values())


def _exclude_held_out_videos(train: list[_Entry], held_out: list[str], problems: list[Problem]) -> list[_Entry]:
    """Return the training images that are no frames of a video of which `held_out` has a frame."""
    videos = set(map(get_video_name, held_out)) - {""}
    shared_counts = Counter(video for entry in train if (video := get_video_name(entry.path)) in videos)
    if train and shared_counts.total() == len(train):
        raise HaloclineError(
            f"Every image of data.train is a frame of a video that data.val or data.test has frames of, such as "
            f"{min(shared_counts)}, so a score would say nothing of other video. Hold out whole videos."
        )
    for video, count in shared_counts.items():
        cause = f"{count:,} frames of {video} were left out of training, since data.val or data.test has frames of it"
        problems.append(Problem("params.yaml", cause, "left out of training", "Keep each video on one side"))
    return [entry for entry in train if get_video_name(entry.path) not in videos]


def _check_clips(entries: Mapping[str, list[_Entry]]) -> Iterable[Problem]:
    """Report the sequences of still images that a split file divides.

    Only the labels define these, and test labels must not choose the training images.
    """
    train_clips = {entry.clip for entry in entries["train"]} - {""}
    for role in ("val", "test"):
        for clip in sorted(train_clips.intersection(entry.clip for entry in entries[role])):
            cause = f"frames of {clip} are in both data.train and data.{role}, which inflates the score"
            yield Problem("params.yaml", cause, "clip on both sides", "Keep each clip on one side")


def _build_split(
    entries: list[_Entry],
    files: Mapping[str, VerifiedImage],
    classes: Sequence[str],
    keep_other_classes: bool,
    problems: list[Problem],
) -> Split:
    labels = build_class_index(classes)
    names = (box.name for entry in entries if keep_other_classes for box in entry.boxes)
    extra_classes = collect_classes(name for name in names if normalise_class_name(name) not in labels)
    labels = build_class_index([*classes, *extra_classes])
    image_rows = []
    box_rows = []
    for image, entry in enumerate(entries):
        file = files[entry.path]
        is_labelled = entry.label_file is not None
        image_rows.append((entry.path, entry.domain, *file.info.size, file.sha256, is_labelled, entry.clip))
        dropped_counts: Counter[str] = Counter()
        for box in entry.boxes:
            if (label := labels.get(normalise_class_name(box.name))) is None:
                dropped_counts[box.name] += 1
            else:
                track = NO_TRACK if box.track is None else box.track
                box_rows.append((image, label, *box.edges, box.difficult, box.crowd, track))
        for name, count in dropped_counts.items():
            cause = f"{name} ({count} in {entry.path}) is not one of the classes"
            fix = "Add it to data.classes, or rename or drop it with data.rename"
            problems.append(Problem(entry.label_file or entry.path, cause, "boxes of other classes dropped", fix))
    return Split.from_rows(image_rows, box_rows, extra_classes)
