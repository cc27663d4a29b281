"""Read the annotations into tables of images and boxes."""

import hashlib

from halocline.config.schema import Params
from halocline.data.dataset import DataSet
from halocline.data.ingest import ingest
from halocline.pipeline import stage
from halocline.structures.tables import read_images


def main(params: Params) -> None:
    data = params.data
    domains = {"train": data.train, "val": data.val, "test": data.test, "adapt": data.adapt}
    ingest(DataSet.from_params(data), domains, data.classes, stage.TABLES, data.expected_images)
    # Training depends on this hash instead of the table, whose paths change when data.target_root moves.
    adapt_images = read_images(stage.TABLES / "adapt")[["domain", "sha256"]]
    stage.ADAPT_HASH.write_bytes(hashlib.sha256(adapt_images.to_json().encode()).hexdigest().encode())


if __name__ == "__main__":
    stage.run("ingest", main)
