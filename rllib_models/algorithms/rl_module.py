"""The actor as an `RLModule`, for users' own configs on RLlib's newer API stack."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, ClassVar

from ray.rllib.core.columns import Columns
from ray.rllib.core.distribution.distribution import Distribution
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor

from d2d_env.core.settings import SettingsError
from rllib_models.actors.critics import ValueCritic
from rllib_models.actors.distribution import ChannelLevel
from rllib_models.algorithms.models import build_actor

_RLLIB_KEYS = {field.name for field in fields(DefaultModelConfig)}  # RLlib adds some of these to every model config.


class _Distribution(Distribution):
    """`ChannelLevel` for RLlib. Each module creates a subclass that is bound to its actor."""

    build_distribution: ClassVar[Callable[[Tensor], ChannelLevel]]

    def __init__(self, dist: ChannelLevel, greedy: bool = False) -> None:
        self.dist, self._greedy = dist, greedy

    @classmethod
    def from_logits(cls, logits: Tensor, **kwargs: Any) -> _Distribution:
        return cls(cls.build_distribution(logits))

    def to_deterministic(self) -> _Distribution:
        return type(self)(self.dist, greedy=True)

    def sample(self, **kwargs: Any) -> Tensor:
        return self.dist.mode() if self._greedy else self.dist.sample()

    def rsample(self, **kwargs: Any) -> Tensor:
        raise TypeError("a discrete action has no reparameterised sample")

    def logp(self, value: Tensor, **kwargs: Any) -> Tensor:
        return self.dist.logp(value)

    def entropy(self, **kwargs: Any) -> Tensor:
        return self.dist.entropy()

    def kl(self, other: _Distribution, **kwargs: Any) -> Tensor:
        return self.dist.kl(other.dist)

    @staticmethod
    def required_input_dim(space: Any, **kwargs: Any) -> None:
        """Return None: the module sets its own output size."""


class D2DModule(TorchRLModule, ValueFunctionAPI):
    """The actor and its critic, for flat actions. `model_config` takes `env`, `mean_field`, `actor` and `critic`."""

    def setup(self) -> None:
        settings = {key: value for key, value in self.model_config.items() if key not in _RLLIB_KEYS}
        self.actor, critic = build_actor(settings, self.observation_space, self.action_space)
        if self.actor.settings.spike_penalty:
            raise SettingsError("actor.spike_penalty has no effect in an RLModule; remove it, or use the TorchModelV2")
        self.critic = ValueCritic(self.actor, critic)
        self.action_dist_cls = type(
            "D2DDistribution", (_Distribution,), {"build_distribution": self.actor.distribution}
        )

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Tensor]:
        return {Columns.ACTION_DIST_INPUTS: self.actor(batch[Columns.OBS])}

    def compute_values(self, batch: dict[str, Any], embeddings: Any = None) -> Tensor:
        return self.critic(self.actor.compute_features(batch[Columns.OBS])).flatten()
