"""The node positions, and the large-scale part of every gain: path loss, antenna gains and shadowing."""

import math
from itertools import chain, count
from typing import TYPE_CHECKING

import numpy as np
from numpy import float32, uint64

from d2d_env.core.fastmath import convert_to_complex_normal, derive_child_keys, draw_bits, draw_normals, exp
from d2d_env.core.jit import kernel, simd_kernel
from d2d_env.core.plugins import resolve_plugin
from d2d_env.core.streams import Draws, derive_keys
from d2d_env.core.units import DB_PER_NEPER, db_to_linear
from d2d_env.files.measured_gains import NO_PATH
from d2d_env.files.positions import Positions
from d2d_env.radio.lattice import compute_innovation_weight
from d2d_env.radio.layout import LAYOUTS, center_positions, concatenate_nodes, sample_in_cells
from d2d_env.radio.links import find_paths, multiply_ends
from d2d_env.radio.losses import Losses
from d2d_env.radio.motion import LaneMotion, RandomWaypoint, get_waypoint_nodes
from d2d_env.radio.ordering import Nodes
from d2d_env.radio.playback import Playback
from d2d_env.radio.propagation import build_pathloss
from d2d_env.radio.snapshots import Snapshots

if TYPE_CHECKING:
    from d2d_env.scenario import Scenario

# The random streams of an episode. A layout takes the first two, and any more from _MORE_POSITIONS on.
_POSITIONS, _OFFSETS, _SHADOWING, _LEGS, _SHADOWING_UPDATES, _MORE_POSITIONS = range(6)


@simd_kernel
def _update_shadowing(
    shadowing_db: np.ndarray,
    loss_db: np.ndarray,
    keys: np.ndarray,
    slot: int,
    distance_m: np.ndarray,
    correlation_m: float,
    deviations_db: np.ndarray,
    antennas_db: np.ndarray,
    runs: np.ndarray,
) -> None:
    """Advance the shadowing (B, P) to `slot`, and convert `loss_db` to linear gains, both in place.

    By Gudmundson's model, the correlation is exp(−(distance that both ends covered) / `correlation_m`).
    """
    node_rho, rho = np.empty(distance_m.shape[1], float32), np.empty(len(antennas_db), float32)
    keys = derive_child_keys(keys, slot)
    for b in range(len(keys)):
        key = keys[b]
        for node in range(len(node_rho)):
            node_rho[node] = exp(float32(distance_m[b, node]) * float32(-1 / correlation_m))
        multiply_ends(runs, node_rho, rho)
        for n in range(len(rho)):
            innovation_db = convert_to_complex_normal(draw_bits(key, n))[0] * float32(math.sqrt(2)) * deviations_db[n]
            shadowing_db[b, n] = rho[n] * shadowing_db[b, n] + compute_innovation_weight(rho[n]) * innovation_db
        for n in range(len(rho)):
            root = exp((shadowing_db[b, n] + antennas_db[n] - loss_db[b, n]) * float32(0.5 / DB_PER_NEPER))
            loss_db[b, n] = root * root  # `exp` alone would level off at −174 dB.


@kernel
def _remove_absent_paths(
    gains: np.ndarray, present: np.ndarray, starts: tuple[int, int, int], source: np.ndarray, target: np.ndarray
) -> np.ndarray:
    """Set `gains` (B, P) to `NO_PATH` for each CU and pair with an absent node. Return the mask of the absent pairs."""
    first_cu, first_tx, first_rx = starts
    num_pairs = present.shape[1] - first_rx
    absent_pairs, removed = np.empty((len(gains), num_pairs), np.bool_), np.zeros(present.shape[1], np.bool_)
    for b in range(len(gains)):
        for node in range(first_cu, first_tx):
            removed[node] = not present[b, node]
        for j in range(num_pairs):
            rx, tx = uint64(first_rx + j), uint64(first_tx + j)  # A downlink has no transmitter node, so tx == rx.
            absent_pairs[b, j] = removed[rx] = removed[tx] = not (present[b, rx] & present[b, tx])
        for n in range(len(source) if removed.any() else 0):
            if removed[uint64(source[n])] | removed[uint64(target[n])]:
                gains[b, n] = NO_PATH
    return absent_pairs


