"""The `data` section of params.yaml."""

from collections import Counter
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from halocline.config.fields import Name, Section, Text

DEMO_ROOT = "data/demo"  # the prepare stage generates scenes here if the directory does not exist
UNSET_TARGET_ROOT = "data/none"  # DVC requires every dependency to exist, so the prepare stage creates this directory


def _convert_to_pairs(value: Any) -> Any:
    """Convert a mapping to a list of pairs, which `dvc exp run -S` and presets replace instead of merging."""
    if value is None:
        return []
    pairs = [list(pair) for pair in value.items()] if isinstance(value, dict) else value
    if not isinstance(pairs, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise ValueError(f"{value!r} must be a list of pairs, such as [[a, b], [c, d]]")
    return pairs


class Data(Section):
    root: Text = DEMO_ROOT
    target_root: Text = UNSET_TARGET_ROOT
    classes: Annotated[list[Name], Field(min_length=1)] | None = None
    train: Annotated[list[Name], Field(min_length=1)] = [f"type{number}" for number in range(1, 7)]
    val: list[Name] = []
    test: Annotated[list[Name], Field(min_length=1)] = ["type7"]
    adapt: list[Name] = []
    unlabelled_as_empty: bool = False
    splits: Text = "splits"
    rename: Annotated[list[list[Name | None]], BeforeValidator(_convert_to_pairs)] = []
    expected_images: Annotated[list[list[Any]], BeforeValidator(_convert_to_pairs)] = []

    @field_validator("expected_images")
    @classmethod
    def _validate_expected_images(cls, pairs: list[list[Any]]) -> list[list[Any]]:
        for name, count in pairs:
            if type(name) not in (str, int) or type(count) is not int:
                raise ValueError(f"{[name, count]!r} must be a domain and its number of images, such as [type7, 797]")
        return [[str(name), count] for name, count in pairs]

    @field_validator("rename")
    @classmethod
    def _validate_rename(cls, pairs: list[list[str | None]]) -> list[list[str | None]]:
        if any(old_name is None for old_name, _ in pairs):
            raise ValueError("a pair starts with null; write the old name first, then the new one or null")
        return pairs

    @model_validator(mode="after")
    def _validate_unique_domains(self) -> Self:
        for name, count in Counter([*self.train, *self.val, *self.test]).items():
            if count > 1:
                raise ValueError(f"the domain {name!r} is listed twice among train, val and test; list it once")
        return self
