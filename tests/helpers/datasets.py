"""Writers of tiny data sets. A set maps image stems to boxes: (name, x1, y1, x2, y2) in 0-based pixel edges."""

import csv
import io
import json
import zlib
from xml.sax.saxutils import escape, quoteattr

import numpy as np
from PIL import Image

from halocline.data.ingest import ingest
from halocline.structures.tables import read_classes, read_split

SIZE = (64, 48)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


def write_image(path, size=SIZE, **options):
    """Noise that depends on the end of the path, so that images differ and a set is the same wherever it lies."""
    rng = np.random.default_rng(zlib.crc32("/".join(path.parts[-3:]).encode()))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(rng.integers(0, 256, (size[1], size[0], 3), dtype=np.uint8)).save(path, **options)


def voc_xml(boxes, size=SIZE):
    objects = "".join(
        f"<object><name>{escape(name)}</name><bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for name, x1, y1, x2, y2 in boxes
    )
    return f"<annotation>\n<size><width>{size[0]}</width><height>{size[1]}</height></size>\n{objects}</annotation>\n"


def yolo_txt(boxes, names):
    width, height = SIZE
    return "".join(
        f"{names.index(name)} {(x1 + x2) / 2 / width} {(y1 + y2) / 2 / height} "
        f"{(x2 - x1) / width} {(y2 - y1) / height}\n"
        for name, x1, y1, x2, y2 in boxes
    )


def coco_json(images, prefix=""):
    """Ids start at 0 and have gaps, and categories are not in alphabetical order."""
    names = sorted({box[0] for boxes in images.values() for box in boxes}, reverse=True)
    boxes = [(7 * index, *box) for index, boxes in enumerate(images.values()) for box in boxes]
    return {
        "images": [
            {"id": 7 * index, "file_name": f"{prefix}{stem}.jpg", "width": SIZE[0], "height": SIZE[1]}
            for index, stem in enumerate(images)
        ],
        "categories": [{"id": 3 * index, "name": name} for index, name in enumerate(names)],
        "annotations": [
            {"id": id, "image_id": image, "category_id": 3 * names.index(name), "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for id, (image, name, x1, y1, x2, y2) in enumerate(boxes)
        ],
    }


def write_voc(root, domains, sets="ImageSets/Main"):
    for domain, images in domains.items():
        write(root / sets / f"{domain}.txt", "".join(f"{stem}\n" for stem in images))
        for stem, boxes in images.items():
            write_image(root / "JPEGImages" / f"{stem}.jpg")
            write(root / "Annotations" / f"{stem}.xml", voc_xml(boxes))


def write_yolo(root, domains):
    names = sorted({box[0] for images in domains.values() for boxes in images.values() for box in boxes}, reverse=True)
    splits = "".join(f"{domain}: images/{domain}\n" for domain in domains)
    write(root / "data.yaml", f"{splits}names: {json.dumps(names)}\n")
    for domain, images in domains.items():
        for stem, boxes in images.items():
            write_image(root / "images" / domain / f"{stem}.jpg")
            write(root / "labels" / domain / f"{stem}.txt", yolo_txt(boxes, names))


def write_coco(root, domains):
    for domain, images in domains.items():
        write(root / domain / "annotations.json", json.dumps(coco_json(images)))
        for stem in images:
            write_image(root / domain / f"{stem}.jpg")


def cvat_xml(images):
    def image(stem, boxes):
        shapes = "".join(
            f'  <box label={quoteattr(name)} xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}"/>\n'
            for name, x1, y1, x2, y2 in boxes
        )
        return f'<image name={quoteattr(f"{stem}.jpg")} width="{SIZE[0]}" height="{SIZE[1]}">\n{shapes}</image>\n'

    entries = "".join(image(stem, boxes) for stem, boxes in images.items())
    return f'<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n<version>1.1</version>\n{entries}</annotations>\n'


def labelme_json(boxes):
    shapes = [
        {"label": name, "points": [[x1, y1], [x2, y2]], "group_id": None, "shape_type": "rectangle"}
        for name, x1, y1, x2, y2 in boxes
    ]
    return json.dumps({"shapes": shapes, "imagePath": "..\\stale.png", "imageWidth": SIZE[0], "imageHeight": SIZE[1]})


def csv_text(images):
    text = io.StringIO()
    rows = [(f"{stem}.jpg", *box) for stem, boxes in images.items() for box in boxes or [("",) * 5]]
    csv.writer(text, lineterminator="\n").writerows([("image", "class", "x1", "y1", "x2", "y2"), *rows])
    return text.getvalue()


def write_cvat(root, domains):
    for domain, images in domains.items():
        write(root / domain / "annotations.xml", cvat_xml(images))
        for stem in images:
            write_image(root / domain / "images" / f"{stem}.jpg")


def write_labelme(root, domains):
    for domain, images in domains.items():
        for stem, boxes in images.items():
            write_image(root / domain / f"{stem}.jpg")
            write(root / domain / f"{stem}.json", labelme_json(boxes))


def write_csv(root, domains):
    for domain, images in domains.items():
        write(root / f"{domain}_labels.csv", csv_text(images))
        for stem in images:
            write_image(root / domain / f"{stem}.jpg")


def write_darknet(root, domains):
    """As CVAT exports it: every path starts with a directory `data` that is not there."""
    names = sorted({box[0] for images in domains.values() for boxes in images.values() for box in boxes}, reverse=True)
    write(root / "obj.names", "\n".join(names))
    write(root / "obj.data", f"classes = {len(names)}\ntrain = data/day.txt\nnames = data/obj.names\n")
    for domain, images in domains.items():
        write(root / f"{domain}.txt", "".join(f"data/obj_{domain}_data/{stem}.jpg\n" for stem in images))
        for stem, boxes in images.items():
            write_image(root / f"obj_{domain}_data" / f"{stem}.jpg")
            write(root / f"obj_{domain}_data" / f"{stem}.txt", yolo_txt(boxes, names))


WRITERS = {
    "voc": write_voc,
    "yolo": write_yolo,
    "coco": write_coco,
    "cvat": write_cvat,
    "labelme": write_labelme,
    "csv": write_csv,
    "darknet": write_darknet,
}


def run_ingest(root, classes=None, data=None, **domains):
    """Ingest into a directory beside the root, and return that directory."""
    out = root.with_name(f"{root.name}-tables")
    ingest(data or root, domains, classes, out)
    return out


def read_set(out, role="train"):
    """A role's tables in the form that the writers take."""
    split = read_split(out / role)
    classes = [*read_classes(out / "classes.json"), *split.extra_classes]
    stems = [path.rpartition("/")[2].rpartition(".")[0] for path in split.images.path]
    images = {stem: [] for stem in stems}
    for box in split.boxes.itertuples():
        edges = (round(edge, 6) for edge in (box.x1, box.y1, box.x2, box.y2))
        images[stems[box.image]].append((classes[box.label], *edges))
    return images
