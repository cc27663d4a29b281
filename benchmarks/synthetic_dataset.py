"""Data sets of any image count and size, generated from the demo scenes."""

import json
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

from halocline.data.synthetic.scene import HEIGHT, WIDTH, draw_scene
from halocline.data.synthetic.water import WATERS, render_underwater

DISTINCT_SCENE_COUNT = 60


def write_dataset(root: Path, size: tuple[int, int], image_counts: dict[str, int]) -> dict[str, object]:
    """Write one COCO directory per role in `image_counts`, and return the `data` parameters.

    `size` is (width, height). Scenes repeat, with different trailing bytes so that no two files are equal. Added noise
    gives the files the byte size of photographs.
    """
    rng = np.random.default_rng(0)
    waters = list(WATERS.values())
    scale = np.tile(np.divide(size, (WIDTH, HEIGHT)), 2)
    noise = rng.normal(0, 5, (size[1], size[0], 1)).astype(np.float32)
    scenes = []
    for index in range(min(DISTINCT_SCENE_COUNT, max(image_counts.values()))):
        scene, objects = draw_scene(rng)
        pixels = np.asarray(render_underwater(rng, scene, waters[index % len(waters)]).resize(size)) + noise
        jpeg = BytesIO()
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(jpeg, "JPEG", quality=90)
        scenes.append((jpeg.getvalue(), [(name, (scale * box).tolist()) for name, box in objects]))

    class_names = sorted({name for _, objects in scenes for name, _ in objects})
    for role, image_count in image_counts.items():
        (root / role).mkdir(parents=True)
        annotations = []
        for index in range(image_count):
            content, boxes = scenes[index % len(scenes)]
            (root / role / f"{index}.jpg").write_bytes(content + f"{role}{index}".encode())
            annotations += [
                {"image_id": index, "category_id": class_names.index(name), "bbox": [x1, y1, x2 - x1, y2 - y1]}
                for name, (x1, y1, x2, y2) in boxes
            ]
        coco = {
            "images": [{"id": index, "file_name": f"{index}.jpg"} for index in range(image_count)],
            "categories": [{"id": index, "name": name} for index, name in enumerate(class_names)],
            "annotations": annotations,
        }
        (root / role / "annotations.json").write_text(json.dumps(coco))
    return {"root": str(root), "classes": None} | {role: [role] for role in image_counts}
