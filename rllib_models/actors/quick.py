"""Inference on NumPy arrays. For a few pairs, torch's call overhead would exceed the computation."""

from operator import attrgetter
from typing import NamedTuple

import numpy as np
import torch

from d2d_env.core.jit import tiny_kernel
from rllib_models.actors.actor import LOGIT_GAIN, Actor, Memory
from rllib_models.actors.features.physical import PhysicalFeatures
from rllib_models.spiking import event_kernels
from rllib_models.spiking.event import EventNetwork

_NO_DRAWS = np.empty(0, np.float32)


@tiny_kernel
def _sample_actions(
    logits: np.ndarray, locations: np.ndarray, silent: np.ndarray, scale: float, borders: np.ndarray, draws: np.ndarray
) -> np.ndarray:
    """Return flat actions from outputs not yet multiplied by `scale`. With empty `draws`, take the largest logit."""
    count, channels = logits.shape
    actions, cumulative = np.empty(count, np.int64), np.empty(channels + silent.shape[1])
    for a in range(count):
        cumulative[:channels], cumulative[channels:] = logits[a], silent[a % len(silent)]
        channel = cumulative.argmax()
        if len(draws):
            max_logit, total = cumulative[channel], 0.0
            for i in range(len(cumulative)):
                cumulative[i] = total = total + np.exp(scale * (cumulative[i] - max_logit))
            channel = np.searchsorted(cumulative, draws[a] * total)
        location = np.float32(scale) * locations[a, min(channel, locations.shape[1] - 1)]
        actions[a] = channel * (len(borders) + 1) + np.searchsorted(borders, location) * (channel < channels)
    return actions


class InferenceState(NamedTuple):
    """The recurrent state of A = B · J decisions."""

    filter_state: np.ndarray  # (size, A, I)
    network_state: np.ndarray  # (A, I, size)


class _PackedWeights:
    """An event-driven actor's weights in its kernel's layout."""

    def __init__(self, actor: Actor, network: EventNetwork) -> None:
        self.weights = network.pack_constant_weights()
        self.silent_logit = actor.silent_logit.detach().numpy()[:, 0, : int(actor.scenario.allow_silence)].copy()
        self._get_parameters = attrgetter(*(name for name, _ in actor.named_parameters()))
        self._views = [values.detach().numpy() for values in self._get_parameters(actor)]
        self._fingerprint = self._compute_fingerprint(actor)

    def is_current(self, actor: Actor) -> bool:
        """Return whether no weight was edited or replaced. torch's version counter misses edits through `.data`."""
        return self._compute_fingerprint(actor) == self._fingerprint

    def _compute_fingerprint(self, actor: Actor) -> list:
        return [*map(torch.Tensor.data_ptr, self._get_parameters(actor)), *map(np.ndarray.tobytes, self._views)]


class NumpyInference:
    """Runs an actor: samples the channel, which breaks ties between pairs, and takes that channel's median level."""

    def __init__(self, actor: Actor) -> None:
        self.actor, self._borders = actor, actor.axis.get_bin_edges(torch.empty(0)).numpy()[1:-1]
        self._num_channels, self.has_memory = actor.scenario.num_channels, actor.settings.memory
        self._packed: _PackedWeights | None = None

    def __reduce__(self) -> tuple:
        return NumpyInference, (self.actor,)  # A copy must track its own weights.

    def get_initial_state(self, num_decisions: int) -> InferenceState:
        """Return the state of `num_decisions` pairs at the start of an episode."""
        actor, shape = self.actor, (num_decisions, self._num_channels)
        filter_size = actor.channel_features.memory_size if actor.per_channel else 0
        return InferenceState(
            np.zeros((filter_size, *shape), np.float32), np.zeros((*shape, actor.state_size), np.float32)
        )

    def __call__(
        self, obs: np.ndarray, state: InferenceState, draws: np.ndarray | None
    ) -> tuple[np.ndarray, InferenceState]:
        """Return flat actions (B, J) and the next state.

        `obs` is contiguous float32 (B, J, size). `draws` is uniform float32 (B, J), or None for greedy actions.
        """
        actor, rows = self.actor, obs.reshape(-1, obs.shape[2])
        if (shape := state.network_state.shape[:2]) != (expected := (len(rows), self._num_channels)):
            raise ValueError(
                f"state is for {shape} (pairs, channels), not {expected}; use get_initial_state({len(obs)})"
            )
        if not np.isfinite(obs).all():
            raise ValueError("obs holds a number that is not finite")
        draws = _NO_DRAWS if draws is None else draws.ravel()
        network, features = actor.network, getattr(actor, "channel_features", None)
        if isinstance(network, EventNetwork) and isinstance(features, PhysicalFeatures):
            if (packed := self._packed) is None or not packed.is_current(actor):
                packed = self._packed = _PackedWeights(actor, network)
            inputs, filter_state, mask = features.compute_in_numpy(rows, state.filter_state)
            _, out, network_state = event_kernels.forward(
                inputs[:, None], mask[None], state.network_state, *packed.weights
            )
            actions = _sample_actions(out[0, 0], out[1, 0], packed.silent_logit, LOGIT_GAIN, self._borders, draws)
        else:
            actions, filter_state, network_state = self._run_torch(rows, state, draws)
        return actions.reshape(obs.shape[:2]), InferenceState(filter_state, network_state) if self.has_memory else state

    def _run_torch(
        self, obs: np.ndarray, state: InferenceState, draws: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        num_channels, num_logits = self._num_channels, self._num_channels + self.actor.scenario.allow_silence
        with torch.inference_mode():  # The state is copied, as a user's network may update it in place.
            step = self.actor.step(
                torch.from_numpy(obs),
                Memory(torch.from_numpy(state.filter_state), torch.from_numpy(state.network_state.copy())),
            )
        inputs, (filter_state, network_state) = step.inputs.numpy(), step.memory
        parts = (
            inputs[:, :num_channels].copy(),
            inputs[:, num_logits:-1].copy(),
            inputs[:, num_channels:num_logits].copy(),
        )
        return (
            _sample_actions(*parts, 1.0, self._borders, draws),
            state.filter_state if filter_state is None else filter_state.numpy(),
            state.network_state if network_state is None else network_state.contiguous().numpy(),
        )
