"""One contract for every method and extra."""

import math
import sys
from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from halocline.config.methods import METHODS
from halocline.config.schema import Params
from halocline.errors import HaloclineError
from halocline.methods.registry import check_method
from halocline.modeling.metadata import TrainingMetadata
from halocline.modeling.serialization import load_model, save_model
from halocline.runtime.devices import autocast
from halocline.runtime.torch_internals import list_tensors, map_tensors
from halocline.training.step import compute_step_losses
from tests.helpers.components import BASELINES, EXTRAS, TINY_TRANSFORMER, build_detector_and_components
from tests.helpers.processes import SMALL_DETECTOR, write_small_weights
from tests.helpers.scenes import sample_batch, sample_scenes

pytestmark = pytest.mark.integration

SINGLE_SCALE = {"architecture": "faster_rcnn_single", "frozen_stride": 2}
CASES = {name: {"method": name} for name in METHODS} | {
    "wst_bsr": {"method": "wst_bsr", "wst_bsr": {"start": 0, "threshold": 0}},
    "swda with context": {"method": "swda", "swda": {"context": True}},
    "meaa as coded": {"method": "meaa", "meaa": {"variant": "code"}},
    "meaa without luaa": {"method": "meaa", "meaa": {"luaa": False}},
    "meaa without muca": {"method": "meaa", "meaa": {"muca": False, "residual": True}},
    "meaa at one scale": {"method": "meaa", "detector": SINGLE_SCALE},
    "swda on retinanet": {"method": "swda", "detector": {"architecture": "retinanet"}},
    "meaa on a transformer": {"method": "meaa", "extras": ["ibn"], "detector": {"backbone": TINY_TRANSFORMER}},
    "baselines together": {"method": "dd_mrl", "extras": ["teacher", "sw", "htcn", "dmcl", "ciddg", "scda"]},
    "every extra": {"method": "meaa", "extras": ["domain_adversary", *EXTRAS]},
}
# The factor by which gradient reversal multiplies a loss's backbone gradient at progress 0.2. It is 1 for other losses.
RAMPED_LOSSES = "domain named_domain smoothed_domain dg_yolo_domain ciddg_conditional ciddg_normalised"
REVERSED_LOSSES = (
    "da_image da_instance swda_local swda_global meaa_pixel meaa_middle meaa_high meaa_instance meaa_context "
    "mrl_cell htcn_pixel htcn_middle htcn_high htcn_instance ccr_instance bsr_background"
)
GRADIENT_FACTORS = dict.fromkeys(RAMPED_LOSSES.split(), -math.tanh(1)) | dict.fromkeys(REVERSED_LOSSES.split(), -1)
GRADIENT_FACTORS |= dict.fromkeys(["maf_low", "maf_middle", "maf_high"], -0.1)
GRADIENT_FACTORS |= dict.fromkeys(["scda_discriminators", "scda_weighting", "scda_decoders"], 0)
# test_baselines.py checks maf_instance, whose factor differs by region.
UNCHECKED_LOSSES = ("rpn_class", "rpn_box", "roi_box", "meaa_stuck", "maf_instance")


