"""The ground truth of `halocline score`: a COCO file, a label file of another format, or a domain."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from halocline.config.loading import load_params
from halocline.data.classes import build_class_index, normalise_class_name
from halocline.data.dataset import DataSet
from halocline.data.reading import read_tables
from halocline.errors import HaloclineError
from halocline.evaluation.overlaps import select_countable_boxes
from halocline.evaluation.sampling import sample_evenly
from halocline.formats.annotation_file import open_annotation_file
from halocline.formats.coco import Coco
from halocline.formats.coco_parser import CocoCategory, CocoImage, parse_coco, read_coco
from halocline.formats.file_index import FileIndex
from halocline.media.images import check_image

PARAMS_PATH = Path("params.yaml")
MAX_LISTED_PROBLEMS = 3
SIZE_SAMPLE_COUNT = 20  # images whose stated size is checked, where TRUTH is a COCO file


@dataclass(frozen=True)
class GroundTruth:
    directory: Path  # absolute; image names are relative to it
    images: list[CocoImage]
    classes: list[str]
    boxes: pd.DataFrame  # `image` and `label` index the lists above
    label_by_category_id: dict[int | str, int] = field(default_factory=dict)  # of a COCO file
    notes: list[str] = field(default_factory=list)

    @property
    def has_ids(self) -> bool:
        """Whether the ids of `images` are those of a COCO file, which detections can refer to."""
        return bool(self.label_by_category_id)


def get_display_name(entry: CocoImage | CocoCategory) -> str:
    return entry.name or str(entry.id)


def read_ground_truth(path: Path, domain: str | None) -> GroundTruth:
    """Read TRUTH, or its `domain`. Inside a project, a relative `path` that does not exist is a domain's name."""
    if not (domain or path.exists() or path.is_absolute()) and PARAMS_PATH.exists():
        truth = _read_project_domain(path.as_posix())
    elif not path.exists():
        raise HaloclineError(f"{path} does not exist. Give a label file, or a directory of labelled images.")
    elif domain:
        truth = _read_domain(DataSet(path if path.is_dir() else path.parent), domain)
    elif path.is_dir():
        truth = _read_directory(path.absolute())
    else:
        truth = _read_label_file(path.absolute())
    if select_countable_boxes(truth.boxes).empty:
        raise HaloclineError(f"{path} has no box that is neither difficult nor crowd. Give labelled images.")
    return truth


def _read_coco_file(path: Path) -> GroundTruth:
    coco = read_coco(path)
    if not coco.lists_images:
        raise HaloclineError(f"{path} lists no images, so it cannot be the truth. Give the truth first, then results.")
    # COCO breaks ties between equal scores by image id.
    ids = [image.id for image in coco.images]
    order = sorted(range(len(ids)), key=lambda index: (isinstance(ids[index], str), ids[index]))
    label_by_key: dict[str, int] = {}
    classes: list[str] = []
    label_by_id = {}
    for category in coco.categories:
        name = get_display_name(category)
        label_by_id[category.id] = label_by_key.setdefault(normalise_class_name(name), len(classes))
        if label_by_id[category.id] == len(classes):
            classes.append(name)
    labels = np.array([label_by_id[category.id] for category in coco.categories], int)
    boxes = coco.boxes.assign(image=np.argsort(order)[coco.boxes["image"]], label=labels[coco.boxes["label"]])
    return GroundTruth(path.absolute().parent, [coco.images[index] for index in order], classes, boxes, label_by_id)


def _read_label_file(path: Path) -> GroundTruth:
    """Read a COCO file as it stands, or else the file as a domain of the nearest directory that has its images.

    A COCO file is read as a domain too if it does not state the true size of the images beside it.
    """
    errors = []
    coco_truth = None
    if path.suffix.lower() == ".json":
        try:
            coco_truth = _read_coco_file(path)
        except HaloclineError as error:
            errors.append(error)
    if coco_truth and not _has_size_mismatch(coco_truth):
        return coco_truth
    image_set_roots = [directory.parent for directory in path.parents[:3] if directory.name == "ImageSets"]
    for root in image_set_roots[:1] or path.parents[:2]:
        try:
            return _read_domain(DataSet(root), path.relative_to(root).as_posix())
        except HaloclineError as error:
            errors.append(error)
    if coco_truth:
        note = f"{path} does not state the true size of its images, and is used as it stands: {errors[0]}"
        return replace(coco_truth, notes=[note])
    raise errors[0]


