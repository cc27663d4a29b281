"""IterNorm (Huang et al., 2019): batch whitening by Newton's iteration. It has a layer, and no loss."""

from typing import Any

from halocline.config import schema
from halocline.methods.normalisation import Normalisation
from halocline.registry import register_component


@register_component("iternorm", order=22)
class IterNorm(Normalisation):
    layer_name = "iterative_normalisation"

    @classmethod
    def declare_layers(cls, options: schema.IterNorm) -> dict[str, dict[str, Any]]:
        return {cls.layer_name: options.model_dump()}
