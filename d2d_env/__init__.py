"""Environments for device-to-device resource allocation and for balancing one neuron. Needs neither torch nor ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

__all__ = ["BatchedD2DEnv", "MeanActionWrapper", "Scenario", "d2d_v0"]

_MODULES = {"BatchedD2DEnv": "batched", "MeanActionWrapper": "wrapper", "Scenario": "scenario", "d2d_v0": "d2d_v0"}

if TYPE_CHECKING:
    from d2d_env import d2d_v0
    from d2d_env.batched import BatchedD2DEnv
    from d2d_env.scenario import Scenario
    from d2d_env.wrapper import MeanActionWrapper
else:

    def __getattr__(name: str) -> Any:
        """Import a public name on first use, so that validating settings loads neither numba nor PettingZoo."""
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = import_module(f"{__name__}.{_MODULES[name]}")
        return module if name == _MODULES[name] else getattr(module, name)


gymnasium.register("NeuronBalance-v0", entry_point="d2d_env.neuron:NeuronBalanceEnv")
