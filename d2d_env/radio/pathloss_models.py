"""Path-loss models: functions from horizontal distances in metres to median losses in dB.

To add one, decorate a function with `@register_model`. Its keyword-only parameters become its settings, with their
types and bounds. If it has a `los_probability`, `los` is sampled for each path unless it is set. Each formula is
extrapolated beyond the distances that it was fitted on, and `build_pathloss` applies the free-space floor.
The specifications were not available, so each docstring names the secondary sources of its formula.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from statistics import NormalDist
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from d2d_env.core.plugins import Function
from d2d_env.core.units import linear_to_db

Link = Literal["bs", "d2d"]
DistanceFunction = Callable[[np.ndarray], np.ndarray]

_WAVELENGTH_AT_1_GHZ_M = 0.299792458


class Model(NamedTuple):
    """A function (distance_m, link, carrier_ghz, *, settings) -> loss_db, and the carriers it was fitted on."""

    function: Function
    carriers_ghz: tuple[float, float] = (0, math.inf)
    nlos_carriers_ghz: tuple[float, float] | None = None  # If they differ from `carriers_ghz`.
    los_probability: DistanceFunction | None = None
    has_free_space_floor: bool = True
    bs_only_parameters: tuple[str, ...] = ("bs_height_m",)  # Those that have no effect between devices.


MODELS: dict[str, Model] = {}


def register_model(name: str, **fields: Any) -> Callable[[Function], Function]:
    """Return a decorator that registers a function under `name`, with the other `fields` of its `Model`."""

    def register(function: Function) -> Function:
        MODELS[name] = Model(function, **fields)
        return function

    return register


def compute_free_space_db(distance_m: float, carrier_ghz: float) -> float:
    """Friis's loss, 20·log10(4π·d/λ)."""
    return 2 * linear_to_db(4 * math.pi * distance_m * carrier_ghz / _WAVELENGTH_AT_1_GHZ_M)


@register_model("default", carriers_ghz=(1.4, 2.8), bs_only_parameters=("bs_height_m", "device_height_m"))
def compute_default_db(
    distance_m: np.ndarray,
    link: Link,
    carrier_ghz: float,
    *,
    bs_height_m: Annotated[float, Field(ge=0, le=200)] = 1.5,
    device_height_m: Annotated[float, Field(ge=0, le=200)] = 1.5,
) -> np.ndarray:
    """128.1 + 37.6·log10(d/km) to the BS, the usual 3GPP macro formula, and 148 + 40·log10(d/km) between devices.

    Both stand for 2 GHz and ignore the carrier, so they are held to carriers whose free-space loss is within about 3 dB
    of that. The heights only lengthen the path to the BS.
    """
    if link == "bs" and bs_height_m != device_height_m:
        distance_m = np.hypot(distance_m, bs_height_m - device_height_m)
    at_1_km_db, per_decade_db = (128.1, 37.6) if link == "bs" else (148, 40)
    return at_1_km_db + per_decade_db * np.log10(distance_m / 1000)


@register_model("log-distance")
def compute_log_distance_db(
    distance_m: np.ndarray,
    link: Link,
    carrier_ghz: float,
    *,
    exponent: Annotated[float, Field(gt=0, le=10)] = 3.5,
    reference_m: Annotated[float, Field(gt=0, le=100_000)] = 1,
    reference_loss_db: Annotated[float | None, Field(ge=0, le=300)] = None,
) -> np.ndarray:
    """L(d0) + 10·n·log10(d/d0). Unless given, L(d0) is the free-space loss."""
    if reference_loss_db is None:
        reference_loss_db = compute_free_space_db(reference_m, carrier_ghz)
    return reference_loss_db + exponent * linear_to_db(distance_m / reference_m)


