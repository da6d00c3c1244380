"""The settings that place the nodes."""

import math
from typing import TYPE_CHECKING

from pydantic import Field

from d2d_env.core.plugins import Plugin, require_known
from d2d_env.core.settings import require_ordered
from d2d_env.files.positions import Point, Positions
from d2d_env.files.tracks import Tracks
from d2d_env.radio.propagation import has_random_los
from d2d_env.settings import Inapplicable, Metres, ScenarioPart

if TYPE_CHECKING:
    from d2d_env.scenario import Scenario

_CELL = ["cell_radius_m", "min_bs_distance_m"]
_PAIR_DISTANCES = ["min_pair_distance_m", "max_pair_distance_m"]
_GEOMETRY_BY_LAYOUT = {
    "cells": [*_CELL, *_PAIR_DISTANCES],
    "square": ["square_side_m", *_PAIR_DISTANCES],
    "highway": ["road_length_m", "num_lanes", "vehicles_per_km", "min_bs_distance_m"],
}
_GEOMETRY = list(dict.fromkeys(name for names in _GEOMETRY_BY_LAYOUT.values() for name in names))


class LayoutSettings(ScenarioPart):
    """A random layout and its geometry, or `positions` or `tracks` instead."""

    layout: Plugin = "cells"
    cell_radius_m: Metres = 500
    square_side_m: Metres = 500
    road_length_m: Metres = 2000
    num_lanes: int = Field(3, ge=1, le=20)
    vehicles_per_km: float = Field(123, gt=0, le=2000)  # Six lanes at 70 km/h, with 2.5 s between vehicles.
    min_bs_distance_m: float = Field(35, ge=0)
    min_pair_distance_m: float = Field(10, ge=0)
    max_pair_distance_m: Metres = 50
    positions: Positions | None = None
    tracks: Tracks | None = None
    bs_position: Point | None = None
    topology_seed: int | None = Field(None, ge=0)

    @staticmethod
    def check_consistency(scenario: Scenario) -> None:
        require_known("layout", scenario.layout, _GEOMETRY_BY_LAYOUT)
        used_geometry = _list_used_geometry(scenario)
        for low, high in reversed(_CELL), _PAIR_DISTANCES:
            if low in used_geometry and high in used_geometry:
                require_ordered(scenario, low, high)
        if scenario.given_positions is not None:
            _check_positions(scenario.given_positions, scenario.downlink)
        elif scenario.tracks is not None:
            if scenario.num_base_stations > 1 or scenario.downlink:
                raise ValueError("for several base stations or for downlinks, the tracks need a column role")
        elif scenario.drawn_layout == "square":
            _check_square(scenario)
        elif scenario.drawn_layout == "highway":
            _check_highway(scenario)
        elif scenario.num_base_stations > 1 and scenario.min_bs_distance_m > math.sqrt(3) / 2 * scenario.cell_radius_m:
            raise ValueError("min_bs_distance_m must lie inside a hexagon, within 0.866 times cell_radius_m")

    @staticmethod
    def list_inapplicable(scenario: Scenario) -> Inapplicable:
        if not scenario.num_base_stations:
            yield ["min_bs_distance_m", "bs_position"], "num_base_stations is 0"
        if scenario.downlink:
            yield _PAIR_DISTANCES, "downlink is true, so receivers are uniform in their cells"
        used_geometry = _list_used_geometry(scenario)
        unused_geometry = [name for name in _GEOMETRY if name not in used_geometry]
        for source in "positions", "tracks", "gains":
            if getattr(scenario, source) is not None:
                yield ["layout", *unused_geometry], f"{source} replaces the layout"
        yield unused_geometry, f"layout is {scenario.layout!r}"
        if not (scenario.num_base_stations or scenario.pairs_interfere or scenario.mobility):
            yield ["cell_radius_m"], "with no BS, no mobility and access='collision', only the pairs' lengths matter"
        if scenario.tracks is None or scenario.tracks.positions is not None:
            yield ["bs_position"], "it is only for tracks that name no roles"
        if _is_topology_fixed(scenario):
            yield ["topology_seed"], f"{'gains' if scenario.gains else 'positions'} already fixes the mean gains"

    @property
    def given_positions(self) -> Positions | None:
        """The nodes that `positions` gives, or `tracks` with roles."""
        return self.positions if self.tracks is None else self.tracks.positions

    @property
    def num_vehicles(self) -> int:
        """The number of vehicles on the highway, including those without a role."""
        return round(self.vehicles_per_km * self.road_length_m / 1000)


def _list_used_geometry(scenario: Scenario) -> list[str]:
    if scenario.gains is not None or scenario.tracks is not None:
        return []
    if scenario.positions is not None:
        names = _CELL if scenario.mobility else []  # The waypoints are drawn in the cells.
    else:
        names = _GEOMETRY_BY_LAYOUT.get(str(scenario.layout), _GEOMETRY)
    return [name for name in names if scenario.num_base_stations or name != "min_bs_distance_m"]


def _is_topology_fixed(scenario: Scenario) -> bool:
    """Return whether files leave nothing random in the mean gains of an episode's first slot."""
    if scenario.gains is not None:
        return len(scenario.gains.matrices) == 1
    if scenario.positions is None:
        return False
    is_random = scenario.has_shadowing or any(map(has_random_los, scenario.pathloss_by_link.values()))
    return scenario.positions.shadowing_seed is not None or not is_random


def _check_square(scenario: Scenario) -> None:
    if scenario.num_base_stations:
        raise ValueError(f"layout 'square' has no base station, but num_base_stations is {scenario.num_base_stations}")
    require_ordered(scenario, "max_pair_distance_m", "square_side_m")
    if scenario.min_pair_distance_m > scenario.square_side_m / 2:
        raise ValueError("min_pair_distance_m exceeds half of square_side_m, so a receiver may not fit in the square")


def _check_highway(scenario: Scenario) -> None:
    if scenario.num_base_stations > 1 or scenario.downlink:
        raise ValueError("layout 'highway' has at most one base station, and no downlinks")
    if (num_devices := scenario.node_slices.rx.stop - scenario.num_base_stations) > scenario.num_vehicles:
        raise ValueError(
            f"road_length_m and vehicles_per_km give {scenario.num_vehicles} vehicles, "
            f"but the CUs and the pairs need {num_devices}"
        )


def _check_positions(positions: Positions, downlink: bool) -> None:
    if downlink and (positions.tx or positions.cu):
        raise ValueError("downlink is true, so the positions must hold only base stations and receivers")
    if not downlink and not positions.tx:
        raise ValueError("the positions have no transmitter (tx); if the base stations transmit, set downlink=True")
    if not downlink and positions.bs and not positions.cu:
        raise ValueError("the positions have a bs but no cu; omit the bs for a network of pairs only")
