"""A policy network that learns from few samples, because it treats every channel alike."""

import numpy as np
import torch
from torch import nn

from d2d_env import Scenario
from d2d_env.observations import local_layout


def compute_channel_features(obs: torch.Tensor, scenario: Scenario) -> torch.Tensor:
    """(..., channels, 7) from `local` observations with the mean action. The first two are the pair's own links."""
    layout, channels = local_layout(scenario), scenario.num_channels
    part = {name: obs[..., columns][..., :channels] for name, columns in layout.items()}
    is_occupied = obs[..., layout["collision"].stop :][..., :channels] > 0  # From the mean action.
    is_held = part["last_channel"] * part["success"]
    links = part["own_snr"] - 1, part["bs_inr"] - 1  # Roughly centred.
    features = *links, part["cu_inr"], part["cu_sinr"], part["last_channel"], is_held, is_occupied.float()
    return torch.stack(torch.broadcast_tensors(*features), dim=-1)


class ChannelNetwork(nn.Module):
    """From `local` observations with the mean action to the logits of the flat actions."""

    def __init__(self, scenario: Scenario, width: int = 32) -> None:
        super().__init__()
        self.scenario = scenario
        self.channel = nn.Sequential(nn.Linear(7, width), nn.ReLU(), nn.Linear(width, 1))
        self.level = nn.Sequential(nn.Linear(2, width), nn.ReLU(), nn.Linear(width, 1))
        self.silence = nn.Parameter(torch.zeros(1))
        self.log_level = nn.Buffer(torch.arange(1, scenario.num_power_levels + 1).log())

    def forward(self, obs: torch.Tensor) -> torch.Tensor:
        features = compute_channel_features(obs, self.scenario)
        channel = self.channel(features)  # (..., channels, 1)
        level = (self.level(features[..., 0, :2]) * self.log_level).log_softmax(-1)  # Favours high or low levels.
        logits = (channel + level[..., None, :]).flatten(-2)  # A flat action is channel · levels + level.
        return torch.cat([logits, self.silence.expand(*obs.shape[:-1], 1)], dim=-1)

    @torch.no_grad()
    def sample(self, obs: np.ndarray) -> np.ndarray:
        return torch.distributions.Categorical(logits=self(torch.from_numpy(obs))).sample().numpy()
