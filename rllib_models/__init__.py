"""Spiking and MLP actors, their RLlib adapters, and the `d2d` command. Importing this loads neither torch nor ray."""

from pathlib import Path
from typing import Any

__all__ = ["load_policy"]


def load_policy(run: str | Path, allow_imports: bool = False) -> Any:
    """Load a trained policy. It starts no Ray and unpickles nothing.

    Args:
        run: A run directory, or "builtin:general".
        allow_imports: Whether to accept a config that names functions to import, which runs their code. Default: False.

    Returns:
        A `D2DPolicy`, or the neuron task's policy.
    """
    from rllib_models.training.run_directory import RunDirectory

    return RunDirectory(run).load(allow_imports)[1]
