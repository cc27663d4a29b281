"""Train in this process, without DVC, for measurements that need many short runs."""

import gc
import sys
from contextlib import redirect_stdout

import pandas as pd

from halocline.config.schema import Params
from halocline.data.dataset import DataSet
from halocline.data.reading import Reading, read_tables
from halocline.methods.registry import find_component_requiring
from halocline.modeling.detector import Detector
from halocline.pipeline import stage
from halocline.style.views import sample_views
from halocline.training.run import TrainingInputs, train


def read_training_data(params: Params) -> Reading:
    """Read `data.train`, and the images of `data.adapt`. No other label is opened."""
    data = params.data
    data_set = DataSet.from_params(data)
    return read_tables(data_set, {"train": data.train, "adapt": data.adapt}, data.classes)


def train_in_process(params: Params, data: Reading) -> tuple[Detector, pd.DataFrame]:
    """Return the trained detector and its logged losses. `dsp` reads the working directory's domain labels."""
    gc.collect()  # An earlier run's CUDA graphs must not be destroyed during a capture.
    split = data.splits["train"]
    adapt = data.splits["adapt"] if find_component_requiring(params, "target_images") else None
    views = sample_views(split.images, params.scg, params.seed)
    with redirect_stdout(sys.stderr):
        detector, _, losses = train(params, TrainingInputs(split, data.classes, views, adapt, stage.DOMAIN_LABELS))
    return detector.eval(), losses