@register_model("cost231-hata", carriers_ghz=(1.5, 2), bs_only_parameters=())
def compute_cost231_hata_db(
    distance_m: np.ndarray,
    link: Link,
    carrier_ghz: float,
    *,
    bs_height_m: Annotated[float, Field(ge=1, le=200)] = 30,
    device_height_m: Annotated[float, Field(ge=1, le=10)] = 1.5,
    metropolitan: bool = False,
) -> np.ndarray:
    """COST 231's extension of Hata's model, fitted on 1–20 km from an antenna of 30–200 m, above the roofs.

    As in "Integrated Wireless Propagation Models", eq. 2.12.2.1, and Wikipedia's "COST Hata model". Omits Hata's
    height correction for large cities (0.05 dB from this one at 1.5 m) and his suburban and open-area corrections.
    """
    log_f, log_h = math.log10(carrier_ghz * 1000), math.log10(bs_height_m)
    height_gain_db = (1.1 * log_f - 0.7) * device_height_m - (1.56 * log_f - 0.8)
    at_1_km_db = 46.3 + 33.9 * log_f - 13.82 * log_h - height_gain_db + 3 * metropolitan
    return at_1_km_db + (44.9 - 6.55 * log_h) * np.log10(distance_m / 1000)


def _compute_b1_los_db(distance_m: np.ndarray, carrier_ghz: float, heights_m2: float) -> np.ndarray:
    """Return WINNER II B1's two-slope LOS loss. `heights_m2` is the product of the two antenna heights."""
    log_d, log_f = np.log10(distance_m), math.log10(carrier_ghz / 5)
    far_db = 40 * log_d + 9.45 - 17.3 * math.log10(heights_m2) + 2.7 * log_f
    return np.where(distance_m < 4 * heights_m2 * carrier_ghz / 0.3, 22.7 * log_d + 41 + 20 * log_f, far_db)


@register_model("v2x-marl-bench", carriers_ghz=(2, 6), has_free_space_floor=False)
def compute_v2x_marl_bench_db(distance_m: np.ndarray, link: Link, carrier_ghz: float) -> np.ndarray:
    """V2X-MARL-Bench's loss between vehicles: WINNER II B1 LOS with the full antenna heights of 1.5 m, from 3 m on.

    At 2 GHz the breakpoint is at 60 m. The first slope is up to 4.1 dB below free space, as in the benchmark.
    """
    return _compute_b1_los_db(np.maximum(distance_m, 3), carrier_ghz, 1.5 * 1.5)


@register_model("winner2-b1", carriers_ghz=(2, 6))
def compute_winner2_b1_db(
    distance_m: np.ndarray,
    link: Link,
    carrier_ghz: float,
    *,
    los: bool = True,
    bs_height_m: Annotated[float, Field(gt=1, le=200)] = 10,
    device_height_m: Annotated[float, Field(gt=1, le=10)] = 1.5,
) -> np.ndarray:
    """WINNER II's urban micro-cell (D1.1.2 V1.2, table 4-4). Between devices, both ends are at `device_height_m`.

    The coefficients are those on which several public simulators agree; the street geometry is the report's (section
    4.3). There is no street map here, so an NLOS path turns one corner between two equal legs, and never loses less
    than the LOS path. Omits the probability of LOS.
    """
    heights_m2 = ((bs_height_m if link == "bs" else device_height_m) - 1) * (device_height_m - 1)  # Effective heights.
    compute_los_db = partial(_compute_b1_los_db, carrier_ghz=carrier_ghz, heights_m2=heights_m2)
    if los:
        return compute_los_db(distance_m)
    leg_m = distance_m / math.sqrt(2)
    exponent = np.maximum(2.8 - 0.0024 * leg_m, 1.84)
    corner_db = 20 - 12.5 * exponent + exponent * linear_to_db(leg_m) + 3 * math.log10(carrier_ghz / 5)
    return np.maximum(compute_los_db(leg_m) + corner_db, compute_los_db(distance_m))


