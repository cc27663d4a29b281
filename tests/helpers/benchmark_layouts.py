"""The public benchmarks' layouts, with a few generated images each."""

import json

import numpy as np
from PIL import Image

from tests.helpers.datasets import SIZE, coco_json, voc_xml, write, write_image, write_voc

VOC = (
    "aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person pottedplant sheep "
    "sofa train tvmonitor"
)
WATERCOLOR = ["bicycle", "bird", "car", "cat", "dog", "person"]


def build_scenes(prefix, names, count=2):
    boxes = [(name, 2 + index, 4, 30 + index, 40) for index, name in enumerate(names)]
    return {f"{prefix}_{index}": boxes for index in range(count)}


def s_uodac2020(root, target):
    names = ["holothurian", "echinus", "scallop", "starfish", "waterweeds"]
    types = {f"type{n}": build_scenes(f"00000{n}", names, 1) for n in range(1, 8)}
    write_voc(root / "VOC2007", types, sets="ImageSets")
    for domain, images in types.items():
        for stem, boxes in images.items():
            write_image(root / domain / f"{stem}.jpg")
            write(root / "Annotations" / f"{stem}.xml", voc_xml(boxes))
    write(root / "COCO_Annotations/instances_source.json", json.dumps(coco_json(types["type1"])))
    write(root / "COCO_Annotations/instances_target.json", json.dumps(coco_json(types["type7"])))


def diverse_weather(root, target):
    names = ["bus", "bike", "car", "motor", "person", "rider", "truck", "train"]
    clear = {"train": build_scenes("day", names), "test": build_scenes("held", names)}
    write_voc(root / "Daytime_Sunny/daytime_clear/VOC2007", clear)
    for outer in ("Night-Sunny", "Dusk-rainy", "Night_rainy", "Daytime-Foggy"):
        inner = outer.lower().replace("-", "_")
        write_voc(root / outer / inner / "VOC2007", {"train": build_scenes(inner, names)})


def build_instance_mask():
    """A road, a car in two pieces behind a person, a crowd of bicycles and a caravan."""
    ids = np.full(SIZE[::-1], 7, np.uint16)
    ids[10:30, 4:40] = 26000
    ids[5:40, 20:28] = 24001
    ids[40:48, 50:64] = 33
    ids[0:4, 0:9] = 29000
    return ids


def cityscapes(root, foggy=None):
    for split, city in [("train", "aachen"), ("train", "ulm"), ("val", "lindau"), ("test", "berlin")]:
        scene = f"{split}/{city}/{city}_000000_000019"
        write_image(root / f"leftImg8bit/{scene}_leftImg8bit.png")
        write(root / f"gtFine/{scene}_gtFine_polygons.json", '{"objects": []}')
        Image.fromarray(build_instance_mask()).save(root / f"gtFine/{scene}_gtFine_instanceIds.png")
        for kind in ("color", "labelIds"):
            write_image(root / f"gtFine/{scene}_gtFine_{kind}.png")
        for beta in ("0.005", "0.01", "0.02") if foggy else ():
            write_image(foggy / f"leftImg8bit_foggy/{scene}_leftImg8bit_foggy_beta_{beta}.png")


def sim10k_cityscapes(root, target):
    write_voc(root / "VOC2012", {"trainval10k": build_scenes("3384645", ["car", "motorbike", "person"])})
    cityscapes(target)


def voc(root):
    for year in ("2007", "2012"):
        write_voc(
            root / f"VOC{year}", {split: build_scenes(year + split, VOC.split()) for split in ("trainval", "test")}
        )
        write(root / f"VOC{year}/ImageSets/Main/cat_trainval.txt", f"{year}trainval_0 -1\n")
        write(root / f"VOC{year}/ImageSets/Layout/trainval.txt", f"{year}trainval_0\n")
        write_image(root / f"VOC{year}/SegmentationClass/{year}trainval_0.png")


def voc_clipart(root, target):
    voc(root)
    write_voc(target, {split: build_scenes(split, VOC.split(), 1) for split in ("train", "test")})


def voc_watercolor(root, target):
    voc(root)
    domains = {split: build_scenes(split, WATERCOLOR) for split in ("train", "test")}
    write_voc(target, domains | {"extra": {"extra_0": [("dog", 0, 0, 1, 1)]}})


MINIATURES = {
    "s-uodac2020": s_uodac2020,
    "diverse-weather": diverse_weather,
    "cityscapes-foggy": cityscapes,
    "sim10k-cityscapes": sim10k_cityscapes,
    "voc-clipart": voc_clipart,
    "voc-watercolor": voc_watercolor,
}
