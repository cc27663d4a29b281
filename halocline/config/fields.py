"""The value types of parameters."""

from datetime import date
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Side = Annotated[int, Field(ge=32, le=8192)]
Text = Annotated[str, Field(min_length=1)]
# YAML reads a directory named 2024 as a number, and one named 2024-05-01 as a date.
Name = Annotated[Text, BeforeValidator(lambda value: str(value) if type(value) in (int, date) else value)]


class Section(BaseModel):
    """A section of params.yaml: immutable, with no type coercion and no unknown keys."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)
