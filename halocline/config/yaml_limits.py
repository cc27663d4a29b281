"""Reject YAML that would be slow to load or, with its aliases expanded, to print."""

from ruamel.yaml import YAML, YAMLError, events

MAX_YAML_BYTES = 1_000_000
MAX_YAML_DEPTH = 100
MAX_YAML_VALUES = 200_000  # with aliases expanded
# Besides its own error, the parser raises these for an invalid date, escape, version, tag or key.
YAML_ERRORS = (YAMLError, ValueError, TypeError, LookupError, AssertionError, AttributeError, OverflowError)


def check_yaml(data: bytes) -> None:
    """Raise YAMLError if the document exceeds a limit, or cannot be parsed."""
    if len(data) > MAX_YAML_BYTES:
        raise YAMLError(f"it is larger than the limit of {MAX_YAML_BYTES:,} bytes")
    value_count = 0
    anchor_sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    for event in YAML(typ="safe", pure=True).parse(data):
        if isinstance(event, events.AliasEvent):
            value_count += anchor_sizes.get(event.anchor, 1)
        elif isinstance(event, events.CollectionStartEvent):
            open_collections.append((event.anchor, value_count))
            anchor_sizes[event.anchor] = MAX_YAML_VALUES  # an alias inside its own anchor expands infinitely
            value_count += 1
        elif isinstance(event, events.CollectionEndEvent):
            anchor, start_count = open_collections.pop()
            anchor_sizes[anchor] = value_count - start_count
        else:
            value_count += 1
        if len(open_collections) > MAX_YAML_DEPTH:
            raise YAMLError(f"it is nested deeper than the limit of {MAX_YAML_DEPTH} levels")
        if value_count > MAX_YAML_VALUES:
            raise YAMLError(f"it expands to more than the limit of {MAX_YAML_VALUES:,} values")
