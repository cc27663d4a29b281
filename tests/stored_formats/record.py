"""Record what an earlier version writes: `python tests/stored_formats/record.py COMMIT NAME [KEY=VALUE ...]`.

It runs that commit's stages on its demo scenes, with a tiny timm backbone, and saves the model file,
params.yaml, the test image and the detections of the evaluate stage in the directory NAME beside this script.
The params.yaml of each directory has the values that were used.

a91eac7/project.tar.xz contains the files of that commit's `halocline init`, after smaller sizes were set in params.yaml
and `dvc repro demo` ran. 45f5143/results.tar.xz is that commit's `halocline predict` on image.jpg at the threshold 0.3,
after one `classify` decision and `halocline count`.
"""

import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import timm
import torch
from ruamel.yaml import YAML
from safetensors.torch import save_file

BACKBONE = "test_efficientnet.r160_in1k"
OVERRIDES = f"""
    method=deepall scg.enabled=false demo.images_per_water=6 demo.test_images=1
    detector.backbone={BACKBONE} detector.long_side=192 detector.short_side=144
    detector.fpn_channels=16 detector.head_channels=32 detector.roi_size=3
    train.steps=200 train.lr=0.005 train.warmup_steps=10 train.precision=fp32 evaluate.precision=fp32
"""


def write_random_weights():
    torch.manual_seed(0)
    network = timm.create_model(BACKBONE)
    with torch.no_grad():
        for _ in range(50):  # BatchNorm's statistics are frozen in training, so they must be realistic.
            network(torch.nn.functional.interpolate(torch.randn(4, 3, 8, 8), size=64, mode="bilinear"))
    save_file(network.state_dict(), f"weights/{BACKBONE}.safetensors")


def record_version(commit, output_directory, overrides):
    with tempfile.TemporaryDirectory() as directory:
        archive = subprocess.check_output(["git", "archive", commit])
        subprocess.run(["tar", "-x", "-C", directory], input=archive, check=True)
        os.chdir(directory)
        sys.path.insert(0, directory)
        parser = YAML()
        params = parser.load(Path("params.yaml"))
        for override in overrides:
            key, _, value = override.partition("=")
            section, _, leaf = key.rpartition(".")
            (params[section] if section else params)[leaf] = parser.load(value)
        parser.dump(params, Path("params.yaml"))
        write_random_weights()
        for name in list(parser.load(Path("dvc.yaml"))["stages"])[:-1]:
            runpy.run_module(f"stages.{name}", run_name="__main__")
        output_directory.mkdir(exist_ok=True)
        for path in ("params.yaml", "models/detector.safetensors"):
            shutil.copy(path, output_directory)
        shutil.copy("data/demo/VOC2007/JPEGImages/type7_0000.jpg", output_directory / "image.jpg")
        detections = pd.read_parquet("data/detections/test.parquet").drop(columns="image")
        detections.to_csv(output_directory / "detections.csv", index=False)


if __name__ == "__main__":
    record_version(sys.argv[1], Path(__file__).absolute().parent / sys.argv[2], [*OVERRIDES.split(), *sys.argv[3:]])
