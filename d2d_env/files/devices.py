"""Building and validating a network from the devices that a file lists."""

import math
import statistics
from collections.abc import Iterable
from typing import NamedTuple

from d2d_env.files.positions import Point, Positions, find_nearest_sites
from d2d_env.files.tables import ROLES, DeviceId

MAX_BS_DISTANCE_M = 100_000
"""The largest `cell_radius_m`. A BS further than this from every device is in another coordinate system."""


class Device(NamedTuple):
    """One device of a file."""

    location: str  # For error messages: "row 3".
    role: str
    id: DeviceId
    point: Point
    cell: DeviceId = ""  # The id of its BS, if the file gives one.


def check_role_and_id(location: str, role: str | None, device_id: DeviceId) -> None:
    """Reject a row that does not identify a device. `role` is None in a file without that column."""
    if role not in (None, *ROLES):
        raise ValueError(f"{location}: the role must be bs, cu, tx or rx, not {role!r:.40}")
    if device_id == "" and role != "bs":
        raise ValueError(f"{location}: the id is empty")


def _group_by_role(devices: Iterable[Device]) -> dict[str, list[Device]]:
    """Group devices by role, sorted by id if all ids are integers. Receivers take their transmitters' order."""
    by_role: dict[str, dict[DeviceId, Device]] = {role: {} for role in ROLES}
    for device in devices:
        first = by_role[device.role].setdefault(device.id, device)
        if first is not device:
            label = f"{device.role} with id {device.id}" if device.id != "" else "the bs"
            raise ValueError(f"{device.location}: {label} is repeated from {first.location}")
    is_downlink = by_role["bs"] and not by_role["tx"] and not by_role["cu"]
    for role, peer_role, peer_name in ("tx", "rx", "receiver"), ("rx", "tx", "transmitter"):
        for device in () if is_downlink else by_role[role].values():
            if device.id not in by_role[peer_role]:
                raise ValueError(f"{device.location}: {role} with id {device.id} has no {peer_name} ({peer_role})")
    if not by_role["rx"]:
        raise ValueError("there is no tx and no rx; a network needs at least one link")
    if by_role["cu"] and not by_role["bs"]:
        raise ValueError("there is no bs for the CUs to transmit to")

    def sort_devices(role: str) -> list[Device]:
        ids = by_role["tx" if role == "rx" and not is_downlink else role]
        return [by_role[role][key] for key in (sorted(ids) if all(isinstance(key, int) for key in ids) else ids)]

    return {role: sort_devices(role) for role in ROLES}


def _assign_cells(devices: list[Device], sites: list[Device]) -> list[int]:
    """Return the index of the BS that each device names, or else of the nearest BS."""
    nearest = find_nearest_sites([device.point for device in devices], [site.point for site in sites]).tolist()
    site_indices = {site.id: index for index, site in enumerate(sites) if site.id != ""}
    for device in devices:
        if device.cell != "" and device.cell not in site_indices:
            raise ValueError(f"{device.location}: the cell must be the id of a bs, not {device.cell!r:.40}")
    return [site_indices.get(device.cell, cell) for device, cell in zip(devices, nearest, strict=True)]


def _merge_pair_cell(tx: Device, rx: Device) -> Device:
    """Return `tx` with the cell that either end names."""
    if "" not in (tx.cell, rx.cell) and tx.cell != rx.cell:
        raise ValueError(f"{rx.location}: rx with id {rx.id} is in cell {rx.cell}, but its tx is in cell {tx.cell}")
    return tx if rx.cell == "" else tx._replace(location=rx.location, cell=rx.cell)


def build_network(devices: Iterable[Device], shadowing_seed: int | None = None) -> tuple[Positions, list[Device]]:
    """Return the network's positions, and its devices in node order: BSs, CUs, transmitters, receivers."""
    by_role, pair_cells = _group_by_role(devices), None
    if len(sites := by_role["bs"]) > 1:
        cu_cells = dict(zip(by_role["cu"], _assign_cells(by_role["cu"], sites), strict=True))
        counts = [list(cu_cells.values()).count(index) for index in range(len(sites))]
        if min(counts) != max(counts):
            fewest, most = (f"bs {sites[counts.index(count)].id} has {count}" for count in (min(counts), max(counts)))
            raise ValueError(f"every bs needs one cu for each channel, but {fewest} and {most}; see the column cell")
        by_role["cu"].sort(key=cu_cells.__getitem__)
        ends = zip(by_role["tx"] or by_role["rx"], by_role["rx"], strict=True)
        pair_cells = _assign_cells([_merge_pair_cell(tx, rx) for tx, rx in ends], sites)
    points = {role: [device.point for device in by_role[role]] for role in ROLES}
    positions = Positions.parse({**points, "pair_cells": pair_cells, "shadowing_seed": shadowing_seed})
    return positions, [device for role in ROLES for device in by_role[role]]


def check_coordinates(positions: Positions, hint: str = "") -> None:
    """Reject positions that are implausible in metres. `hint` is appended to the error message.

    The pair distance is the best evidence, since a room in metres has the same extent as a town in kilometres.
    """
    points = (*positions.cu, *positions.tx, *positions.rx)
    origin = (positions.bs or positions.rx)[0]
    radius_m = max(math.dist(point, origin) for point in points)
    transmitters = positions.tx or [positions.bs[cell] for cell in positions.get_pair_cells()]
    pair_m = statistics.median(map(math.dist, transmitters, positions.rx, strict=False))
    # In kilometres, few pairs exceed 0.3; in metres, none exceeds 10,000. Downlinks are ten times as long.
    min_pair_m, max_pair_m = (0.3, 10_000) if positions.tx else (3, 100_000)
    if pair_m > max_pair_m:
        unit = "millimetres or centimetres"
    elif positions.bs and all(math.dist(point, bs) > MAX_BS_DISTANCE_M for bs in positions.bs for point in points):
        raise ValueError(f"every device is over {MAX_BS_DISTANCE_M:,} m from every bs; use one origin for all rows")
    elif radius_m > 100 or (radius_m >= 1 and pair_m >= min_pair_m):  # No site has a radius of 100 km.
        return
    elif pair_m < min_pair_m / 60 and all(abs(value) <= 360 for point in points for value in point):
        unit = "degrees of longitude and latitude"  # A pair of 0.005 is 550 m in degrees, but only 5 m in kilometres.
    else:
        unit = "kilometres"
    raise ValueError(
        f"the coordinates look like {unit}: read as metres, the median pair is {pair_m:.3g} m long, and every device "
        f"is within {radius_m:.3g} m of the {'bs' if positions.bs else 'first rx'}. Convert them to metres, or "
        f"for degrees name a CSV file's columns latitude and longitude{hint}"
    )
