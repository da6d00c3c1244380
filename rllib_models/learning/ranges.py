"""Ranges of settings, from which training draws a scenario for each episode."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from d2d_env.core.plugins import is_import
from d2d_env.core.settings import Settings, SettingsError
from d2d_env.scenario import Scenario, remove_inapplicable
from d2d_env.settings.traffic import Traffic

_MAX_ATTEMPTS = 100  # Draws can contradict each other, as a minimum SINR above the cap does.
_FIXED_SETTINGS = ("preset", "max_cycles", "action_mode", "reward", "positions", "tracks", "gains")


class Range(Settings):
    """A distribution with exactly one field set. An integer setting is drawn as an integer, both bounds included."""

    uniform: tuple[float, float] | None = None
    log: tuple[float, float] | None = None
    choice: tuple[Any, ...] | None = Field(None, min_length=1)

    @model_validator(mode="after")
    def _check_distribution(self) -> Self:
        if [self.uniform, self.log, self.choice].count(None) != 2:
            raise ValueError("give one of uniform: [low, high], log: [low, high] and choice: [a, b, ...]")
        if (bounds := self.uniform or self.log) and not (bounds[0] <= bounds[1] and (self.uniform or bounds[0] > 0)):
            raise ValueError(f"the bounds must be ascending, and be positive for log, not {list(bounds)}")
        if _contains_import(self.choice):
            raise ValueError("a choice cannot name a function")
        return self

    def __str__(self) -> str:
        if self.choice:
            return " or ".join(dict.fromkeys(map(str, self.choice)))
        return "{:g} to {:g}".format(*self.listed_values)

    def __contains__(self, value: Any) -> bool:
        if self.choice:
            return value in self.choice
        return isinstance(value, int | float) and self.listed_values[0] <= value <= self.listed_values[1]

    @property
    def listed_values(self) -> tuple[Any, ...]:
        """The choices, or the two bounds."""
        return self.choice or tuple(int(end) if end.is_integer() else end for end in self.uniform or self.log or ())

    def draw_value(self, rng: np.random.Generator, is_integer: bool) -> Any:
        """Draw one value."""
        if self.choice:
            return self.choice[rng.integers(len(self.choice))]
        low, high = self.uniform or self.log or (0, 0)
        high += is_integer
        value = rng.uniform(low, high) if self.uniform else math.exp(rng.uniform(math.log(low), math.log(high)))
        return math.floor(value + 1e-9) if is_integer else value


def _contains_import(value: Any) -> bool:
    children = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    return is_import(value) or callable(value) or any(map(_contains_import, children))


def _is_integer_setting(key: str) -> bool:
    field = (Traffic if key.startswith("traffic.") else Scenario).model_fields.get(key.removeprefix("traffic."))
    return field is not None and field.annotation in (int, int | None)


def _draw_values(ranges: Mapping[str, Range], rng: np.random.Generator) -> dict[str, Any]:
    return {key: value_range.draw_value(rng, _is_integer_setting(key)) for key, value_range in ranges.items()}


def _apply_values(base: Scenario, values: dict[str, Any]) -> Scenario:
    """Apply drawn values, except those that the others make inapplicable. Drawing again would bias the others."""
    if "max_cycles" in base.model_fields_set:  # An explicit length, as in a stored config, may precede a deadline.
        values = {"max_cycles": base.max_cycles} | values
    try:
        return base.replace(**values)
    except SettingsError:
        applicable = remove_inapplicable(dict(base) | values)
        return base.replace(**{key: value for key, value in values.items() if key in applicable})


def _draw_until_valid(base: Scenario, draw: Callable[[], dict[str, Any]], error_prefix: str) -> Scenario:
    for _ in range(_MAX_ATTEMPTS):
        try:
            return _apply_values(base, draw())
        except SettingsError as error:
            last_error = error
    raise SettingsError(f"{error_prefix}: {last_error}")


def draw_scenario(base: Scenario, ranges: Mapping[str, Range], rng: np.random.Generator) -> Scenario:
    """Draw a value from each range and apply it to `base`. A draw that gives no valid scenario is repeated."""
    return _draw_until_valid(base, partial(_draw_values, ranges, rng), "the ranges give no valid scenario")


def check_ranges(base: Scenario, ranges: Mapping[str, Range]) -> None:
    """Refuse a choice or a bound that gives no valid scenario, and so would never occur in training."""
    if fixed := [key for key in ranges if key in _FIXED_SETTINGS]:
        raise SettingsError(f"{fixed[0]} cannot be drawn from a range")
    if base.traffic is None and any(key.partition(".")[0] == "traffic" for key in ranges):
        raise SettingsError("ranges of traffic need env.traffic too, or the actor would not see its queue")
    rng = np.random.default_rng(0)
    draw_scenario(base, ranges, rng)

    def draw_corner(key: str, value: Any) -> dict[str, Any]:
        """Put each other setting at a bound half of the time: a minimum's highest value may fit only the maximum's."""
        listed = {other: ranges[other].listed_values for other in ranges}
        bounds = {other: values[rng.integers(len(values))] for other, values in listed.items() if rng.random() < 0.5}
        return _draw_values(ranges, rng) | bounds | {key: value}

    for key, value_range in ranges.items():
        for value in value_range.listed_values:
            _draw_until_valid(
                base, partial(draw_corner, key, value), f"ranges.{key}: {value!r:.80} gives no valid scenario"
            )
