"""Label files as annotation tools export them. `images` maps stems to boxes, as in `tests.helpers.datasets`."""

import csv
import io
import json

from halocline.data.inspection.inspection import inspect_directory
from tests.helpers.datasets import SIZE, write, write_image

VIAME_LEGEND = "# 1: Detection or Track-id,2: Video or Image Identifier,3: Unique Frame Identifier\n"


def format_rows(rows):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def list_boxes(images):
    """Return (image index, file name, class, x1, y1, x2, y2) for each box."""
    return [(index, f"{stem}.jpg", *box) for index, (stem, boxes) in enumerate(images.items()) for box in boxes]


def format_viame(images):
    rows = [
        (id, file, index, *edges, 1, -1, name, 1) for id, (index, file, name, *edges) in enumerate(list_boxes(images))
    ]
    return VIAME_LEGEND + format_rows(rows)


def format_biigle_rows(rows, is_video=False):
    """Each row is (annotation id, file, label hierarchy, shape, points), and for a video then the times."""
    header = ["annotation_id", "video_filename" if is_video else "filename", "label_name", "label_hierarchy"]
    header += ["shape_name", "points", *["frames"] * is_video, "attributes"]
    attributes = json.dumps({"width": SIZE[0], "height": SIZE[1]})
    cells = [
        (id, file, label.split(" > ")[-1], label, shape, *map(json.dumps, geometry), attributes)
        for id, file, label, shape, *geometry in rows
    ]
    return format_rows([header, *cells])


def format_biigle(images):
    return format_biigle_rows(
        (id, file, name, "Rectangle", [x1, y1, x2, y1, x2, y2, x1, y2])
        for id, (_, file, name, x1, y1, x2, y2) in enumerate(list_boxes(images))
    )


def convert_to_percent(x1, y1, x2, y2):
    width, height = SIZE
    values = 100 * x1 / width, 100 * y1 / height, 100 * (x2 - x1) / width, 100 * (y2 - y1) / height
    return dict(zip(("x", "y", "width", "height"), values, strict=True))


def build_result(type, id=None, **value):
    return {"id": id, "type": type, "original_width": SIZE[0], "original_height": SIZE[1], "value": value}


def build_rectangle(name, *edges, **value):
    return build_result("rectanglelabels", rectanglelabels=[name], **convert_to_percent(*edges), **value)


def build_task(url, *results):
    """Return a Label Studio task with an annotation for each list in `results`."""
    return {"annotations": [{"result": result} for result in results], "data": {"image": url}}


def format_label_studio(images):
    tasks = [build_task(f"{stem}.jpg", [build_rectangle(*box) for box in boxes]) for stem, boxes in images.items()]
    return json.dumps(tasks)


def build_via_regions(boxes):
    return [
        {
            "shape_attributes": {"name": "rect", "x": x1, "y": y1, "width": x2 - x1, "height": y2 - y1},
            "region_attributes": {"animal": name},
        }
        for name, x1, y1, x2, y2 in boxes
    ]


def format_via_json(images):
    files = {stem: {"filename": f"{stem}.jpg", "regions": build_via_regions(boxes)} for stem, boxes in images.items()}
    return json.dumps(files)


def format_via_csv(images):
    no_region = {"shape_attributes": {}, "region_attributes": {}}
    rows = [
        (f"{stem}.jpg", *map(json.dumps, region.values()))
        for stem, boxes in images.items()
        for region in build_via_regions(boxes) or [no_region]
    ]
    return format_rows([("filename", "region_shape_attributes", "region_attributes"), *rows])


def format_retinanet(images):
    return format_rows(
        (f"{stem}.jpg", *edges, name) for stem, boxes in images.items() for name, *edges in boxes or [("",) * 5]
    )


LIST_FILES = {
    "viame": ("export.csv", format_viame),
    "biigle": ("12-dive.csv", format_biigle),
    "label-studio": ("project-1.json", format_label_studio),
    "via-json": ("via.json", format_via_json),
    "via-csv": ("via.csv", format_via_csv),
    "retinanet": ("boxes.csv", format_retinanet),
}
EXPORT_FORMATS = [*LIST_FILES, "mot"]


def write_images(directory, stems):
    for stem in stems:
        write_image(directory / f"{stem}.jpg")


def write_export(directory, format, images):
    """Write the images and their labels, and return the label file."""
    if format == "mot":
        names = sorted({box[0] for boxes in images.values() for box in boxes})
        rows = [
            (index + 1, id, x1 + 1, y1 + 1, x2 - x1, y2 - y1, 1, names.index(name) + 1, 1)
            for id, (index, _, name, x1, y1, x2, y2) in enumerate(list_boxes(images))
        ]
        write_images(directory / "img1", images)
        write(directory / "gt/labels.txt", "\n".join(names))
        write(directory / "seqinfo.ini", f"[Sequence]\nimDir=img1\nseqLength={len(images)}\n")
        write(file := directory / "gt/gt.txt", format_rows(rows))
        return file
    name, format_text = LIST_FILES[format]
    write_images(directory, images)
    write(directory / name, format_text(images))
    return directory / name


def read_labelled(root):
    """Return the boxes of each labelled image as `halocline inspect` finds them, by file stem or frame name."""
    inspection = inspect_directory(root, tolerant=False)
    images = inspection.domain_images
    names = [path.rpartition("/")[2] for path in images.path]
    names = [name if "#" in name else name.rpartition(".")[0] for name in names]
    boxes = {name: [] for name, is_labelled in zip(names, images.labelled, strict=True) if is_labelled}
    for box in inspection.boxes.itertuples():
        edges = (round(edge, 3) for edge in (box.x1, box.y1, box.x2, box.y2))
        boxes[names[box.image]].append((inspection.classes[box.label], *edges))
    return boxes


def list_problems(root):
    """Return the problems that `halocline inspect` lists, a line each."""
    return "\n".join(f"{each.file}: {each.problem}: {each.action}" for each in inspect_directory(root).problems)
