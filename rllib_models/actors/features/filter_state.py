"""A pair's memory of each channel: a Kalman filter on the CU's SNR, and running means. See `inputs.py` for units."""

import math
from typing import NamedTuple

from d2d_env.core.elementwise import Value
from d2d_env.core.jit import formula
from rllib_models.actors.features.inputs import (
    BS_INR,
    BS_INTERFERENCE,
    COLLISION,
    CU_SINR,
    INTERFERENCE,
    LAST_CHANNEL,
    LAST_POWER,
    MEAN_CHANNEL,
    NEPERS_PER_UNIT,
    OWN_SNR,
    SUCCESS,
    FeatureParameters,
    Rows,
    convert_to_linear,
    get_absent_cu_mask,
    get_continuation_mask,
    get_row,
    lerp,
)

_MIN_WEIGHT = 0.03  # Of a new sample in a running mean. The mean then spans a few fades, and tracks a pedestrian.
_MIN_OCCUPANCY_WEIGHT = 0.15  # Neighbours change channels much faster than mean gains change.
_PRIOR_VARIANCE = 6.0  # Of the CUs' mean ln SNR over a cell: 11 dB, from distance and shadowing.
_PRIOR_LN_SINR = 5.3  # A CU's SINR before any broadcast: 23 dB.
_CENSORED_OFFSET = 2.0  # A first measurement that is a lower bound is assumed to exceed the mean by this, in nepers.
_PROCESS_VARIANCE = 0.003  # Added to a mean ln SNR in each slot, so that the filter tracks a pedestrian.
_UNINFORMATIVE_BOUND = -30.0  # A lower bound on an ln SNR that leaves the filter's estimate unchanged.


class Forecast(NamedTuple):
    """A bivariate normal estimate of a CU's ln SNR and of its mean over the fading."""

    current: Value
    mean: Value
    variance: Value
    covariance: Value
    mean_variance: Value


class FilterState(NamedTuple):
    """The state for one channel. The initial state is all zeros."""

    slot_count: Value
    broadcast_count: Value
    ln_cu: Value  # These five fields are the `Forecast` for the next slot.
    ln_mean_cu: Value
    variance: Value
    covariance: Value
    mean_variance: Value
    ln_mean_pair: Value  # Running means of the pair's SINR and of its INR at the BS, at maximum power
    ln_mean_bs: Value
    ln_pair: Value  # The latest samples of those two
    bs_inr: Value
    success_rate: Value
    is_last_transmit_channel: Value  # 1 if the pair's last transmission used this channel, without a collision
    mean_occupancy: Value  # The fraction of recent slots in which a neighbour used this channel


@formula
def step_kalman_filter(old: Forecast, observed: Value, censored: Value, params: FeatureParameters) -> Forecast:
    """Update with the ln SNR `observed`, which is only a lower bound where `censored` is 1, then predict one slot."""
    innovation_variance = old.variance + params.error_variance + 1e-6
    deviation = innovation_variance.sqrt()
    z = (observed - old.current) / deviation
    # The mean of a standard normal truncated below at z, to within 0.1. It also gives the reduction of the variance.
    negative_z = z.clamp_max(0.0)
    truncated_mean = (z + (z * z + 2.55).sqrt()) / 2 * (-0.4 * negative_z * negative_z).exp()
    shift = lerp(z, truncated_mean, censored) / deviation
    precision = lerp(1.0, (truncated_mean * (truncated_mean - z)).clamp_max(1.0), censored) / innovation_variance
    current, mean = old.current + old.variance * shift, old.mean + old.covariance * shift
    variance = old.variance * (1 - old.variance * precision)
    covariance = old.covariance * (1 - old.variance * precision)
    mean_variance = (old.mean_variance - old.covariance * old.covariance * precision).clamp_min(0.0) + _PROCESS_VARIANCE
    rho, decay = params.fading_correlation, 1 - params.fading_correlation
    process_variance = (1 - rho * rho) * params.fading_variance + _PROCESS_VARIANCE
    return Forecast(
        lerp(mean, current, rho),
        mean,
        decay * decay * mean_variance + 2 * rho * decay * covariance + rho * rho * variance + process_variance,
        decay * mean_variance + rho * covariance,
        mean_variance,
    )


