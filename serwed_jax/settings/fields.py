"""Field types for settings, and the annotations that give a setting its role."""

from dataclasses import dataclass
from enum import Enum
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainSerializer, WrapValidator

MAX_STEPS = 2**31 - 1
MAX_SEED = 2**32 - 1


class Role(Enum):
    """How a setting is treated after a run has started. Each value is the text of the settings reference."""

    EXECUTION = "may change on resume"
    INHERITED = "must equal the parent run's"
    SAMPLER = "may be overridden when sampling"


@dataclass(frozen=True)
class Added:
    """Marks a setting that a release lacked. Runs and studies of that release load with `legacy_value`."""

    legacy_value: Any


def _parse_list(value: Any) -> Any:
    """Parse `48,96`, `48` and `wind` as lists."""
    if isinstance(value, str):
        return value if value in ("auto", "contexts") else [item.strip() for item in value.split(",") if item.strip()]
    return [value] if isinstance(value, int) else value


AS_LIST = BeforeValidator(_parse_list)
# Accepts "auto" until `resolve_auto_settings` replaces it, so that later code is typed with the resolved type alone.
OR_AUTO = (
    WrapValidator(lambda value, validate: value if value == "auto" else validate(value)),
    PlainSerializer(lambda value: value),
)

Count = Annotated[int, Field(ge=1, le=MAX_STEPS)]
Seed = Annotated[int, Field(ge=0, le=MAX_SEED)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
Names = Annotated[Literal["auto"] | tuple[str, ...], AS_LIST]
Width = Annotated[int, Field(ge=8, le=4096, multiple_of=8)]
