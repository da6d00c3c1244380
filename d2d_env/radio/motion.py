"""Node movement within an episode: random waypoint, or along the lanes of a highway."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy import uint64

from d2d_env.core.fastmath import derive_child_keys
from d2d_env.core.jit import simd_kernel
from d2d_env.core.streams import Draws
from d2d_env.radio.layout import get_road_center_m

if TYPE_CHECKING:
    from d2d_env.scenario import Scenario


def sample_speeds_kmh(scenario: Scenario, draws: Draws, count: int) -> np.ndarray:
    """Return speeds (B, count), uniform within `speed_spread` of `speed_kmh`."""
    return scenario.speed_kmh * (1 + scenario.speed_spread * (2 * draws.uniform(count) - 1))


def get_waypoint_nodes(scenario: Scenario) -> slice:
    """Return the nodes that have waypoints: the CUs and transmitters, or the receivers of downlinks."""
    nodes = scenario.node_slices
    return nodes.rx if scenario.downlink else slice(nodes.cu.start, nodes.tx.stop)


class Move(NamedTuple):
    """The result of one slot's movement."""

    nodes_m: np.ndarray  # (B, nodes) the new positions
    distance_m: np.ndarray  # (B, nodes) the distance that each covered
    speed_changed: np.ndarray  # (B,) whether any node's speed changed


@simd_kernel
def _advance_to_waypoints(
    nodes_m: np.ndarray, first: int, num_followers: int, waypoints_m: np.ndarray, speed_kmh: np.ndarray, slot_s: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return a `Move`'s fields, and which nodes reached their waypoints. The last nodes follow the last leaders."""
    moved_m, distance_m, count = nodes_m.copy(), np.zeros(nodes_m.shape), waypoints_m.shape[1]
    arrived, changed = np.empty(waypoints_m.shape, np.bool_), np.zeros(len(nodes_m), np.bool_)
    for b in range(len(nodes_m)):
        for n in range(count):
            node, step_length_m = uint64(first + n), speed_kmh[b, n] * (slot_s / 3.6)
            offset_m = waypoints_m[b, n] - nodes_m[b, node]
            remaining_m = math.sqrt(offset_m.real**2 + offset_m.imag**2)
            fraction = 1.0 if remaining_m <= step_length_m else step_length_m / remaining_m
            moved_m[b, node] += complex(fraction * offset_m.real, fraction * offset_m.imag)
            distance_m[b, node], arrived[b, n] = fraction * remaining_m, remaining_m <= step_length_m
        changed[b] = arrived[b].any()
        for n in range(num_followers):
            leader, node = uint64(first + count - num_followers + n), uint64(first + count + n)
            moved_m[b, node] += moved_m[b, leader] - nodes_m[b, leader]
            distance_m[b, node] = distance_m[b, leader]
    return moved_m, distance_m, changed, arrived


class RandomWaypoint:
    """Each node moves straight to a waypoint, and then samples the next waypoint and a new speed.

    A receiver keeps its offset from its transmitter, and BSs are static.
    """

    def __init__(self, scenario: Scenario, keys: np.ndarray, sample_waypoints: Callable[[Draws], np.ndarray]) -> None:
        self._scenario, self._keys, self._sample_waypoints = scenario, keys, sample_waypoints
        nodes = get_waypoint_nodes(scenario)
        self._first, self._count = nodes.start, nodes.stop - nodes.start
        self._num_followers = 0 if scenario.downlink else scenario.num_pairs
        self._waypoints_m, self._speed_kmh = self._sample_legs(0)

    @property
    def speeds_kmh(self) -> np.ndarray:
        """(B, nodes) each node's speed."""
        followers_kmh = self._speed_kmh[:, self._count - self._num_followers :]
        return np.hstack([np.zeros((len(followers_kmh), self._first)), self._speed_kmh, followers_kmh])

    def step(self, nodes_m: np.ndarray, slot: int) -> Move:
        """Move the nodes from `nodes_m` to their positions in `slot`."""
        legs = self._waypoints_m, self._speed_kmh, float(self._scenario.slot_s)
        *move, arrived = _advance_to_waypoints(nodes_m, self._first, self._num_followers, *legs)
        if np.count_nonzero(arrived):
            waypoints_m, speed_kmh = self._sample_legs(slot)
            self._waypoints_m[arrived], self._speed_kmh[arrived] = waypoints_m[arrived], speed_kmh[arrived]
        return Move(*move)

    def _sample_legs(self, slot: int) -> tuple[np.ndarray, np.ndarray]:
        draws = Draws(derive_child_keys(self._keys, slot))
        speed_kmh = sample_speeds_kmh(self._scenario, draws, self._count)
        return np.ascontiguousarray(self._sample_waypoints(draws)), speed_kmh


class LaneMotion:
    """Each vehicle keeps its lane and speed, in right-hand traffic, and continues past the end of the road."""

    def __init__(self, scenario: Scenario, keys: np.ndarray, start_m: np.ndarray) -> None:
        self.speeds_kmh = sample_speeds_kmh(scenario, Draws(keys), start_m.shape[1])
        self.speeds_kmh[:, scenario.node_slices.bs] = 0
        self._step_length_m = self.speeds_kmh * (scenario.slot_s / 3.6)
        self._step_m = np.where(start_m.imag < get_road_center_m(scenario), self._step_length_m, -self._step_length_m)
        self._unchanged = np.zeros(len(keys), bool)

    def step(self, nodes_m: np.ndarray, slot: int) -> Move:
        """Move the nodes from `nodes_m` to their positions in `slot`."""
        return Move(nodes_m + self._step_m, self._step_length_m, self._unchanged)
