"""Label the images of data.adapt with the labeller."""

from pathlib import Path

from halocline.config.schema import Params
from halocline.pipeline import stage


def main(params: Params) -> None:
    # A skipped stage does not need these imports, which take seconds.
    from halocline.inference.sharded import detect_sharded
    from halocline.methods.pseudo_labels import build_pseudo_label_split
    from halocline.modeling.serialization import load_model
    from halocline.runtime.devices import choose_device, choose_precision
    from halocline.runtime.distributed import is_main_process
    from halocline.structures.tables import read_images

    images = read_images(stage.TABLES / "adapt")
    labeller, metadata = load_model(stage.LABELLER)
    device = choose_device()
    precision = choose_precision("auto", device) if metadata.training.precision == "bf16" else "fp32"
    detections = detect_sharded(labeller, Path(params.data.root), images, device, precision)
    if is_main_process():
        boxes = build_pseudo_label_split(images, detections, len(labeller.classes), params.adapt_labels).boxes
        boxes.to_parquet(stage.ADAPT_LABELS, index=False)
        print(f"{(~boxes['difficult']).sum():,} labels and {boxes['difficult'].sum():,} ignored boxes")


if __name__ == "__main__":
    stage.run("adapt_labels", main, distributed=True)
