"""The actor as a custom model of RLlib's older API stack. Importing this module registers it as `MODEL_NAME`."""

from typing import Any

from gymnasium.spaces import Space
from ray.rllib.models import ModelCatalog
from ray.rllib.models.torch.torch_action_dist import TorchDistributionWrapper
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2
from torch import Tensor, nn

from rllib_models.actors.critics import CentralCritic, ValueCritic
from rllib_models.algorithms.models import build_actor

MODEL_NAME = "d2d_actor"
DISTRIBUTION_NAME = "d2d_channel_level"


class D2DModel(TorchModelV2, nn.Module):
    """The actor, spiking unless `custom_model_config` says otherwise, with its critic.

    `custom_model_config` takes the keys `env`, `mean_field`, `actor` and `critic`; `central_critic` is for `d2d train`.
    The output is one logit per flat action or, if `custom_action_dist` is `DISTRIBUTION_NAME`, that distribution's
    inputs. Under RLlib's own samplers the actor has no memory.
    """

    critic_class: type[nn.Module] = ValueCritic

    def __init__(
        self,
        obs_space: Space,
        action_space: Space,
        num_outputs: int,
        model_config: dict,
        name: str,
        central_critic: bool = False,
        **settings: Any,
    ) -> None:
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        nn.Module.__init__(self)
        self.actor, critic = build_actor(settings, obs_space, action_space)
        self.critic = CentralCritic(critic) if central_critic else self.critic_class(self.actor, critic)
        self._flat_logits = model_config.get("custom_action_dist") != DISTRIBUTION_NAME

    def forward(self, input_dict: dict, state: list, seq_lens: Any) -> tuple[Tensor, list]:
        obs = input_dict["obs"].float()
        self.features, self._shape = self.actor.compute_features(obs), obs.shape[:-1]
        inputs = self.actor.compute_logits(self.features).reshape(*self._shape, -1)
        self._policy = self.actor.distribution(inputs)
        return self._policy.compute_flat_log_probs() if self._flat_logits else inputs, state

    def value_function(self) -> Tensor:
        return self.critic(self.features).reshape(self._shape)

    def custom_loss(self, policy_loss: list[Tensor], loss_inputs: dict) -> list[Tensor]:
        return [policy_loss[0] + self.actor.compute_penalty(self._policy), *policy_loss[1:]]


class ChannelLevelDistribution(TorchDistributionWrapper):
    """`ChannelLevel` for RLlib."""

    def __init__(self, inputs: Tensor, model: D2DModel) -> None:
        super().__init__(inputs, model)
        self.dist = model.actor.distribution(self.inputs)

    def logp(self, actions: Tensor) -> Tensor:
        return self.dist.logp(actions)

    def kl(self, other: ChannelLevelDistribution) -> Tensor:
        return self.dist.kl(other.dist)

    def deterministic_sample(self) -> Tensor:
        self.last_sample = self.dist.mode()
        return self.last_sample

    @staticmethod
    def required_model_output_shape(action_space: Space, model_config: dict) -> None:
        """Return None: the model sets its own output size."""


def register_model() -> None:
    """Register the model and its distribution. Ray's shutdown clears the registry, so call this after a restart."""
    ModelCatalog.register_custom_model(MODEL_NAME, D2DModel)
    ModelCatalog.register_custom_action_dist(DISTRIBUTION_NAME, ChannelLevelDistribution)


register_model()
