"""The named methods, each of which is a list of registered components."""

from halocline.registry import COMPONENTS

METHODS: dict[str, list[str]] = {
    "deepall": [],
    "dsp": ["domain_adversary"],
    "dann": ["dann"],
    "els": ["els"],
    "mixup": ["mixup"],
    "jigen": ["jigen"],
    "ibn": ["ibn"],
    "dmcl": ["dmcl"],
    "dg_yolo": ["dg_yolo"],
    "ciddg": ["ciddg"],
    "iternorm": ["iternorm"],
    "sw": ["sw"],
    "isw": ["isw"],
    "da_faster": ["da_faster"],
    "swda": ["swda"],
    "maf": ["maf"],
    "scda": ["scda"],
    "dd_mrl": ["dd_mrl"],
    "htcn": ["htcn"],
    "icr_ccr": ["icr_ccr"],
    "wst_bsr": ["wst_bsr"],
    "meaa": ["meaa"],
}


def list_method_names() -> list[str]:
    """Return the valid values of `method`: those of METHODS, and the components of the imported plug-ins."""
    return [*METHODS, *(name for name, entry in COMPONENTS.entries.items() if not entry.is_builtin)]


def list_method_components(method: str) -> list[str]:
    """Return the components of `method`. A plug-in's component is a method that consists of itself."""
    return METHODS.get(method, [method])
