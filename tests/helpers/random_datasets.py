"""Seeded data sets for the writers, in which an image's size identifies it whatever it is renamed to."""

import random

from PIL import Image

from halocline.data.inspection.inspection import inspect_directory
from halocline.formats.labels import Box
from halocline.formats.writers.dataset import SourceImage

CLASSES = [
    *(
        "fish",
        "Sea urchin",
        "crab, hermit",
        'the "big" one',
        "<eel> & co",
        "=1+1",
        "'=2",
        "-x",
        "@home",
        "鲨鱼",
        "Bläckfisk",
    ),
    *("no", "007", "1e3", "null", "a: b", "# 5", "it's", "semi;colon", "a|b", "50%", "back\\slash", "(juvenile) cod"),
]
STEMS = [
    *("0001", "0002", "a", "A", "a.jpg", "dive 1", "récif", "re\u0301cif", "海", "a,b", "a;b", "50%20", "a+b", "a&b#1"),
    *("=sum", "-1", "# x", " x", "x 1", 'q"uote', "back\\slash", "classes", "annotations", "train", "con", "x" * 230),
]
DIRECTORIES = ["", "north", "south", "north/images", "süd/labels"]
SUBSETS = ["train", "val", "north site", "récif", "names", "images", "annotations/instances_val", "=x", "no", "2024"]


def generate_subsets(directory, seed, classes=CLASSES, stems=STEMS, subset_names=SUBSETS):
    """Write images to `directory`, and return them by subset. Some are empty, and some are unlabelled."""
    generator = random.Random(seed)
    directory.mkdir(parents=True)
    classes = generator.sample(classes, min(6, len(classes)))
    stems = generator.sample(stems, min(5, len(stems)))
    subsets = {}
    image_count = 0
    for subset_name in generator.sample(subset_names, generator.randint(1, min(3, len(subset_names)))):
        subsets[subset_name] = []
        for index in range(generator.randint(1, 7)):
            image_count += 1
            size = (40 + image_count, generator.randint(20, 900))
            suffix = generator.choice([".jpg", ".png", ".JPG"])
            Image.new("RGB", size).save(file := directory / f"{image_count}{suffix}")
            box_count = generator.choice([0, 1, 2, 5, None]) if index else 3
            tracks = generator.sample(range(9), box_count or 0)
            boxes = [generate_box(generator, size, classes, track) for track in tracks]
            name = f"{generator.choice(DIRECTORIES)}/{generator.choice(stems)}{suffix}".lstrip("/")
            subsets[subset_name].append(SourceImage(name, file, None if box_count is None else boxes))
    return subsets


def generate_box(generator, size, classes, track):
    """Return a box with sides of at least 2 pixels, which often touches the border."""
    starts = [generator.choice([0, generator.uniform(0, side - 2)]) for side in size]
    ends = [generator.uniform(start + 2, side) for start, side in zip(starts, size, strict=True)]
    if generator.random() < 0.3:
        axis = generator.randrange(2)
        starts[axis] = generator.uniform(0, size[axis] - 2)
        ends[axis] = size[axis]
    difficult, crowd, has_track = (generator.random() < 0.3 for _ in range(3))
    return Box(generator.choice(classes), *starts, *ends, difficult, crowd, track if has_track else None)


def get_boxes_by_size(subsets):
    """Return the boxes of each image, or None for an unlabelled one."""
    boxes = {}
    for images in subsets.values():
        for image in images:
            with Image.open(image.file) as opened:
                boxes[opened.size] = image.boxes
    return boxes


def read_boxes_by_size(root):
    """Like `get_boxes_by_size`, for the data set that the readers find in `root`. Also return the inspection."""
    inspection = inspect_directory(root, tolerant=False)
    boxes = {}
    for image in inspection.domain_images.itertuples():
        rows = inspection.domain_boxes[inspection.domain_boxes["image"] == image.Index].itertuples()
        own_boxes = [
            Box(inspection.classes[row.label], row.x1, row.y1, row.x2, row.y2, row.difficult, row.crowd, row.track)
            for row in rows
        ]
        assert (image.width, image.height) not in boxes, f"{image.path} is in two domains"
        boxes[image.width, image.height] = own_boxes if image.labelled else None
    return boxes, inspection
