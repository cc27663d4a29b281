"""Per-image colour standardisation, which is a layer of the saved model."""

from typing import Any

from halocline.methods.component import Component
from halocline.registry import register_component


@register_component("colour_norm", order=10, options=())
class ColourNorm(Component):
    @classmethod
    def declare_layers(cls, options: Any) -> dict[str, dict[str, Any]]:
        return {"colour_norm": {}}
