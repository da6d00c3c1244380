"""The registry of the tasks that `d2d train` can train."""

from typing import NamedTuple


class TaskEntry(NamedTuple):
    """A task's name and the import paths of its classes. The config class imports no numba, torch or Ray."""

    name: str
    config_class: str
    task_class: str


_D2D = TaskEntry("D2D", "rllib_models.algorithms.config:D2DConfig", "rllib_models.tasks.d2d:D2DTask")
_NEURON = TaskEntry("neuron", "rllib_models.tasks.neuron_config:NeuronConfig", "rllib_models.tasks.neuron:NeuronTask")

TASKS = {"ppo": _D2D, "ac": _D2D, "dqn": _NEURON}
"""The task that each value of the setting `algo` trains."""

DEFAULT_ALGO = "ppo"
