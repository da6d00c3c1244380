"""The actor: observations to features, through a `Network`, to a distribution over actions."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor, nn

from d2d_env.observations import get_observation_size
from d2d_env.scenario import Scenario
from rllib_models.actors.distribution import ChannelLevel, LevelAxis
from rllib_models.actors.features.decibels import DecibelFeatures
from rllib_models.actors.features.physical import PhysicalFeatures
from rllib_models.actors.mlp import MLP, ComparatorMLP
from rllib_models.actors.own import CustomNetwork
from rllib_models.actors.settings import ActorSettings
from rllib_models.spiking.event import EventNetwork
from rllib_models.spiking.interface import Network
from rllib_models.spiking.network import PopulationNetwork

LOGIT_GAIN = 4.0
"""Scales the network's outputs to logits, so that the policy's entropy can fall in few updates."""

# The cap keeps the level exploring; without it, gradient noise degrades long runs. Named features include the best
# level, so they need less exploration.
_MAX_LOG_SHARPNESS, _MAX_LOG_SHARPNESS_WITH_NAMED_FEATURES = 2.0, 2.7


class Memory(NamedTuple):
    """The recurrent state of A decisions on I channels. None is the initial state."""

    filter_state: Tensor | None = None  # (size, A, I) the state of the features' filters
    state: Tensor | None = None  # (A, I, size) the state of the network


class Step(NamedTuple):
    """The actor's results for one slot."""

    inputs: Tensor  # (..., n) of the distribution
    features: Tensor
    continuation_mask: Tensor | None  # (A,) 0 in an episode's first slot, else 1
    memory: Memory