@register_model("itu-p1411", carriers_ghz=(0.3, 3))
def compute_itu_p1411_db(
    distance_m: np.ndarray,
    link: Link,
    carrier_ghz: float,
    *,
    environment: Literal["suburban", "urban", "dense-urban"] = "urban",
    location_percent: Annotated[float, Field(ge=1, le=99)] = 50,
    transition_m: Annotated[float, Field(gt=0, le=1000)] = 20,
) -> np.ndarray:
    """ITU-R P.1411-11 §4.3.1, equations 58–64: both ends near street level, up to 3 km. LOS nearby, NLOS beyond.

    This and the next two models follow OFCOM's implementation (github.com/eeveetza/p1411). All three omit the
    recommendation's site-specific methods, which need street and building data.
    """
    fraction, log_f, sigma_db = location_percent / 100, math.log10(carrier_ghz * 1000), 7
    los_1_km_db = 32.45 + 20 * log_f + 1.5624 * sigma_db * (math.sqrt(-2 * math.log(1 - fraction)) - 1.1774)
    urban_db = {"suburban": 0, "urban": 6.8, "dense-urban": 2.3}[environment]
    nlos_1_km_db = 9.5 + 45 * log_f + urban_db + NormalDist(0, sigma_db).inv_cdf(fraction)
    corner_m = 212 * math.log10(fraction) ** 2 - 64 * math.log10(fraction) if fraction < 0.45 else 79.2 - 70 * fraction
    los_db = los_1_km_db + 20 * np.log10(np.minimum(distance_m, corner_m) / 1000)
    nlos_db = nlos_1_km_db + 40 * np.log10(np.maximum(distance_m, corner_m + transition_m) / 1000)
    loss_db = los_db + (nlos_db - los_db) * np.clip((distance_m - corner_m) / transition_m, 0, 1)
    return np.maximum(loss_db, los_1_km_db + 20 * np.log10(distance_m / 1000))  # Never below the LOS path.


def _compute_site_general_db(
    distance_m: np.ndarray, carrier_ghz: float, *fits: tuple[float, float, float]
) -> np.ndarray:
    """The largest of the fits (α, β, γ). An NLOS fit, taken below its shortest distance, would undercut the LOS one."""
    distance_db, carrier_db = linear_to_db(distance_m), linear_to_db(carrier_ghz)
    return reduce(np.maximum, (alpha * distance_db + beta + gamma * carrier_db for alpha, beta, gamma in fits))


@register_model("itu-p1411-canyon", carriers_ghz=(0.8, 82))
def compute_itu_p1411_canyon_db(
    distance_m: np.ndarray, link: Link, carrier_ghz: float, *, los: bool = True
) -> np.ndarray:
    """ITU-R P.1411-11 §4.1.1: both ends below the roofs. LOS for 5–660 m; NLOS among high-rises for 30–715 m."""
    los_fit, nlos_fit = (2.12, 29.2, 2.11), (4.00, 10.2, 2.36)
    return _compute_site_general_db(distance_m, carrier_ghz, *([los_fit] if los else [los_fit, nlos_fit]))


@register_model("itu-p1411-rooftop", carriers_ghz=(2.2, 73), nlos_carriers_ghz=(2.2, 66.5))
def compute_itu_p1411_rooftop_db(
    distance_m: np.ndarray, link: Link, carrier_ghz: float, *, los: bool = True
) -> np.ndarray:
    """ITU-R P.1411-11 §4.2.1: one end above the roofs. LOS for 55–1,200 m; NLOS among high-rises for 260–1,200 m."""
    los_fit, nlos_fit = (2.29, 28.6, 1.96), (4.39, -6.27, 2.30)
    return _compute_site_general_db(distance_m, carrier_ghz, *([los_fit] if los else [los_fit, nlos_fit]))


@register_model("itu-p1411-two-slope", carriers_ghz=(0.3, 3))
def compute_itu_p1411_two_slope_db(
    distance_m: np.ndarray,
    link: Link,
    carrier_ghz: float,
    *,
    bs_height_m: Annotated[float, Field(gt=0, le=200)] = 1.5,
    device_height_m: Annotated[float, Field(gt=0, le=200)] = 1.5,
) -> np.ndarray:
    """ITU-R P.1411's median LOS loss along a street: 20 dB a decade up to the ground reflection's breakpoint, then 40.

    As Cui, Shen and Yu use it in "Spatial deep learning for wireless scheduling". Between devices, both ends are at
    `device_height_m`. The formula's 6 dB is a rounded 6.02, so its first slope lies 0.02 dB below free space.
    """
    wavelength_m = _WAVELENGTH_AT_1_GHZ_M / carrier_ghz
    heights_m2 = (bs_height_m if link == "bs" else device_height_m) * device_height_m
    at_breakpoint_db = abs(20 * math.log10(wavelength_m**2 / (8 * math.pi * heights_m2))) + 6
    decades = np.log10(distance_m / (4 * heights_m2 / wavelength_m))
    return at_breakpoint_db + np.where(decades > 0, 40, 20) * decades


