"""The base class of every settings model: typed, immutable, with short error messages."""

from collections.abc import Mapping
from difflib import get_close_matches
from numbers import Integral
from types import UnionType
from typing import Annotated, Any, Self, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator


class SettingsError(ValueError):
    """A setting is unknown, out of range, inconsistent with another, or without effect."""


class Settings(BaseModel):
    """Immutable settings. Build them with `parse`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any], context: Any = None) -> Self:
        """Validate `values`, a mapping from setting names to values. `context` is passed to pydantic's validators.

        Raises:
            SettingsError: With one line per invalid setting.
        """
        try:
            return cls.model_validate(values, context=context)
        except ValidationError as error:
            raise SettingsError("\n".join(map(_format_error, error.errors()))) from None

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        for key, value in values.items():
            if key not in cls.model_fields:
                raise ValueError(f"unknown setting {key!r}; {suggest_name(str(key), list(cls.model_fields))}")
            if isinstance(value, bool) and _is_number(cls.model_fields[key].annotation):
                raise ValueError(f"{key} must be a number, not {value}")
        return values


def _is_number(annotation: Any) -> bool:
    if get_origin(annotation) in (Annotated, Union, UnionType):
        return _is_number(get_args(annotation)[0])
    return annotation in (int, float)


def is_count(value: object) -> bool:
    """Return whether `value` is an integer of at least 1, and not `True`."""
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1


def require_ordered(settings: Settings, low: str, high: str) -> None:
    """Raise a `ValueError` if the field `low` exceeds the field `high`. None passes."""
    low_value, high_value = getattr(settings, low), getattr(settings, high)
    if low_value is not None and high_value is not None and low_value > high_value:
        raise ValueError(f"{low} ({low_value}) exceeds {high} ({high_value})")


def suggest_name(name: str, known: list[str]) -> str:
    """Return a hint that names the closest of the `known` names, or all of them if none is close."""
    nearest = get_close_matches(name.lower(), known, n=1, cutoff=0.5)
    return f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(known)}"


def _format_error(error: Mapping[str, Any]) -> str:
    location = ".".join(map(str, error["loc"]))
    if error["type"] == "value_error":
        message = str(error["ctx"]["error"])
    else:
        message = f"{error['msg'][0].lower()}{error['msg'][1:]} (got {error['input']!r:.80})"
    return f"{location}: {message}" if location else message
