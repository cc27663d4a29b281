"""Switchable Whitening (Pan et al., 2019): IterNorm on a learned mixture of the batch's and the image's moments."""

from halocline.methods.iternorm import IterNorm
from halocline.registry import register_component


@register_component("sw", order=24)
class SwitchableWhitening(IterNorm):
    layer_name = "switchable_whitening"
