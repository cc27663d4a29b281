"""Detection on a table's images, verified against their hashes and sharded over torchrun's processes."""

from io import BytesIO
from itertools import chain
from pathlib import Path

import pandas as pd
import torch

from halocline.inference.engine import detect_images, plan_batches
from halocline.io.hashing import ImageHashVerifier
from halocline.modeling.detector import Detector
from halocline.runtime import distributed
from halocline.runtime.prefetch import prefetch


def detect_sharded(
    detector: Detector, root: Path, images: pd.DataFrame, device: torch.device, precision: str
) -> pd.DataFrame:
    """Return the result of `detect_images` in every process.

    Whole batches are assigned round-robin, so each image is in the same batch as in a single process.
    """
    world_size = distributed.get_world_size()
    batches = plan_batches(detector, images, device)[distributed.get_rank() :: world_size]
    verifier = ImageHashVerifier(root, images["path"], images["sha256"])
    list(prefetch(verifier.check, chain.from_iterable(batches)))
    detections = detect_images(detector, root, images, device, precision, batches)
    if world_size == 1:
        return detections
    shards = distributed.gather_bytes(detections.to_parquet(index=False))
    merged = pd.concat(pd.read_parquet(BytesIO(shard)) for shard in shards)
    return merged.sort_values("image", kind="stable", ignore_index=True)
