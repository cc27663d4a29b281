"""Instantiate the components that the parameters select."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from halocline.config.schema import Params
from halocline.methods.augmentations.scg import Scg
from halocline.methods.component import Component, TrainingContext
from halocline.methods.registry import list_component_names
from halocline.registry import COMPONENTS


def collect_layers(params: Params) -> dict[str, dict[str, Any]]:
    """Return the `layers` argument of `Detector`: what the selected components declare, in their order."""
    layers: dict[str, dict[str, Any]] = {}
    for name in list_component_names(params):
        layers |= COMPONENTS.load(name).declare_layers(getattr(params, name, None))
    return layers


def build_components(context: TrainingContext, omitted_names: Collection[str] = ()) -> list[Component]:
    """Return the components in execution order. SCG* comes first, for any method, if the table has restyled views."""
    components: list[Component] = [Scg(context)] if context.views["view"].any() else []
    for name in list_component_names(context.params):
        if name not in omitted_names:
            components.append(COMPONENTS.load(name)(replace(context, options=getattr(context.params, name, None))))
    return components
