"""The distribution of a pair's action: a channel, then a power level.

The level is a logistic variable on a logarithmic power axis, discretised into the L levels. A decision therefore needs
a location and a scale instead of L logits, and learning generalises between adjacent levels.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from d2d_env.actions import ActionCodec

_MAX_LOCATION, _OVERSHOOT_COST = 1.1, 0.1  # Just beyond the lowest and highest levels, which lie at ±1.
_OUTER_EDGE = 1e3  # Replaces infinity as the outermost bin edges, to keep gradients finite.


class LevelAxis:
    """The power levels on a logarithmic axis, with the lowest at −1 and the highest at 1."""

    def __init__(self, weights: Sequence[float]) -> None:
        """`weights` holds each level's power as a multiple of the lowest. Bin edges are midpoints in watts."""
        inner = [2 * math.log((low + high) / 2) / math.log(weights[-1]) - 1 for low, high in pairwise(weights)]
        self._edges = [-_OUTER_EDGE, *inner, _OUTER_EDGE]
        self._tensors: dict[tuple[torch.device, torch.dtype], Tensor] = {}

    def get_bin_edges(self, like: Tensor) -> Tensor:
        """Return the bin edges (L + 1,), with the device and dtype of `like`."""
        if torch.compiler.is_compiling():
            return torch.tensor(self._edges, device=like.device, dtype=like.dtype)
        if (key := (like.device, like.dtype)) not in self._tensors:
            with torch.inference_mode(False):
                self._tensors[key] = torch.tensor(self._edges, device=like.device, dtype=like.dtype)
        return self._tensors[key]


def _compute_log_mass(low: Tensor, high: Tensor, location: Tensor, sharpness: Tensor) -> Tensor:
    """Return log(sigmoid(high) − sigmoid(low)) after shifting and scaling, exact in the tails too."""
    tails = logsigmoid((high - location) * sharpness) + logsigmoid((location - low) * sharpness)
    return tails + (-torch.expm1((low - high) * sharpness)).log()


class ChannelLevel:
    """A distribution over flat actions.

    `inputs` (..., n) holds the channel logits (silence last, if allowed), the level's location (one, or one per
    channel) and the logarithm of its sharpness (inverse scale).
    """

    def __init__(self, inputs: Tensor, codec: ActionCodec, axis: LevelAxis) -> None:
        self.inputs, self._codec, self._edges = inputs, codec, axis.get_bin_edges(inputs)
        self.channels, self.levels, self.silence = codec

    @cached_property
    def _parts(self) -> tuple[Tensor, Tensor, Tensor]:
        count = self.channels + self.silence
        logits, locations, log_sharpness = self.inputs.split([count, self.inputs.shape[-1] - count - 1, 1], dim=-1)
        return logits.log_softmax(dim=-1), locations, log_sharpness.exp()

    @property
    def channel_probs(self) -> Tensor:
        """(..., I) the channel probabilities, followed by that of silence if it is allowed."""
        return self._parts[0].exp()

    def sample(self, generator: torch.Generator | None = None) -> Tensor:
        """Draw flat actions (...)."""
        inputs = self.inputs
        draws = torch.rand(2, *inputs.shape[:-1], 1, generator=generator, device=inputs.device, dtype=inputs.dtype)
        cumulative = self.channel_probs.cumsum(dim=-1)
        channel = torch.searchsorted(cumulative, draws[0] * cumulative[..., -1:])
        return self._encode_action(channel, self._get_location(channel) + draws[1].logit(1e-7) / self._parts[2])

    def mode(self) -> Tensor:
        """Return the flat action (...) of the most probable channel at its median level."""
        channel = self._parts[0].argmax(dim=-1, keepdim=True)
        return self._encode_action(channel, self._get_location(channel))

    def compute_median_actions(self) -> Tensor:
        """Return the flat action at the median level for each entry of `channel_probs`."""
        channels = torch.arange(self.channels + self.silence, device=self.inputs.device).expand_as(self._parts[0])
        return self._codec.encode(channels, torch.bucketize(self._get_location(channels), self._edges[1:-1]))

    def logp(self, actions: Tensor) -> Tensor:
        """Return the log-probabilities of flat actions (...)."""
        channel, index = self._codec.decode(actions.long()[..., None])
        level = _compute_log_mass(
            self._edges[index], self._edges[index + 1], self._get_location(channel), self._parts[2]
        )
        return (self._parts[0].gather(-1, channel) + level * (channel < self.channels))[..., 0]

    def entropy(self) -> Tensor:
        """Return the entropy of the channel alone. The level explores through its learned sharpness."""
        return -(self.channel_probs * self._parts[0]).sum(dim=-1)

    def compute_overshoot_cost(self) -> Tensor:
        """Penalise locations beyond the ends of the axis, where the policy gradient vanishes.

        Without it, the power can stay at the lowest level, which is optimal only while channel choices are random.
        """
        return _OVERSHOOT_COST * (self._parts[1].abs() - _MAX_LOCATION).relu().square().mean()

    def kl(self, other: ChannelLevel) -> Tensor:
        """Return KL(self ‖ other), summed over every flat action."""
        log_probs = self.compute_flat_log_probs()
        return (log_probs.exp() * (log_probs - other.compute_flat_log_probs())).sum(dim=-1)

    def compute_level_log_probs(self, starts: Tensor) -> Tensor:
        """Return the log-probabilities (..., I or 1, K) of K bins of levels that begin at the indices `starts`."""
        edges = self._edges[pad(starts, (0, 1), value=self.levels)]
        return _compute_log_mass(edges[:-1], edges[1:], self._parts[1][..., None], self._parts[2][..., None])

    def compute_level_expectation(self, values: Tensor, starts: Tensor) -> Tensor:
        """Return the expectation (..., I) of `values` (K, ..., I) over the level bins that begin at `starts`."""
        _, locations, sharpness = self._parts
        edges = self._edges[starts[1:]].view(-1, *[1] * locations.dim())
        survival = torch.addcmul(locations * sharpness, edges, sharpness, value=-1).sigmoid_()
        return values[0] + (survival * (values[1:] - values[:-1])).sum(dim=0)

    def compute_channel_logp(self, actions: Tensor) -> Tensor:
        """Return the log-probabilities of the channels of flat actions (...)."""
        return self._parts[0].gather(-1, self._codec.decode(actions.long()[..., None])[0])[..., 0]

    def compute_flat_log_probs(self) -> Tensor:
        """Return the log-probability of every flat action, for learners that need a categorical distribution."""
        channels = self._parts[0]
        levels = self.compute_level_log_probs(torch.arange(self.levels, device=self.inputs.device))
        joint = channels[..., : self.channels, None] + levels
        return torch.cat([joint.flatten(-2), channels[..., self.channels :]], dim=-1)

    def _get_location(self, channel: Tensor) -> Tensor:
        locations = self._parts[1]
        return locations.gather(-1, channel.clamp(max=locations.shape[-1] - 1))

    def _encode_action(self, channel: Tensor, position: Tensor) -> Tensor:
        index = torch.bucketize(position, self._edges[1:-1])
        return self._codec.encode(channel, index)[..., 0]
