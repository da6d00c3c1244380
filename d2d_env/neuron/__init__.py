"""Closed-loop control of one neuron's excitation and inhibition: the simulator, the env and its evaluation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from d2d_env.neuron.env import NeuronBalanceEnv
    from d2d_env.neuron.settings import NeuronSettings
    from d2d_env.neuron.simulator import Trace, firing_rate_hz, simulate_batch, simulate_spike_counts, voltage_trace

__all__ = [
    "NeuronBalanceEnv",
    "NeuronSettings",
    "Trace",
    "firing_rate_hz",
    "simulate_batch",
    "simulate_spike_counts",
    "voltage_trace",
]


def __getattr__(name: str) -> Any:
    """Import the public names on first use, so that validating settings does not import numba."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = {"NeuronBalanceEnv": "env", "NeuronSettings": "settings"}.get(name, "simulator")
    return getattr(import_module(f"{__name__}.{module}"), name)
