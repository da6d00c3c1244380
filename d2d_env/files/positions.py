"""Fixed device positions."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from d2d_env.core.settings import Settings

Point = tuple[float, float]

MAX_RANGE_M = 1_000_000
"""Maximum distance of a device from the first BS or, without one, from the first receiver."""


def find_nearest_sites(points: Sequence[Point], sites: Sequence[Point]) -> np.ndarray:
    """Return an index into `sites` for each point."""
    sites_m = np.array(sites)
    return np.array([np.linalg.norm(sites_m - point, axis=1).argmin() for point in points], np.int64)


class Positions(Settings):
    """The value of the setting `positions`. Every point is (x, y) in metres.

    Attributes:
        bs: The base stations: a sequence of points, or one point. Default: one BS at the origin.
        cu: The CUs, ordered by cell and then by channel. Default: none.
        tx: The transmitter of each pair. Empty (the default) for downlinks.
        rx: The receiver of each pair.
        pair_cells: The BS index of each pair. Default: the nearest BS.
        shadowing_seed: Fixes the shadowing. Default: shadowing is drawn as for random positions.
    """

    bs: tuple[Point, ...] = ((0.0, 0.0),)
    cu: tuple[Point, ...] = ()
    tx: tuple[Point, ...] = ()
    rx: tuple[Point, ...] = Field(min_length=1)
    pair_cells: tuple[int, ...] | None = None
    shadowing_seed: int | None = Field(None, ge=0, lt=10**9)

    @field_validator("bs", mode="before")
    @classmethod
    def _wrap_single_point(cls, value: Any) -> Any:
        is_point = isinstance(value, Sequence | np.ndarray) and len(value) and isinstance(value[0], Real)
        return [value] if is_point else value

    @model_validator(mode="after")
    def _check_network(self) -> Self:
        if len(self.tx) != len(self.rx) and (self.tx or not self.bs):
            raise ValueError(f"len(tx)={len(self.tx)} must equal len(rx)={len(self.rx)}")
        if self.cu and (not self.bs or len(self.cu) % len(self.bs)):
            raise ValueError(f"len(cu)={len(self.cu)} must be a multiple of len(bs)={len(self.bs)}")
        cells = self.pair_cells
        if cells is not None and (len(cells) != len(self.rx) or not 0 <= min(cells) <= max(cells) < len(self.bs)):
            raise ValueError(f"pair_cells needs one index below {len(self.bs)} for each of the {len(self.rx)} pairs")
        origin, name = (self.bs[0], "bs") if self.bs else (self.rx[0], "first rx")
        for point in (*self.bs, *self.cu, *self.tx, *self.rx):
            if math.dist(point, origin) > MAX_RANGE_M:
                raise ValueError(f"the device at {point} is more than {MAX_RANGE_M:,} m from the {name} at {origin}")
        return self

    def get_pair_cells(self) -> np.ndarray:
        """Return the BS index of each pair, shape (J,). Requires a BS."""
        return np.array(self.pair_cells) if self.pair_cells else find_nearest_sites(self.tx or self.rx, self.bs)
