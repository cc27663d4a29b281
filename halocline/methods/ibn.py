"""IBN-Net, variant b. The normalisation is a layer of the saved model, which this component initialises."""

from typing import Any

from halocline.methods.normalisation import Normalisation
from halocline.registry import register_component


@register_component("ibn", order=20, options=())
class Ibn(Normalisation):
    layer_name = "instance_norm"

    @classmethod
    def declare_layers(cls, options: Any) -> dict[str, dict[str, Any]]:
        return {cls.layer_name: {}}
