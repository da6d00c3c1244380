"""The critics. They are MLPs, used only in training."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from rllib_models.actors.actor import Actor
from rllib_models.actors.distribution import ChannelLevel
from rllib_models.actors.features.decibels import encode_occupancy
from rllib_models.actors.mlp import MLP
from rllib_models.actors.settings import CriticSettings

NUM_CENTRAL_CRITIC_INPUTS = 18
"""The central critic's inputs: nine per-pair statistics, and their means over the cell."""

_CENTRAL_GAIN = 4  # Its inputs are about one slot's reward, and its output about five.
_NUM_LEVEL_BINS = 6  # Keeps the Q table small for any number of levels.


class ValueCritic(nn.Module):
    """V(s): the actor's features to values (A, G). Per-channel features are pooled first."""

    def __init__(self, actor: Actor, settings: CriticSettings) -> None:
        super().__init__()
        names = actor.feature_names
        self._previous_channel_index = names.index("is_previous_channel") if "is_previous_channel" in names else 0
        self.network = MLP(3 * len(names) or actor.obs_size, 1, settings.hidden, actor.groups)

    def forward(self, features: Tensor) -> Tensor:
        if features.dim() == 4:
            previous = (features * features[:, self._previous_channel_index, None].relu()).sum(dim=3)
            features = torch.cat([previous, features.mean(dim=3), features.amax(dim=3)], dim=1)
        return self.network.compute_activations(features)[-1][:, 0].T


class CentralCritic(nn.Module):
    """The value of a pair's future slots, from privileged simulator statistics: (..., 18) to (...)."""

    def __init__(self, settings: CriticSettings) -> None:
        super().__init__()
        self.network = MLP(NUM_CENTRAL_CRITIC_INPUTS, 1, settings.hidden)

    def forward(self, statistics: Tensor) -> Tensor:
        values = self.network.compute_activations(statistics.flatten(0, -2).T[None])[-1]
        return _CENTRAL_GAIN * values.view(statistics.shape[:-1])


class ActionCritic(nn.Module):
    """Q(s, a, ā) of equation 19, for every action at once. Without the mean field it is Q(s, a).

    Levels are grouped into K bins of about equal width in dB, each with one value. The table is then small for any L,
    and the sums over actions in equations 21 and 23 are exact.
    """

    starts: Tensor

    def __init__(self, actor: Actor, settings: CriticSettings) -> None:
        super().__init__()
        scenario = actor.scenario
        self._codec, self.channels, self.silence = scenario.codec, scenario.num_channels, scenario.allow_silence
        weights = torch.from_numpy(scenario.level_weights)
        even_in_db = weights[-1] ** (torch.arange(_NUM_LEVEL_BINS) / _NUM_LEVEL_BINS)
        starts = (weights - even_in_db[:, None]).abs().argmin(dim=1).unique()
        self.register_buffer("starts", starts, persistent=False)
        self.mean_size = sum(scenario.codec.factors) if actor.mean_field else 0
        if actor.per_channel:
            self.state_value = ValueCritic(actor, settings)
            sizes = len(actor.feature_names) + actor.mean_field, len(starts)
        else:
            sizes = actor.obs_size + self.mean_size, 1 + self.channels + len(starts)
        self.network = MLP(*sizes, settings.hidden, actor.groups)

    def forward(self, features: Tensor, mean_action: Tensor) -> Tensor:
        """Map features and ā (G, A, mean_size) to the table (A, G, I + 1, K). Its last row is silence."""
        if features.dim() == 4:
            occupancies = [encode_occupancy(mean_action[..., : self.channels])[:, None]] if self.mean_size else []
            outputs, _ = self.network(torch.cat([features, *occupancies], dim=1))
            base, table = self.state_value(features), outputs.permute(2, 0, 3, 1)
        else:
            outputs = self.network(torch.cat([features, mean_action.mT], dim=1))[0].permute(2, 0, 1)
            channel, level = outputs[..., 1:].split([self.channels, len(self.starts)], dim=-1)
            base, table = outputs[..., 0], channel[..., None] + level[..., None, :]
        return base[..., None, None] + pad(table, (0, 0, 0, 1))

    def gather_action_values(self, table: Tensor, actions: Tensor) -> Tensor:
        """Return the table's values for flat actions (A, G)."""
        channel, level = self._codec.decode(actions)
        level_bin = torch.bucketize(level, self.starts, right=True) - 1
        return table.flatten(2).gather(2, (channel * len(self.starts) + level_bin)[..., None])[..., 0]

    def compute_expected_value(self, table: Tensor, policy: ChannelLevel) -> Tensor:
        """Return Σ_a π(a) Q(a), (A, G): the mean-field value of equation 21."""
        on_channels = (table[..., :-1, :] * policy.compute_level_log_probs(self.starts).exp()).sum(dim=-1)
        values = torch.cat([on_channels, table[..., -1, : int(self.silence)]], dim=-1)
        return (policy.channel_probs * values).sum(dim=-1)
