"""The path-loss setting: its validation, and the function that it selects."""

import inspect
import math
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, create_model

from d2d_env.core.plugins import Function, is_user_function, load_function
from d2d_env.core.settings import Settings, suggest_name
from d2d_env.radio.pathloss_models import MODELS, DistanceFunction, Link, Model, compute_free_space_db

Draw = Callable[[], np.ndarray]
"""Returns a uniform number in (0, 1] for each distance. The numbers are constant within an episode."""

PathLoss = Callable[[np.ndarray, Draw], np.ndarray]
"""Losses in dB at horizontal distances in metres. Only a model with a random line of sight calls the `Draw`."""


@cache
def _build_parameter_model(function: Function) -> type[Settings]:
    parameters = inspect.signature(function, eval_str=True).parameters.values()
    fields: dict[str, Any] = {
        parameter.name: (parameter.annotation, ... if parameter.default is parameter.empty else parameter.default)
        for parameter in parameters
        if parameter.kind is parameter.KEYWORD_ONLY
    }
    return create_model(function.__name__, __base__=Settings, extrapolate=(bool, False), **fields)


def _parse_setting(setting: Any) -> tuple[str, dict[str, Any]]:
    """Return the model's name, and the validated parameters that were given with it."""
    values = dict(setting) if isinstance(setting, Mapping) else {"model": setting}
    name = values.pop("model", None)
    if name is None:
        raise ValueError(f"give a function, a model's name, or a mapping with the key 'model': {', '.join(MODELS)}")
    if not isinstance(name, str) or name not in MODELS:
        raise ValueError(f"unknown path-loss model {name!r}; {suggest_name(str(name), list(MODELS))}")
    return name, _build_parameter_model(MODELS[name].function).parse(values).model_dump(exclude_unset=True)


def _normalize_setting(setting: Any) -> Any:
    if is_user_function(setting):
        return setting
    name, values = _parse_setting(setting)
    return {"model": name, **values} if values else name


PathLossSetting = Annotated[str | dict[str, Any] | Function, BeforeValidator(_normalize_setting)]
"""A model's name, {"model": name, **settings}, or the user's function from distances to losses, or its import name."""


def check_pathloss(setting: PathLossSetting, link: Link, carrier_ghz: float) -> None:
    """Raise a `ValueError` if `carrier_ghz` is outside the model's range. Imports nothing."""
    if is_user_function(setting):
        return
    name, values = _parse_setting(setting)
    nlos_carriers_ghz = None if values.get("los", True) else MODELS[name].nlos_carriers_ghz
    low_ghz, high_ghz = nlos_carriers_ghz or MODELS[name].carriers_ghz
    if not (low_ghz <= carrier_ghz <= high_ghz or values.get("extrapolate")):
        raise ValueError(
            f"{link}_pathloss: {name} holds for {low_ghz:g} to {high_ghz:g} GHz, but carrier_ghz is {carrier_ghz:g}; "
            f"choose another model, or to use it anyway, give { {'model': name, **values, 'extrapolate': True} }"
        )


def has_random_los(setting: PathLossSetting) -> bool:
    """Return whether the model samples the line of sight of each path."""
    if is_user_function(setting):
        return False
    name, values = _parse_setting(setting)
    return MODELS[name].los_probability is not None and values.get("los") is None


def list_unused_d2d_parameters(setting: PathLossSetting) -> tuple[str, ...]:
    """Return the model's parameters that have no effect on paths between devices."""
    return () if is_user_function(setting) else MODELS[_parse_setting(setting)[0]].bs_only_parameters


class BuiltInPathLoss:
    """A built-in model with its parameters, and its free-space floor."""

    def __init__(self, model: Model, link: Link, carrier_ghz: float, values: dict[str, Any]) -> None:
        self._formula = partial(model.function, link=link, carrier_ghz=carrier_ghz, **values)
        self._floor_at_1_m_db = compute_free_space_db(1, carrier_ghz) if model.has_free_space_floor else -math.inf
        self.los_probability = model.los_probability if values.get("los") is None else None  # Only if it is drawn.

    def __call__(self, distance_m: np.ndarray, draw: Draw | None = None) -> np.ndarray:
        distance_m = np.asarray(distance_m, float)
        if self.los_probability is None:
            return self._compute_loss_db(distance_m)
        if draw is None:
            raise ValueError("this model draws each link's line of sight: pass `draw`, or set `los` to true or false")
        probability, los_db, nlos_db = (component(distance_m) for component in self.get_components())
        return np.where(draw() <= probability, los_db, nlos_db)

    def get_components(self) -> list[DistanceFunction]:
        """Return three functions of the distance: the LOS probability, the LOS loss and the NLOS loss."""
        if self.los_probability is None:
            return [np.ones_like, self, self]
        return [self.los_probability, *(partial(self._compute_loss_db, los=los) for los in (True, False))]

    def _compute_loss_db(self, distance_m: np.ndarray, **los: bool) -> np.ndarray:
        loss_db = np.ravel(self._formula(distance_m, **los))
        # Most losses exceed the floor of the longest path, so only the others need a logarithm.
        highest_floor_db = self._floor_at_1_m_db + 20 * math.log10(distance_m.max(initial=1))
        low = np.flatnonzero(loss_db < max(highest_floor_db, 0))
        floor_db = self._floor_at_1_m_db + 20 * np.log10(distance_m.take(low))
        loss_db[low] = np.maximum(loss_db[low], np.maximum(floor_db, 0))  # Friis's loss is negative within λ/4π.
        return loss_db.reshape(distance_m.shape)


def _call_user_model(function: Function, distance_m: np.ndarray, draw: Draw | None = None) -> np.ndarray:
    return function(distance_m)


def build_pathloss(setting: Any, link: Link, carrier_ghz: float) -> PathLoss:
    """Return the function that a validated setting selects. A user's losses get no floor."""
    if is_user_function(setting):
        return partial(_call_user_model, load_function(setting))
    name, values = _parse_setting(setting)
    values.pop("extrapolate", None)
    return BuiltInPathLoss(MODELS[name], link, carrier_ghz, values)
