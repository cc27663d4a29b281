"""Convert the metadata of model formats 1 and 2 to the current schema. No tensor changes."""

from typing import Any

from halocline.config import schema
from halocline.config.backbones import TIMM_BACKBONE
from halocline.config.fields import Section


class Format2Parts(Section):
    """Format 2's fixed set of layers. Format 1 has none."""

    colour_norm: bool = False
    instance_norm: bool = False
    attention: schema.Variant | None = None
    residual_attention: bool = False
    context: schema.Variant | None = None


def migrate_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    """Return `metadata` in the current schema. `format_version` keeps the file's value."""
    if metadata.get("format_version") not in (1, 2):
        return metadata
    metadata = dict(metadata)
    parts = Format2Parts.model_validate(metadata.pop("parts", {}))
    candidates = [
        (parts.colour_norm, "colour_norm", {}),
        (parts.instance_norm, "instance_norm", {}),
        (parts.attention, "entropy_attention", {"variant": parts.attention, "residual": parts.residual_attention}),
        (parts.context, "entropy_context", {"variant": parts.context}),
    ]
    layers = [{"name": name, "options": options} for is_present, name, options in candidates if is_present]
    has_background_logit = metadata["detector"].get("architecture") in ("retinanet", "atss", "rtmdet")
    return metadata | {"backbone": TIMM_BACKBONE, "layers": layers, "has_background_logit": has_background_logit}
