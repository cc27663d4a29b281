"""The preset, input size and schedule that init chooses."""

import pandas as pd
import pytest

from halocline.config.data import Data
from halocline.config.methods import METHODS
from halocline.config.presets import load_preset_params
from halocline.methods.registry import check_method
from halocline.project.machine import Machine
from halocline.project.recipe import choose_preset, fit_recipe
from halocline.project.training_time import STEP_GIGAFLOPS, estimate_training_seconds

FAST_CPU = Machine(2, gigaflops=STEP_GIGAFLOPS["frozen_transformer"])  # a megapixel a second: 1,380 in 23 minutes
SLOW_CPU = Machine(2, gigaflops=FAST_CPU.gigaflops / 3)


def create_tables(image_count, box_side):
    images = pd.DataFrame({"width": [1920] * image_count, "height": 1080})
    return images, pd.DataFrame({"image": range(image_count), "x1": 0, "y1": 0, "x2": box_side, "y2": box_side})


@pytest.mark.parametrize(
    ("count", "side", "machine", "expected"),
    [
        (20, 200, FAST_CPU, ("accurate-cpu", 512, 288, 500)),
        (300, 40, FAST_CPU, ("accurate-cpu", 576, 352, 900)),  # 12 × 1920 / 40 = 576
        (5000, 200, FAST_CPU, ("accurate-cpu", 512, 288, 2300)),  # 1380 / (4 × 0.512 × 0.288) = 2,340
        (5000, 200, SLOW_CPU, ("accurate-cpu", 448, 256, 1000)),  # 460 / (4 × 0.448 × 0.256) = 1,003
        (5000, 10, SLOW_CPU, ("accurate-cpu", 608, 352, 500)),  # 640×384 would allow 468 steps
        (5000, 200, Machine(1, gigaflops=1), ("accurate-cpu", 384, 224, 500)),
        (5000, 200, Machine(8, "a GPU", 4), ("accurate-cpu", 512, 288, 15000)),
        (5000, 200, Machine(8, "a GPU", 24), ("accurate", 640, 384, 15000)),
        (20000, 10, Machine(8, "a GPU", 24), ("accurate", 1088, 640, 30000)),
    ],
)
def test_the_recipe_fits_the_machine_and_the_images(count, side, machine, expected):
    preset = choose_preset(machine)
    params = load_preset_params(preset).model_copy(update={"data": Data(train=["a", "b"], val=["c"])})
    values = fit_recipe(params, *create_tables(count, side), machine)
    assert (preset, *values["detector"].values(), values["train"]["steps"]) == expected


@pytest.mark.parametrize("val", [[], ["c"]])
@pytest.mark.parametrize("preset", ["accurate-cpu", "robust"])
@pytest.mark.parametrize("machine", [FAST_CPU, SLOW_CPU])
@pytest.mark.parametrize("side", [10, 200])
def test_a_cpu_trains_for_about_23_minutes_with_or_without_threshold_folds(val, preset, machine, side):
    params = load_preset_params(preset).model_copy(update={"data": Data(train=["a", "b"], val=val)})
    images, boxes = create_tables(5000, side)
    values = fit_recipe(params, images, boxes, machine)
    params = params.model_copy(update={key: getattr(params, key).model_copy(update=values[key]) for key in values})
    assert 20 < estimate_training_seconds(params, images, machine) / 60 <= 23


@pytest.mark.parametrize(("val", "factor"), [(["c"], 1), ([], 2)])
def test_the_expected_time_follows_the_resized_pixels_and_the_folds(val, factor):
    """1,500 steps of four images at 512×288 are 884.736 megapixels."""
    images = pd.DataFrame({"width": [1920, 1080], "height": [1080, 1920]})
    params = load_preset_params("accurate-cpu").model_copy(update={"data": Data(train=["a", "b"], val=val)})
    assert estimate_training_seconds(params, images, FAST_CPU) == pytest.approx(884.736 * factor)


@pytest.mark.parametrize(("adapt", "factor"), [([], 1), (["d"], 2)])
def test_the_expected_time_of_distillation_includes_the_labeller_and_the_target_images(adapt, factor):
    """8,000 images are 1,966.08 megapixels at the labeller's 640×384, and 688.128 at the detector's 384×224."""
    images = pd.DataFrame({"width": [1920], "height": [1080]})
    params = load_preset_params("distilled").model_copy(update={"data": Data(train=["a"], val=["c"], adapt=adapt)})
    seconds = estimate_training_seconds(params, images, Machine(2, gigaflops=1))
    assert seconds == pytest.approx(1966.08 * 700 + factor * 688.128 * (110 + 180))


@pytest.mark.parametrize(
    ("preset", "gigaflops", "expected_seconds"),
    [("accurate", 7000, 2 * 196.608), ("accurate", 1e6, 4000 * 0.014), ("distilled", 1e6, 6000 * 0.014)],
)
def test_the_expected_time_on_a_gpu_has_a_minimum_per_step(preset, gigaflops, expected_seconds):
    """The threshold folds double the detector's 2,000 steps, and the labeller has 2,000 of its own."""
    images = pd.DataFrame({"width": [1920], "height": [1080]})
    params = load_preset_params(preset).model_copy(update={"data": Data(train=["a", "b"])})
    machine = Machine(8, "a GPU", 24, gigaflops)
    assert estimate_training_seconds(params, images, machine) == pytest.approx(expected_seconds)


@pytest.mark.parametrize("method", METHODS)
def test_a_frozen_transformer_has_trainable_maps_for_every_method(method):
    params = load_preset_params("accurate-cpu").model_copy(update={"method": method, "data": Data(adapt=["a"])})
    check_method(params)
    assert params.detector.stages == (8, 16, 32)
