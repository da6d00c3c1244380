"""Users' functions as settings: the function itself, or its import name in a config."""

import importlib
import operator
import os
import runpy
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator

from d2d_env.core.settings import SettingsError, suggest_name

Function = Callable[..., Any]


def _require_name_or_function(value: Any) -> Any:
    if not (isinstance(value, str) or callable(value)):
        raise ValueError(f"give a name or a function, not {value!r:.80}")
    return value


Plugin = Annotated[str | Function, BeforeValidator(_require_name_or_function)]
"""A setting that names a built-in model, or that is or names the user's function."""


def is_import(value: object) -> bool:
    """Return whether a setting names code to import, as `package.module:function` or `path/file.py:function`."""
    return isinstance(value, str) and ":" in value


def is_user_function(value: object) -> bool:
    """Return whether a setting is a function or names one to import."""
    return callable(value) or is_import(value)


def _import_function(source: str, name: str) -> Function:
    value = f"{source}:{name}"
    if not source.endswith(".py") and not all(part.isidentifier() for part in source.split(".")):
        raise SettingsError(f"cannot load {value!r}: write package.module:function or path/file.py:function")
    try:
        names = runpy.run_path(source) if source.endswith(".py") else vars(importlib.import_module(source))
    except (ImportError, OSError, SyntaxError) as error:
        raise SettingsError(f"cannot load {value!r}: {error}") from error
    if not callable(names.get(name)):
        raise SettingsError(f"cannot load {value!r}: {source} has no function {name!r}")
    return names[name]


class _FileFunction:
    """A function from a script. Pickle cannot import it, so unpickling runs the script again."""

    def __init__(self, path: str, name: str) -> None:
        self._function, self._origin = _import_function(path, name), (os.path.abspath(path), name)

    def __call__(self, *arguments: Any) -> Any:
        return self._function(*arguments)

    def __reduce__(self) -> tuple:
        return _FileFunction, self._origin


def load_function(value: str | Function) -> Function:
    """Return the function that `value` is or names. A name runs its module."""
    if not isinstance(value, str):
        return value
    source, _, name = value.rpartition(":")
    return _FileFunction(source, name) if source.endswith(".py") else _import_function(source, name)


def require_known(key: str, value: Any, built_in: Collection[Any]) -> None:
    """Raise a `ValueError` unless the setting `key` is among `built_in` or a user's function. Imports nothing."""
    if not (is_user_function(value) or value in built_in):
        raise ValueError(f"unknown {key} {value!r}; {suggest_name(value, list(map(str, built_in)))}")


def resolve_plugin(value: Any, built_in: Mapping[Any, Any], adapter: Function = operator.call) -> Any:
    """Return `built_in[value]` or, for a user's function, `adapter` with that function as its first argument."""
    return partial(adapter, load_function(value)) if is_user_function(value) else built_in[value]


def validate_result(key: str, result: Any, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Return a copy of the `result` of the user's function for the setting `key`, if it has `shape` and is finite."""
    values = np.array(result, dtype, order="C")
    if values.shape != shape:
        raise ValueError(f"the {key} function must return shape {shape}, not {values.shape}")
    if not np.isfinite(values).all():
        raise ValueError(f"the {key} function returned a number that is not finite")
    return values
