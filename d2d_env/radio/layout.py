"""Node layouts. Points are complex numbers x + iy, in metres.

A layout is a function (scenario, draws) -> {"bs": ..., "cu": ..., "tx": ..., "rx": ...}, each (B, count) or (count,).
It omits the node kinds that the scenario does not have.
"""

import cmath
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from d2d_env.core.jit import kernel
from d2d_env.core.streams import Draws
from d2d_env.files.positions import Point, Positions
from d2d_env.radio.ordering import Nodes

if TYPE_CHECKING:
    from d2d_env.scenario import Scenario

NodePoints = Mapping[str, np.ndarray]

_INRADIUS = math.sqrt(3) / 2  # Of a hexagon whose corners are 1 from its centre.
_DIRECTIONS = np.exp(1j * np.pi / 3 * np.arange(6))  # From a site to its six neighbours.

LANE_WIDTH_M = 4  # As on the freeway of 3GPP TR 36.885.


def get_road_center_m(scenario: Scenario) -> float:
    """Return the y of the highway's centre line. The road runs along x, with its near edge at `min_bs_distance_m`."""
    return scenario.min_bs_distance_m + scenario.num_lanes * LANE_WIDTH_M


def sample_annulus(draws: Draws, count: int, inner_m: float, outer_m: float) -> np.ndarray:
    """Return points (B, count) around the origin, uniform by area."""
    uniform = draws.uniform(2 * count)
    radius_m = np.sqrt(inner_m**2 + uniform[:, :count] * (outer_m**2 - inner_m**2))
    return radius_m * np.exp(2j * np.pi * uniform[:, count:])


def _sample_with_rejection(
    draws: Draws, sample: Callable[[Draws], np.ndarray], is_valid: Callable[[np.ndarray], Any]
) -> np.ndarray:
    attempts = draws.spawn_child()
    points = sample(attempts)
    while (invalid := ~is_valid(points)).any():
        points[invalid] = sample(attempts)[invalid]
    return points


def compute_hexagon_sites(count: int, radius_m: float) -> np.ndarray:
    """Return `count` centres of hexagons of circumradius `radius_m`: the origin, then ring by ring, anticlockwise."""
    sites, ring = [0j], 1
    while len(sites) < count:
        sites += [ring * _DIRECTIONS[n] + step * _DIRECTIONS[(n + 2) % 6] for n in range(6) for step in range(ring)]
        ring += 1
    return np.array(sites[:count], complex) * (2 * _INRADIUS * radius_m)


def sample_in_cells(scenario: Scenario, draws: Draws, sites: np.ndarray) -> np.ndarray:
    """Return a point per CU and then per pair, uniform in its cell: one disc, or a hexagon around each site."""
    count = scenario.cus_per_channel * scenario.num_channels + scenario.num_pairs
    inner_m = scenario.min_bs_distance_m if scenario.num_base_stations else 0

    def sample(draws: Draws) -> np.ndarray:
        return sample_annulus(draws, count, inner_m, scenario.cell_radius_m)

    def is_in_hexagon(points: np.ndarray) -> np.ndarray:
        return abs((points[..., None] / _DIRECTIONS[:3]).real).max(axis=-1) <= _INRADIUS * scenario.cell_radius_m

    if len(sites) <= 1:
        return sample(draws)
    cu_sites = sites[: scenario.cus_per_channel].repeat(scenario.num_channels)
    return np.append(cu_sites, sites[scenario.pair_cells]) + _sample_with_rejection(draws, sample, is_in_hexagon)


def sample_cells_layout(scenario: Scenario, draws: Draws) -> NodePoints:
    """Sample devices uniformly in their cells, and each D2D receiver in an annulus around its transmitter."""
    sites, count = compute_hexagon_sites(scenario.num_base_stations, scenario.cell_radius_m), scenario.num_pairs
    points = sample_in_cells(scenario, draws, sites)
    cu, pairs = points[:, :-count], points[:, -count:]
    if scenario.downlink:
        return {"bs": sites, "rx": pairs}
    offsets = sample_annulus(draws, count, scenario.min_pair_distance_m, scenario.max_pair_distance_m)
    return {"bs": sites, "cu": cu, "tx": pairs, "rx": pairs + offsets}


