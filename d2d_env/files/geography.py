"""Projection from WGS 84 longitude and latitude to metres east and north. Points are complex numbers x + iy."""

from collections.abc import Callable

import numpy as np

from d2d_env.files.positions import MAX_RANGE_M

_SWAP_HINT = "are latitude and longitude swapped?"


def project_points(points_deg: np.ndarray, origin_deg: complex, get_location: Callable[[int], str]) -> np.ndarray:
    """Apply the azimuthal equidistant projection around `origin_deg`. `get_location` names a point's row in errors.

    Within `MAX_RANGE_M`, distances are distorted by at most 0.41%, including at the poles and the date line.
    """
    from pyproj import Proj  # Deferred: the import takes 0.1 s.

    for name, degrees, limit in ("latitude", points_deg.imag, 90), ("longitude", points_deg.real, 360):
        for index in np.flatnonzero(abs(degrees) > limit)[:1]:
            hint = _SWAP_HINT if degrees[index] <= 360 and limit == 90 else "is it in degrees?"
            raise ValueError(f"{get_location(index)}: {name} must be within ±{limit}°, not {degrees[index]:g}; {hint}")
    projection = Proj(proj="aeqd", ellps="WGS84", lon_0=origin_deg.real, lat_0=origin_deg.imag)
    points_m = np.empty_like(points_deg)
    points_m.real, points_m.imag = projection(points_deg.real, points_deg.imag)
    if (far := ~(abs(points_m) <= MAX_RANGE_M)).any():
        outlier = int((~far if far.mean() > 0.5 and not far.all() else far).argmax())  # The origin may be the outlier.
        point = f"latitude {points_deg[outlier].imag:g}, longitude {points_deg[outlier].real:g}"
        raise ValueError(f"{get_location(outlier)}: {point} is over {MAX_RANGE_M:,} m from other devices; {_SWAP_HINT}")
    return points_m