class Actor(nn.Module):
    """Maps observations (..., D) to the inputs of a `ChannelLevel`. With a network per pair they are (N, J, D).

    The per-channel form applies one network to each channel's features, for that channel's logit and power, so its
    weights fit any scenario. The flat form maps the whole observation to all logits and one power. `Network` defines
    the axes.
    """

    def __init__(self, scenario: Scenario, settings: ActorSettings, obs_size: int, mean_field: bool) -> None:
        super().__init__()
        self.settings = settings = settings.resolve(scenario)
        self.mean_field, self.per_channel = mean_field, settings.form == "per_channel"
        self.groups = 1 if settings.shared else scenario.num_pairs
        self._set_scenario(scenario, obs_size)
        self.feature_names = self.channel_features.names if self.per_channel else ()
        self.network = self._build_network()
        self.state_size = self.network.state_size
        self.keeps_network_state = bool(self.state_size and settings.memory)
        self.silent_logit = nn.Parameter(torch.zeros(self.groups, 1, 1))
        self.log_sharpness = nn.Parameter(torch.full((self.groups, 1, 1), 1 / LOGIT_GAIN))

    @property
    def passes_per_decision(self) -> int:
        """The number of network passes in one pair's decision."""
        return self.scenario.num_channels if self.per_channel else 1

    def on(self, scenario: Scenario) -> Actor:
        """Return an actor for another scenario that shares this actor's parameters."""
        other = copy.copy(self)
        other._set_scenario(scenario, get_observation_size(scenario, self.mean_field))
        return other

    def forward(self, obs: Tensor) -> Tensor:
        """Return the distribution's inputs (..., n) for observations (..., D), from the initial memory."""
        return self.step(obs, Memory()).inputs

    def step(self, obs: Tensor, memory: Memory) -> Step:
        """Process one slot's observations (..., D), given the memory that the previous slot returned."""
        features, filter_state, mask = self.perceive(obs, memory.filter_state)
        outputs, state = self.network(features, memory.state, None if mask is None else mask[None])
        inputs = self._build_distribution_inputs(outputs).reshape(*obs.shape[:-1], -1)
        return Step(inputs, features, mask, Memory(filter_state, state) if self.settings.memory else Memory())

    def compute_features(self, obs: Tensor) -> Tensor:
        """Return the features of `perceive`, from the initial memory."""
        return self.perceive(obs, None)[0]

    def perceive(self, obs: Tensor, filter_state: Tensor | None) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Compute the network's inputs.

        Args:
            obs: Observations (..., D), float32.
            filter_state: The previous slot's filter state, or None for the initial one.

        Returns:
            The features, (G, F, A, I) per channel or (G, D, A) flat; the new filter state; and a mask (A,) that is 0
            in an episode's first slot. The last two are None in the flat form.
        """
        if not self.per_channel:
            return self.reshape_to_groups(obs).mT, None, None
        features, filter_state, mask = self.channel_features(obs.reshape(-1, obs.shape[-1]), filter_state)  # type: ignore[arg-type]
        grouped = features[None] if self.groups == 1 else features.unflatten(1, (-1, self.groups)).permute(2, 0, 1, 3)
        return grouped, filter_state, mask

    def compute_logits(self, features: Tensor, state: Tensor | None = None, mask: Tensor | None = None) -> Tensor:
        """Return the distribution's inputs (S·A, G, n) for the arguments of `Network.forward`."""
        return self._build_distribution_inputs(self.network(features, state, mask)[0])

    def get_constant_outputs(self) -> tuple[Tensor, Tensor]:
        """Return the logit of silence and the level's log sharpness, (G, 1, 1) each, before `LOGIT_GAIN`."""
        has_named_features = isinstance(self.settings.features, tuple)
        limit = _MAX_LOG_SHARPNESS_WITH_NAMED_FEATURES if has_named_features else _MAX_LOG_SHARPNESS
        return self.silent_logit, self.log_sharpness.clamp(max=limit / LOGIT_GAIN)

    def reshape_to_groups(self, values: Tensor) -> Tensor:
        """Reshape per-pair values (..., n) to (G, A, n)."""
        return values.reshape(-1, self.groups, values.shape[-1]).transpose(0, 1)

    def distribution(self, inputs: Tensor) -> ChannelLevel:
        """Return the distribution over flat actions for `inputs` (..., n) from `forward` or `step`."""
        return ChannelLevel(inputs, self._codec, self.axis)

    def compute_penalty(self, policy: ChannelLevel) -> Tensor | float:
        """Return the regulariser of the last call, which gave `policy`: the overshoot cost and the spike cost.

        The flat form follows the paper, which has no overshoot cost.
        """
        cost = policy.compute_overshoot_cost() if self.per_channel else 0.0
        if not self.settings.spike_penalty:
            return cost
        num_passes = policy.inputs.shape[:-1].numel() * self.passes_per_decision
        return cost + self.settings.spike_penalty * self.network.compute_spike_cost(num_passes)

    def _build_distribution_inputs(self, outputs: Tensor) -> Tensor:
        if self.per_channel:
            logits, locations = outputs.unbind(1)
        else:
            logits, locations = outputs.mT.split([self.scenario.num_channels, 1], dim=2)
        silent, sharpness = (constant.expand(-1, logits.shape[1], 1) for constant in self.get_constant_outputs())
        parts = [logits, *([silent] if self.scenario.allow_silence else []), locations, sharpness]
        return (LOGIT_GAIN * torch.cat(parts, dim=2)).transpose(0, 1)

    def _set_scenario(self, scenario: Scenario, obs_size: int) -> None:
        self.scenario, self.obs_size = scenario, obs_size
        self._codec, self.axis = scenario.codec, LevelAxis(scenario.level_weights.tolist())
        if self.per_channel:
            names = self.settings.features
            self.channel_features = (
                PhysicalFeatures(scenario, self.mean_field, names)
                if isinstance(names, tuple)
                else DecibelFeatures(scenario, self.mean_field)
            )

    def _build_network(self) -> Network:
        settings, hidden, num_channels = self.settings, self.settings.hidden or (), self.scenario.num_channels
        sizes = (len(self.feature_names), 2) if self.per_channel else (self.obs_size, num_channels + 1)
        match settings.architecture:
            case "event_driven":
                return EventNetwork(*sizes, hidden[0], settings.event, count_spikes=settings.spike_penalty > 0)
            case "population_coded":
                return PopulationNetwork(*sizes, hidden, settings.spiking, self.groups)
            case "mlp":
                return MLP(*sizes, hidden, self.groups)
            case "comparator_mlp":
                return ComparatorMLP(*sizes, hidden, settings.event.comparators)
            case "custom":
                network = CustomNetwork(settings.network, *sizes)
                network.validate_module(self.scenario.num_pairs, num_channels)
                return network
