"""Resolve `detector.backbone` to a registered backbone. This module does not import torch."""

from fnmatch import fnmatchcase

from halocline.registry import BACKBONES, Entry

TIMM_BACKBONE = "timm"


def find_backbone_entry(name: str) -> Entry | None:
    """Return the entry registered as `name`, else the one with the longest matching pattern.

    None means that `name` is a plain timm model, which the entry TIMM_BACKBONE builds.
    """
    entries = {key: entry for key, entry in BACKBONES.entries.items() if key != TIMM_BACKBONE}
    if name in entries:
        return entries[name]
    matches = [
        (len(pattern), key)
        for key, entry in entries.items()
        for pattern in entry.attributes.get("patterns", ())
        if fnmatchcase(name, pattern)
    ]
    return entries[max(matches)[1]] if matches else None