class _Tr38901Fit(NamedTuple):
    """One scenario's numbers in TR 38.901, tables 7.4.1-1 and 7.4.2-1. Losses are at 1 m and 1 GHz."""

    los_db: float
    los_db_per_decade: float
    nlos_db: float
    nlos_db_per_decade: float
    nlos_db_per_carrier_decade: float
    nlos_db_per_device_m: float
    los_decay_m: float

    def compute_los_probability(self, distance_m: np.ndarray) -> np.ndarray:
        near_term = np.minimum(18 / distance_m, 1)
        return near_term + (1 - near_term) * np.exp(-distance_m / self.los_decay_m)


_UMA = _Tr38901Fit(28.0, 22, 13.54, 39.08, 20, -0.6, 63)
_UMI = _Tr38901Fit(32.4, 21, 22.4, 35.3, 21.3, -0.3, 36)


def _compute_tr38901_db(
    fit: _Tr38901Fit, distance_m: np.ndarray, carrier_ghz: float, mast_m: float, device_m: float, los: bool | None
) -> np.ndarray:
    delta_h_m = mast_m - device_m
    log_d, log_f = np.log10(distance_m**2 + delta_h_m**2) / 2, math.log10(carrier_ghz)  # The distance is in 3D.
    breakpoint_m = 4 * (mast_m - 1) * (device_m - 1) * carrier_ghz / _WAVELENGTH_AT_1_GHZ_M  # Effective heights.
    decades_beyond = np.maximum(log_d - math.log10(math.hypot(breakpoint_m, delta_h_m)), 0)  # At 40 dB per decade.
    los_db = fit.los_db + fit.los_db_per_decade * log_d + (40 - fit.los_db_per_decade) * decades_beyond + 20 * log_f
    if los:
        return los_db
    at_1_m_db = fit.nlos_db + fit.nlos_db_per_carrier_decade * log_f + fit.nlos_db_per_device_m * (device_m - 1.5)
    return np.maximum(at_1_m_db + fit.nlos_db_per_decade * log_d, los_db)


@register_model("tr38901-uma", carriers_ghz=(0.5, 100), los_probability=_UMA.compute_los_probability)
def compute_tr38901_uma_db(
    distance_m: np.ndarray,
    link: Link,
    carrier_ghz: float,
    *,
    los: bool | None = None,
    bs_height_m: Annotated[float, Field(gt=1, le=200)] = 25,
    device_height_m: Annotated[float, Field(ge=1.5, le=13)] = 1.5,
) -> np.ndarray:
    """3GPP TR 38.901's urban macro-cell, for 10 m to 5 km. Unless `los` is given, it is drawn for each link.

    This and the next model are checked against Sionna. Between devices, both ends are at `device_height_m`. Both
    omit indoor devices, shadowing that depends on LOS, and correlation between the draws of nearby links. This one also
    omits devices above 13 m, whose surroundings have a random height.
    """
    mast_m = bs_height_m if link == "bs" else device_height_m
    return _compute_tr38901_db(_UMA, distance_m, carrier_ghz, mast_m, device_height_m, los)


@register_model("tr38901-umi", carriers_ghz=(0.5, 100), los_probability=_UMI.compute_los_probability)
def compute_tr38901_umi_db(
    distance_m: np.ndarray,
    link: Link,
    carrier_ghz: float,
    *,
    los: bool | None = None,
    bs_height_m: Annotated[float, Field(gt=1, le=200)] = 10,
    device_height_m: Annotated[float, Field(ge=1.5, le=22.5)] = 1.5,
) -> np.ndarray:
    """3GPP TR 38.901's urban micro-cell in a street canyon, for 10 m to 5 km. `los` is as for `tr38901-uma`."""
    mast_m = bs_height_m if link == "bs" else device_height_m
    return _compute_tr38901_db(_UMI, distance_m, carrier_ghz, mast_m, device_height_m, los)