@formula
def _forecast_cu(
    measurements: Rows, old: FilterState, own_inr: Value, has_prior: Value, params: FeatureParameters
) -> Forecast:
    """Recover the CU's SNR from its broadcast SINR and the known interference, and step the filter.

    An SINR at the cap is censored. So is one on a channel that a neighbour used under the collision rule.
    """
    ln_cap, continuation = math.log(params.max_sinr), get_continuation_mask(measurements)
    ln_sinr, absent = get_row(measurements, CU_SINR) * NEPERS_PER_UNIT, get_absent_cu_mask(measurements)
    at_bs = 1 + convert_to_linear(get_row(measurements, BS_INTERFERENCE)) + own_inr
    observed = ln_sinr.clamp_max(ln_cap) + at_bs.log()
    capped = (ln_sinr > ln_cap - 1e-3 - math.sqrt(params.error_variance)) * 1.0  # Also 1 for an absent CU.
    occupied = (get_row(measurements, MEAN_CHANNEL) > 0) * params.has_collisions
    censored = capped.clamp_min(occupied * (1 - get_row(measurements, LAST_CHANNEL)))
    initial = lerp(observed - _CENSORED_OFFSET * censored, _PRIOR_LN_SINR, absent)
    prior = Forecast(
        lerp(initial, old.ln_cu, has_prior),
        lerp(initial, old.ln_mean_cu, has_prior),
        lerp(_PRIOR_VARIANCE + params.fading_variance, old.variance, has_prior),
        lerp(_PRIOR_VARIANCE, old.covariance, has_prior),
        lerp(_PRIOR_VARIANCE, old.mean_variance, has_prior),
    )
    new = step_kalman_filter(prior, lerp(observed, _UNINFORMATIVE_BOUND, absent), censored, params)
    return Forecast(
        lerp(_PRIOR_LN_SINR, new.current, continuation),
        lerp(_PRIOR_LN_SINR, new.mean, continuation),
        lerp(_PRIOR_VARIANCE, new.variance, continuation),
        new.covariance,
        new.mean_variance,
    )


@formula
def update_filter_state(measurements: Rows, old: FilterState, params: FeatureParameters) -> FilterState:
    """Update the state with one observation. An episode's first observation resets it."""
    continuation, power = get_continuation_mask(measurements), get_row(measurements, LAST_POWER)
    slot_count, broadcast_count = old.slot_count * continuation, old.broadcast_count * continuation
    weight = (1 / (1 + slot_count)).clamp_min(_MIN_WEIGHT)
    broadcast_weight = (1 / (1 + broadcast_count)).clamp_min(_MIN_WEIGHT)
    transmitted = get_row(measurements, LAST_CHANNEL) * (1 - get_row(measurements, COLLISION))
    ln_bs = get_row(measurements, BS_INR) * NEPERS_PER_UNIT
    last_bs_inr = lerp(ln_bs.exp(), old.bs_inr, (slot_count > 0) * 1.0)
    cu = _forecast_cu(measurements, old, transmitted * power * last_bs_inr, (broadcast_count > 0) * 1.0, params)
    at_rx = 1 + convert_to_linear(get_row(measurements, INTERFERENCE))
    ln_pair = get_row(measurements, OWN_SNR) * NEPERS_PER_UNIT - at_rx.log()
    occupied = (get_row(measurements, MEAN_CHANNEL) > 0) * 1.0
    return FilterState(
        slot_count + 1,
        broadcast_count + continuation,
        cu.current,
        cu.mean,
        cu.variance,
        cu.covariance,
        cu.mean_variance,
        lerp(old.ln_mean_pair, ln_pair, weight),
        lerp(old.ln_mean_bs, ln_bs, weight),
        ln_pair,
        ln_bs.exp(),
        lerp(old.success_rate, get_row(measurements, SUCCESS), broadcast_weight),
        lerp(old.is_last_transmit_channel * continuation, transmitted, (power > 0) * 1.0),
        lerp(old.mean_occupancy, occupied, broadcast_weight.clamp_min(_MIN_OCCUPANCY_WEIGHT)),
    )