@pytest.fixture(scope="module", params=CASES)
def prototype(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("case")
    write_small_weights(directory)
    values = CASES[request.param]
    detector = SMALL_DETECTOR | {"head_channels": 64} | values.get("detector", {})
    return request.param, build_detector_and_components(directory, **values | {"detector": detector})


@pytest.fixture
def case(prototype):
    """A copy for each test, which may change it."""
    name, modules = prototype
    detector, components = deepcopy(modules)
    torch.manual_seed(0)
    return name, detector, components, nn.ModuleList([detector, *components]).train()


@pytest.mark.parametrize("shapes", [[(64, 96, 3, 1)], [(64, 96, 0, 0), (40, 33, 0, 0)]], ids=["one image", "no boxes"])
def test_every_weight_gets_a_finite_gradient(case, shapes):
    name, detector, components, model = case
    losses, _ = compute_step_losses(detector, components, sample_batch(*shapes))
    sum(losses.values()).backward()
    assert (len(losses) > 4) == (name not in ("deepall", "mixup", "ibn", "iternorm", "sw", "swda on retinanet"))
    for key, weight in model.named_parameters():
        assert not weight.requires_grad or weight.grad.isfinite().all(), key


def test_only_adversarial_losses_have_reversed_backbone_gradients(case, monkeypatch):
    name, detector, components, model = case
    state = deepcopy(model.state_dict())
    parameters = [weight for weight in detector.backbone.parameters() if weight.requires_grad]

    def compute_gradients():
        model.load_state_dict(state)
        torch.manual_seed(0)
        losses, _ = compute_step_losses(
            detector, components, sample_batch((64, 64, 2, 0), (64, 64, 1, 0), progress=0.2)
        )
        by_loss = {
            key: torch.autograd.grad(loss, parameters, retain_graph=True, materialize_grads=True)
            for key, loss in losses.items()
            if key not in UNCHECKED_LOSSES
        }
        return {key: torch.cat([part.flatten() for part in parts]) for key, parts in by_loss.items()}

    if name in ("every extra", "baselines together"):
        pytest.skip("other cases have the same losses")
    actual = compute_gradients()
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("halocline.methods.") and hasattr(module, "reverse_gradient"):
            monkeypatch.setattr(module, "reverse_gradient", lambda inputs, factor=1: inputs)
    for key, plain in compute_gradients().items():
        factor = GRADIENT_FACTORS.get(key, 1)
        if factor == 0 or (name, key) == ("meaa as coded", "meaa_context"):
            assert not actual[key].any()
            continue
        assert plain.norm() > 0, key
        assert (actual[key] - factor * plain).norm() <= 1e-3 * plain.norm(), key


def test_the_losses_are_finite_float32_under_autocast(case):
    name, detector, components, _ = case
    if name not in (*BASELINES, "swda with context"):
        pytest.skip("tests/training covers the other methods in bf16")
    with autocast(torch.device("cpu"), "bf16"):
        losses, _ = compute_step_losses(detector, components, sample_batch((32, 32, 2, 0)))
    assert all(loss.dtype == torch.float32 and loss.isfinite() for loss in losses.values())


def test_the_saved_model_detects_the_same(case, tmp_path):
    _, detector, _, _ = case
    save_model(
        tmp_path / "model", detector, TrainingMetadata(method="any", components=[], seed=0, steps=1, precision="fp32")
    )
    images, _ = sample_scenes((64, 96, 0, 0))
    (expected,) = detector.eval().detect_objects(images)
    assert len(expected.boxes) > 0
    torch.testing.assert_close(load_model(tmp_path / "model")[0].detect_objects(images)[0], expected, rtol=0, atol=0)


class RejectHostTensors(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        tensors = list_tensors((args, kwargs, result))
        assert not any(tensor.is_cpu and tensor.dim() for tensor in tensors), operation
        return result


def test_a_step_needs_no_device_synchronisation(case):
    """Tensors on the meta device have no values, so reading one fails."""
    name, detector, components, model = case
    if (
        name in ("deepall", "dann", "els", "ibn", "swda", "meaa")
        or " on " in name
        or " without " in name
        or " at " in name
    ):
        pytest.skip("another case runs the same operations, or they are mmdet's own")
    model.to("meta")
    batch = map_tensors(lambda values: values.to("meta"), sample_batch((64, 96, 3, 1), (40, 33, 0, 0)))
    compute_step_losses(detector, components, batch)  # fills the caches
    with RejectHostTensors():
        compute_step_losses(detector, components, batch)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"method": "meaa"}, "meaa needs images of the target domain"),
        ({"method": "els", "data": {"train": ["a"]}}, "els needs at least two domains"),
        ({"method": "da_faster", "data": {"adapt": ["a"]}, "detector": {"architecture": "atss"}}, "cannot run on atss"),
        ({"method": "swda", "data": {"adapt": ["a"]}, "detector": {"frozen_stride": 8}}, "frozen_stride to 4"),
        (
            {
                "method": "swda",
                "swda": {"context": True},
                "data": {"adapt": ["a"]},
                "detector": {"architecture": "atss"},
            },
            "swda.context needs",
        ),
        ({"method": "dsp", "detector": {"frozen_stride": 8}}, "could change nothing"),
    ],
)
def test_an_unmet_requirement_is_named(values, message):
    check_method(Params.model_validate(values | {"method": "deepall"}))
    with pytest.raises(HaloclineError, match=message):
        check_method(Params.model_validate(values))
