"""The selected components, and their requirements. This module does not import torch.

`@register_component(name, ...)` takes these attributes:

- `order`: components run in ascending order, and by name within one order.
- `requires`: any of REQUIREMENTS.
- `options`: the sections of params.yaml that the component reads. The default is the section with its name.
"""

from halocline.config.methods import list_method_components
from halocline.config.schema import Params
from halocline.errors import HaloclineError
from halocline.registry import ARCHITECTURES, COMPONENTS

REQUIREMENTS = (
    "domain_labels",  # DSP's soft domain labels
    "named_domains",  # at least two domains in data.train
    "target_images",  # the unlabelled images of data.adapt, as `Batch.adapt`
    "labeller",  # a trained detector, and its boxes on any images of data.adapt, as `Batch.adapt_targets`
    "roi_head",  # an architecture that provides `Features.instances`
    "trainable_stage",  # a backbone stage that is not frozen
    "three_stages",  # three such stages
)
DEFAULT_ORDER = 50


def list_component_names(params: Params) -> list[str]:
    """Return the names of the selected components in execution order, whatever their order in `extras`."""
    names = {*list_method_components(params.method), *params.extras}
    return sorted(names, key=lambda name: (COMPONENTS.entries[name].attributes.get("order", DEFAULT_ORDER), name))


def list_option_sections(name: str) -> tuple[str, ...]:
    """Return the sections of params.yaml that the component `name` reads."""
    return tuple(COMPONENTS.entries[name].attributes.get("options", (name,)))


def find_component_requiring(params: Params, requirement: str) -> str | None:
    """Return the name of the first selected component that declares `requirement`, one of REQUIREMENTS."""
    return next((name for name in list_component_names(params) if requirement in _list_requirements(name)), None)


def check_method(params: Params) -> None:
    """Raise HaloclineError for parameters with which a selected component cannot run, or would have no effect."""
    for name in list_component_names(params):
        if unknown := [requirement for requirement in _list_requirements(name) if requirement not in REQUIREMENTS]:
            raise HaloclineError(
                f"{COMPONENTS.entries[name].module} registers {name} with requires={unknown[0]!r}. "
                f"Use a tuple of {', '.join(REQUIREMENTS)}."
            )
        if problem := _find_unmet_requirement(params, name):
            raise HaloclineError(f"params.yaml: {problem}.")
    if find_component_requiring(params, "labeller"):
        for name in params.labeller.extras:
            if requirements := _list_requirements(name):
                raise HaloclineError(
                    f"params.yaml: {name} requires {requirements[0]}, which the labeller's training does not provide. "
                    "Remove it from labeller.extras."
                )


def _list_requirements(name: str) -> tuple[str, ...]:
    requirements = COMPONENTS.entries[name].attributes.get("requires", ())
    return (requirements,) if isinstance(requirements, str) else tuple(requirements)


def _find_unmet_requirement(params: Params, name: str) -> str | None:
    requirements = _list_requirements(name)
    detector = params.detector
    architecture = ARCHITECTURES.entries[detector.architecture].attributes
    deepest_stride = architecture.get("deepest_stride", 32)
    if "target_images" in requirements and not params.data.adapt:
        return f"{name} needs images of the target domain. List a domain or a directory of images in data.adapt"
    if "named_domains" in requirements and len(params.data.train) < 2:
        return f"{name} needs at least two domains in data.train. List more, or use dsp, which needs none named"
    if "roi_head" in requirements and not architecture.get("roi_head"):
        return (
            f"{name} needs Faster R-CNN's RoI head, so it cannot run on {detector.architecture}. "
            "Set detector.architecture to faster_rcnn, or use swda"
        )
    if name == "swda" and params.swda.context and not architecture.get("roi_head"):
        return f"swda.context needs Faster R-CNN's RoI head, which {detector.architecture} lacks. Set it to false"
    if "three_stages" in requirements and detector.stages[2] > deepest_stride:
        return f"{name} aligns three stages that train. Lower detector.frozen_stride to {deepest_stride // 8}"
    if "trainable_stage" in requirements and detector.stages[0] > deepest_stride:
        return f"{name} needs a stage of the backbone that trains. Lower detector.frozen_stride"
    if "domain_adversary" not in list_option_sections(name):
        return None
    stride = params.domain_adversary.stride
    if not detector.frozen_map_stride < stride <= deepest_stride:
        return (
            f"domain_adversary.stride is {stride}, but the backbone is frozen up to {detector.frozen_stride} and ends "
            f"at {deepest_stride}, so the discriminator could change nothing. Choose a stride that trains"
        )
    return None