def _has_size_mismatch(truth: GroundTruth) -> bool:
    """Return whether one of a sample of the images exists, and has another size than `truth` states."""
    for index in sample_evenly(len(truth.images), SIZE_SAMPLE_COUNT):
        image = truth.images[index]
        with suppress(HaloclineError, OSError, ValueError):
            path = truth.directory / (image.name or "").replace("\\", "/")
            if path.is_file() and check_image(path) != (image.width, image.height):
                return True
    return False


def _read_directory(path: Path) -> GroundTruth:
    for root in path.parents[:3]:
        if (root / "data.yaml").is_file():
            return _read_domain(DataSet(root), path.relative_to(root).as_posix())
    return _read_domain(DataSet(path), ".")


def _read_project_domain(name: str) -> GroundTruth:
    """Read a domain as the pipeline does: with the project's splits, `data.rename` and `data.classes`."""
    data = load_params(PARAMS_PATH).data
    address = f"root:{name}" if name in data.train + data.val and not name.startswith(("root:", "target:")) else name
    return _read_domain(DataSet.from_params(data), address, data.classes, is_renamed=bool(data.rename))


def _read_domain(
    data_set: DataSet, name: str, classes: Sequence[str] | None = None, is_renamed: bool = False
) -> GroundTruth:
    domain = data_set.find_domain(name, "TRUTH" if data_set.target_catalog is data_set.catalog else "data.test")
    reading = read_tables(data_set, {"test": [name]}, classes)
    split = reading.splits["test"]
    root = data_set.index.root
    if len(unlabelled := split.images.loc[~split.images["labelled"], "path"]):
        raise HaloclineError(
            f"Found no labels for {root / unlabelled.iloc[0]} ({len(unlabelled)} of {len(split.images)} images). If "
            "they are in another directory, give the data set's root as TRUTH, and name the images with --domain."
        )
    problems = reading.problems
    notes = [f"{problem.file}: {problem.problem}; {problem.action}." for problem in problems[:MAX_LISTED_PROBLEMS]]
    if unlisted_count := len(problems[MAX_LISTED_PROBLEMS:]):
        notes.append(f"The truth has {unlisted_count} more problems, which `halocline inspect` lists.")
    rows = split.images[["path", "width", "height"]].itertuples()
    truth = GroundTruth(root.absolute(), [CocoImage(*row) for row in rows], reading.classes, split.boxes, notes=notes)
    files = {labels.file for labels in domain.read_labels([]).values()}
    return _add_coco_ids(truth, domain.index, files.pop()) if len(files) == 1 and not is_renamed else truth


def _add_coco_ids(truth: GroundTruth, index: FileIndex, file: str) -> GroundTruth:
    """Return `truth` with the image and category ids of its only label file, if that is a COCO file."""
    annotation_file = open_annotation_file(index, file)
    if not isinstance(annotation_file.reader, Coco):
        return truth
    coco = parse_coco(index.read_bytes(file), with_annotations=False)
    paths = list(map(index.get_table_path, annotation_file.list_images()))  # in the order of the file
    if len(paths) != len(coco.images):
        return truth
    id_by_path = {path: image.id for path, image in zip(paths, coco.images, strict=True)}
    if not id_by_path.keys() >= {image.name for image in truth.images}:
        return truth
    keys = {category.id: normalise_class_name(get_display_name(category)) for category in coco.categories}
    known_keys = build_class_index(truth.classes)
    classes = [*truth.classes, *(key for key in dict.fromkeys(keys.values()) if key not in known_keys)]
    label_by_key = build_class_index(classes)
    return replace(
        truth,
        images=[image._replace(id=id_by_path[image.name or ""]) for image in truth.images],
        classes=classes,
        label_by_category_id={category_id: label_by_key[key] for category_id, key in keys.items()},
    )