def sample_square_layout(scenario: Scenario, draws: Draws) -> NodePoints:
    """Sample transmitters uniformly in a square. A link's length is uniform, and resampled if it ends outside."""
    count, half_m = scenario.num_pairs, scenario.square_side_m / 2
    shortest_m, longest_m = scenario.min_pair_distance_m, scenario.max_pair_distance_m
    tx = half_m * (2 * draws.uniform(count) - 1 + 1j * (2 * draws.uniform(count) - 1))

    def sample(draws: Draws) -> np.ndarray:
        length_m = shortest_m + (longest_m - shortest_m) * draws.uniform(count)
        return tx + length_m * np.exp(2j * np.pi * draws.uniform(count))

    rx = _sample_with_rejection(draws, sample, lambda rx: np.maximum(abs(rx.real), abs(rx.imag)) <= half_m)
    return {"tx": tx, "rx": rx}


@kernel
def assign_roles(points_m: np.ndarray, num_cus: int, num_pairs: int) -> np.ndarray:
    """Return the indices of the CUs, transmitters and receivers in `points_m`, which lists devices in random order.

    The first devices are the CUs. For each pair, the next unassigned device transmits to the nearest unassigned one.
    """
    indices, tx = np.arange(num_cus + 2 * num_pairs), num_cus
    x, y = points_m.real.copy(), points_m.imag.copy()  # An infinite x marks an assigned receiver.
    for pair in range(num_pairs):
        while x[tx] == np.inf:
            tx += 1
        rx, min_squared = tx, np.inf
        for other in range(tx + 1, len(x)):
            squared = (x[other] - x[tx]) ** 2 + (y[other] - y[tx]) ** 2
            if squared < min_squared:
                rx, min_squared = other, squared
        indices[num_cus + pair], indices[num_cus + num_pairs + pair], x[rx] = tx, rx, np.inf
        tx += 1
    return indices


def sample_highway_layout(scenario: Scenario, draws: Draws) -> NodePoints:
    """Sample vehicles uniformly on a straight road with the BS beside its middle, and assign roles to some."""
    count, lanes, num_pairs = scenario.num_vehicles, scenario.num_lanes, scenario.num_pairs
    along_m = scenario.road_length_m * (draws.uniform(count) - 0.5)
    lane = np.ceil(2 * lanes * draws.uniform(count))  # From 1.
    vehicles_m = along_m + 1j * (scenario.min_bs_distance_m + (lane - 0.5) * LANE_WIDTH_M)
    num_cus = scenario.cus_per_channel * scenario.num_channels
    chosen_m = np.array([points_m[assign_roles(points_m, num_cus, num_pairs)] for points_m in vehicles_m])
    cu, tx, rx = np.split(chosen_m, [num_cus, num_cus + num_pairs], axis=1)
    return {"bs": np.zeros(scenario.num_base_stations), "cu": cu, "tx": tx, "rx": rx}


LAYOUTS = {"cells": sample_cells_layout, "square": sample_square_layout, "highway": sample_highway_layout}


def to_complex(points: tuple[Point, ...]) -> np.ndarray:
    """Convert (x, y) pairs to complex points, shape (count,)."""
    return np.reshape(points, (-1, 2)) @ np.array([1, 1j])


def compute_origin_m(positions: Positions) -> complex:
    """Return the point that becomes the origin: the first BS or, without one, the centroid of the devices."""
    return complex(to_complex(positions.bs[:1] or positions.tx + positions.rx).mean())


def center_positions(positions: Positions) -> NodePoints:
    """Convert `positions` to a layout's result, relative to their origin."""
    origin = compute_origin_m(positions)
    return {kind: to_complex(getattr(positions, kind)) - origin for kind in Nodes._fields}


def concatenate_nodes(nodes: Nodes[slice], node_points: NodePoints, num_envs: int) -> np.ndarray:
    """Validate a layout's result, and return it as one array (B, nodes)."""
    slices = nodes._asdict()
    if not isinstance(node_points, Mapping) or node_points.keys() - slices.keys():
        raise ValueError(f"the layout function must return a dict whose keys are among {', '.join(slices)}")
    nodes_m = np.empty((num_envs, slices["rx"].stop), complex)
    for kind, span in slices.items():
        points, count = np.asarray(node_points.get(kind, ())), span.stop - span.start
        if points.shape not in ((count,), (num_envs, count)):
            expected = f"points x + 1j*y of shape {(num_envs, count)} or {(count,)}"
            raise ValueError(f"the layout function must give {kind!r} as {expected}, not shape {points.shape}")
        nodes_m[:, span] = points
    if not cmath.isfinite(nodes_m.sum()):
        raise ValueError("the layout function returned a point that is not finite")
    return nodes_m