class Topology:
    """The nodes and mean gains of B envs."""

    nodes_m: np.ndarray  # (B, nodes) complex
    start_m: np.ndarray  # (B, nodes) at the start of the episode
    shadowing_db: np.ndarray  # (B, P)
    mean_gains: np.ndarray  # (B, num_links) float32
    motion: RandomWaypoint | LaneMotion | Playback | None = None
    absent_pairs: np.ndarray | None = None  # (B, J) in the next slot. Only with tracks.
    absent_cus: np.ndarray | None = None  # (B, K·I) in the next slot. Only with tracks.

    def __init__(self, scenario: Scenario) -> None:
        self.scenario, self.pair_cells, self._slices = scenario, scenario.pair_cells, scenario.node_slices
        self.paths = paths = find_paths(scenario)
        self._layout = scenario.drawn_layout and resolve_plugin(scenario.drawn_layout, LAYOUTS)
        self.playback = None if scenario.tracks is None else Playback(scenario, scenario.tracks)
        self._snapshots = None if scenario.gains is None else Snapshots(scenario, scenario.gains)
        at_bs = np.minimum(paths.source, paths.target) < self._slices.bs.stop
        models = {
            link: build_pathloss(setting, link, scenario.carrier_ghz)
            for link, setting in scenario.pathloss_by_link.items()
        }
        self._losses = Losses(models, paths, at_bs, scenario.min_link_distance_m)
        self._antennas_db = self._sum_antenna_gains_db()
        deviation_db = scenario.shadowing_db_by_link
        self._deviations_db = np.where(at_bs, deviation_db["bs"], deviation_db["d2d"]).astype(float32)

    @property
    def nodes_by_kind_m(self) -> Nodes[np.ndarray]:
        """Views of `nodes_m` by kind. For downlinks, `tx` holds each pair's BS."""
        points = Nodes(*(self.nodes_m[:, span] for span in self._slices))
        return points._replace(tx=points.bs[:, self.pair_cells]) if self.scenario.downlink else points

    @property
    def pairs_m(self) -> np.ndarray:
        """(B, J, 2) the coordinates of each pair's transmitter, or of a downlink's receiver."""
        span = self._slices.rx if self.scenario.downlink else self._slices.tx
        return self.nodes_m[:, span, None].copy().view(np.float64)

    def begin_episode(self, episode_keys: np.ndarray) -> None:
        """Sample the nodes and mean gains of one env per key."""
        scenario, positions = self.scenario, self.scenario.positions
        keys = episode_keys
        if scenario.topology_seed is not None:
            keys = derive_keys(scenario.topology_seed, 1).repeat(len(keys))
        self.nodes_m = self.start_m = self._sample_nodes(keys)
        self._shadowing_seeds = derive_child_keys(keys, _SHADOWING) % uint64(10**9)  # Exact in a spreadsheet cell.
        if positions is not None and positions.shadowing_seed is not None:
            self._shadowing_seeds[:] = positions.shadowing_seed
        if self._snapshots:
            self.mean_gains = self._snapshots.begin_episode(Draws(derive_child_keys(keys, _SHADOWING)))
            return
        normals = draw_normals(derive_child_keys(self._shadowing_seeds, 0), len(self.paths.source))
        self.shadowing_db = self._deviations_db * normals
        if scenario.mobility:
            self.motion = self.playback or self._build_motion(derive_child_keys(episode_keys, _LEGS))
            self._shadowing_keys = derive_child_keys(episode_keys, _SHADOWING_UPDATES)
        loss_db = self._losses.begin_episode(self.nodes_m, self._shadowing_seeds)
        self._set_gains(db_to_linear(self.shadowing_db - (loss_db - self._antennas_db)))

    def move_nodes(self, slot: int) -> np.ndarray | None:
        """Advance the mean gains to `slot`. Return the indices of the envs in which a speed changed, or None."""
        if self._snapshots:
            self.mean_gains = self._snapshots.get_gains(slot)
        if self.motion is None:
            return None
        self.nodes_m, distance_m, speed_changed = self.motion.step(self.nodes_m, slot)
        gains = self._losses.update_losses(self.nodes_m)
        movement = distance_m, float(self.scenario.shadowing_distance_m)
        per_path = self._deviations_db, self._antennas_db, self.paths.runs
        _update_shadowing(self.shadowing_db, gains, self._shadowing_keys, slot, *movement, *per_path)
        self._set_gains(gains)
        return changed if len(changed := speed_changed.nonzero()[0]) else None

    def get_positions(self, env: int) -> Positions:
        """Return the current positions in `env`, with the seed of the episode's initial shadowing."""
        points = [(point.real, point.imag) for point in self.nodes_m[env].tolist()]
        parts = {kind: points[span] for kind, span in self._slices._asdict().items()}
        cells = self.pair_cells.tolist() if self.scenario.num_base_stations > 1 else None
        return Positions.parse({**parts, "pair_cells": cells, "shadowing_seed": int(self._shadowing_seeds[env])})

    def expand_to_links(self, per_path: np.ndarray) -> np.ndarray:
        """Expand values per path (B, P) to values per link (B, num_links)."""
        return per_path.take(self.paths.of_link, axis=1) if self.scenario.frequency_selective else per_path

    def _sum_antenna_gains_db(self) -> np.ndarray:
        scenario, paths = self.scenario, self.paths
        pair_db = scenario.pair_antenna_gain_db
        by_kind = Nodes(bs=scenario.bs_antenna_gain_db, cu=scenario.cu_antenna_gain_db, tx=pair_db, rx=pair_db)
        node_db = np.repeat(by_kind, [span.stop - span.start for span in self._slices])
        return (node_db[paths.source] + node_db[paths.target] + scenario.direct_gain_db * paths.direct).astype(float32)

    def _sample_nodes(self, keys: np.ndarray) -> np.ndarray:
        if self.playback:
            return self.playback.begin_episode(derive_child_keys(keys, _POSITIONS))
        positions, draws = self.scenario.positions, Draws(keys, chain([_POSITIONS, _OFFSETS], count(_MORE_POSITIONS)))
        points = self._layout(self.scenario, draws) if positions is None else center_positions(positions)
        return concatenate_nodes(self._slices, points, len(keys))

    def _build_motion(self, keys: np.ndarray) -> RandomWaypoint | LaneMotion:
        if self.scenario.drawn_layout == "highway":
            return LaneMotion(self.scenario, keys, self.start_m)
        return RandomWaypoint(self.scenario, keys, self._sample_waypoints)

    def _sample_waypoints(self, draws: Draws) -> np.ndarray:
        """Sample waypoints from a new layout or, with fixed positions, uniformly in the nodes' cells."""
        scenario = self.scenario
        if scenario.positions is None:
            nodes_m = concatenate_nodes(self._slices, self._layout(scenario, draws), len(self.nodes_m))
            return nodes_m[:, get_waypoint_nodes(scenario)]
        return sample_in_cells(scenario, draws, self.nodes_by_kind_m.bs[0])

    def _set_gains(self, gains: np.ndarray) -> None:
        if self.playback:
            present, nodes, paths = self.playback.present, self._slices, self.paths
            starts = nodes.cu.start, nodes.tx.start, nodes.rx.start
            self.absent_pairs = _remove_absent_paths(gains, present, starts, paths.source, paths.target)
            self.absent_cus = ~present[:, nodes.cu]
        self.mean_gains = self.expand_to_links(gains)
