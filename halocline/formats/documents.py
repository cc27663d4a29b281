"""Parse XML and JSON within the limits. Every function raises ValueError with the cause if its input is invalid."""

import json
import reprlib
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from halocline.config import limits

_Model = TypeVar("_Model", bound=BaseModel)


class JsonModel(BaseModel):
    """A JSON object whose text fields are stripped and accept numbers. Unknown keys are ignored."""

    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)


def parse_json(content: bytes | str, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    try:
        return json.loads(content, object_hook=object_hook)
    except ValueError as error:
        raise ValueError(f"not valid JSON: {error}") from error
    except RecursionError:
        raise ValueError("nested deeper than the limit of the JSON parser") from None


def validate_json(value: Any, model: type[_Model], location: str = "") -> _Model:
    """Validate `value`, which is at `location` in its document, such as `annotations[3]`."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        keys = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in first["loc"][:6])
        found = "" if first["type"] == "missing" else f", found {reprlib.repr(first['input']):.60}"
        raise ValueError(f"{(location + keys).lstrip('.') or 'the top level'}: {first['msg']}{found}") from None


def parse_json_cell(cell: str, value_type: Any, column_name: str) -> Any:
    """Parse the JSON in a cell of a table, and validate it as `value_type`, such as `list[float]`."""
    try:
        return _get_type_adapter(value_type).validate_json(cell)
    except ValidationError as error:
        raise ValueError(f"{column_name} is {cell[:60]!r}: {error.errors()[0]['msg']}") from None


@cache
def _get_type_adapter(value_type: Any) -> TypeAdapter:
    return TypeAdapter(value_type)


def parse_xml(content: bytes, root_tag: str) -> Element:
    """Return the root element, with every tag in lower case. A declared entity is an error."""
    builder = TreeBuilder()
    parser = expat.ParserCreate()
    depth = 0

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        if depth == 0 and tag.lower() != root_tag:
            raise ValueError(f"its root is <{tag}>, not <{root_tag}>")
        if (depth := depth + 1) > limits.MAX_NESTING_DEPTH:
            raise ValueError(f"it is nested deeper than the limit of {limits.MAX_NESTING_DEPTH} levels")
        builder.start(tag.lower(), attributes)

    def end_element(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag.lower())

    def reject_entity(name: str, *_: object) -> None:
        raise ValueError(f"it uses the XML entity {name}, and entities are not expanded")

    parser.StartElementHandler = start_element
    parser.EndElementHandler = end_element
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = reject_entity
    parser.specified_attributes = True  # a default from the DTD would be copied into every element
    try:
        parser.Parse(content.lstrip(), True)
    except (expat.ExpatError, LookupError) as error:
        raise ValueError(error) from error
    return builder.close()


def parse_number(text: str | None, field_name: str) -> float:
    try:
        return float(text or "")
    except ValueError:
        raise ValueError(f"{field_name} is {(text or '').strip()[:60]!r}, not a number") from None
