"""The features of each channel, from a pair's measurements and filter state. See `inputs.py` for units."""

import math
from typing import Any, NamedTuple

from d2d_env.core.elementwise import Value
from d2d_env.core.jit import formula
from d2d_env.objectives import compute_marginal_utility, compute_queue_utility, compute_utility
from d2d_env.radio.link_model import compute_rate, compute_sinr
from rllib_models.actors.features.filter_state import FilterState
from rllib_models.actors.features.inputs import (
    BS_INTERFERENCE,
    COLLISION,
    LAST_CHANNEL,
    LAST_POWER,
    LAST_SINR,
    MEAN_CHANNEL,
    NEPERS_PER_UNIT,
    QUEUE,
    QUEUE_AGE,
    SUCCESS,
    FeatureParameters,
    Rows,
    convert_to_linear,
    get_absent_cu_mask,
    get_row,
    lerp,
)
from rllib_models.actors.features.names import Features

LIMIT = 1.5
"""Features lie in [−LIMIT, LIMIT], the range of the encoders."""

_OCCUPIED_UTILITY = -30.0  # Masks an occupied channel in the maximum over free channels.
_ABSENT_CU_SNR, _ABSENT_CU_INR = 1e12, 1e-6  # The bounds of an observation, which give no outage and no externality.


class ChannelEstimate(NamedTuple):
    """A channel's estimates, before they are compared with the other channels'."""

    utility: Value  # The expected marginal utility at the best level
    level: Value  # That level's position on the `LevelAxis`
    at_min_power: Value  # The marginal utility at the lowest and at the highest level
    at_max_power: Value
    long_term_utility: Value  # The best marginal utility for the running means of the gains
    own_utility: Value  # At the best level, without the externality
    ln_cu_margin: Value  # The CU's SINR at the best level, over its minimum
    ln_cu: Value
    ln_mean_cu: Value
    variance: Value  # Of `ln_cu`
    ln_bs: Value
    slot_count: Value  # The last four fields are the `FilterState`'s.
    success_rate: Value
    is_last_transmit_channel: Value
    mean_occupancy: Value


class MeanPooled(NamedTuple):
    """The values that are averaged over a pair's channels."""

    current_utility: Value  # 0 except on the pair's current channel
    current_long_term_utility: Value
    utility: Value
    ln_mean_cu: Value
    occupied: Value
    neighbour_fraction: Value


class MaxPooled(NamedTuple):
    """The values that are maximised over a pair's channels."""

    free_utility: Value  # On the channels that no neighbour used
    free_long_term_utility: Value
    neighbour_count: Value  # 1 / the mean action's fraction. The smallest fraction is assumed to be one neighbour.


@formula
def _estimate_success_probability(sinr: Value, minimum: float, variance: Value) -> Value:
    """Estimate P(SINR ≥ minimum) from a forecast. The outage falls as 1 / SINR, as under Rayleigh fading."""
    ratio = (sinr * (1 / max(minimum, 1e-12))).clamp_max(1e6)
    return 0.5 + 0.5 * (ratio - 1) / ((ratio - 1) * (ratio - 1) + variance * ratio).sqrt()


@formula
def _estimate_utility(sinr: Value, params: FeatureParameters) -> Value:
    probability = _estimate_success_probability(sinr, params.min_pair_sinr, params.pair_variance)
    return compute_utility(compute_rate(sinr, params)) * probability


@formula
def _estimate_own_utility(sinr: Value, measurements: Rows, params: FeatureParameters) -> Value:
    """With traffic, this is the expected `queue` reward."""
    if not params.has_traffic:
        return _estimate_utility(sinr, params)
    max_rate = convert_to_linear(get_row(measurements, QUEUE))
    weight = params.reward_per_rate + params.delay_penalty * get_row(measurements, QUEUE_AGE) / max_rate
    probability = _estimate_success_probability(sinr, params.min_pair_sinr, params.pair_variance)
    return compute_queue_utility(compute_rate(sinr, params), weight, max_rate) * probability


@formula
def _evaluate_power(
    power: float, link: tuple[Value, Value, Value], variance: Value, measurements: Rows, params: FeatureParameters
) -> tuple[Value, Value, Value]:
    """Compute the pair's expected utility, the CU's rate and the CU's success probability at a fraction `power`."""
    pair_sinr, cu_snr, bs_inr = link
    own = _estimate_own_utility(pair_sinr * power, measurements, params)
    if not params.has_cus:
        return own, 0 * pair_sinr, 0 * pair_sinr + 1
    cu_sinr = compute_sinr(cu_snr, bs_inr * power, 1.0)
    cu_success = _estimate_success_probability(cu_sinr, params.min_cu_sinr, variance)
    return own * cu_success, compute_rate(cu_sinr, params), cu_success


@formula
def _sum_neighbour_utilities(
    power: float, reports: Rows, num_reports: int, zero: Value, params: FeatureParameters
) -> Value:
    total = zero
    for n in range(num_reports):
        signal, others_inr, own_inr = get_row(reports, 3 * n), get_row(reports, 3 * n + 1), get_row(reports, 3 * n + 2)
        total = total + _estimate_utility(compute_sinr(signal, own_inr * power, 1 + others_inr), params)
    return total


@formula
def _estimate_sinr_deficit(measurements: Rows, old: FilterState, new: FilterState, params: FeatureParameters) -> Value:
    """Estimate the nepers that the last SINR lost to co-channel pairs, where their interference is not measured."""
    ln_pair = lerp(new.ln_pair, old.ln_pair, (new.slot_count > 1) * 1.0)
    ln_power = get_row(measurements, LAST_POWER).clamp_min(1e-12).log()
    expected = (ln_pair + ln_power).clamp_max(math.log(params.max_sinr))
    deficit = (expected - get_row(measurements, LAST_SINR) * NEPERS_PER_UNIT).clamp_min(0.0)
    return deficit * get_row(measurements, LAST_CHANNEL) * ((1 - params.has_collisions) * (1 - params.measures_pairs))


@formula
def _build_link(pair_sinr: Value, cu_snr: Value, bs_inr: Value, measurements: Rows) -> tuple[Value, Value, Value]:
    """Normalise the CU's SNR and the pair's INR by the BS's noise plus interference, and mask an absent CU."""
    at_bs, absent = 1 + convert_to_linear(get_row(measurements, BS_INTERFERENCE)), get_absent_cu_mask(measurements)
    return pair_sinr, lerp(cu_snr / at_bs, _ABSENT_CU_SNR, absent), lerp(bs_inr / at_bs, _ABSENT_CU_INR, absent)


@formula
def evaluate_power_levels(
    measurements: Rows,
    reports: Rows,
    num_reports: int,
    old: FilterState,
    new: FilterState,
    levels: Any,
    params: FeatureParameters,
) -> ChannelEstimate:
    """Find the best of `levels`, whose rows hold a fraction of the maximum power and a position on the `LevelAxis`.

    `reports` is linear, with three rows for each neighbour: its SNR, its INR from others and its INR from this pair.
    """
    pair_sinr = (new.ln_pair - _estimate_sinr_deficit(measurements, old, new, params)).exp()
    link = _build_link(pair_sinr, new.ln_cu.exp(), new.bs_inr, measurements)
    mean_link = _build_link(new.ln_mean_pair.exp(), new.ln_mean_cu.exp(), new.ln_mean_bs.exp(), measurements)
    zero, variance = 0 * pair_sinr, params.cu_variance + new.variance
    _, cu_rate, cu_success = _evaluate_power(0.0, link, variance, measurements, params)
    others_without = cu_rate + cu_success * _sum_neighbour_utilities(0.0, reports, num_reports, zero, params)
    mean_cu_rate_without = _evaluate_power(0.0, mean_link, variance, measurements, params)[1]
    best_utility = long_term_utility = zero - 1e3
    best_level = best_power = best_own = at_min_power = utility = zero
    for k in range(len(levels)):
        power, position = levels[k][0], levels[k][1]
        own, cu_rate, cu_success = _evaluate_power(power, link, variance, measurements, params)
        others = cu_rate + cu_success * _sum_neighbour_utilities(power, reports, num_reports, zero, params)
        utility = compute_marginal_utility(own, others, others_without)
        better = (utility > best_utility + 1e-3) * 1.0  # A tie goes to the lower level.
        best_level, best_power = lerp(best_level, position, better), lerp(best_power, power, better)
        best_own, best_utility = lerp(best_own, own, better), best_utility.clamp_min(utility)
        at_min_power = utility if k == 0 else at_min_power
        own, cu_rate, _ = _evaluate_power(power, mean_link, variance, measurements, params)
        long_term_utility = long_term_utility.clamp_min(compute_marginal_utility(own, cu_rate, mean_cu_rate_without))
    _, cu_snr, bs_inr = link
    return ChannelEstimate(
        utility=best_utility,
        level=best_level,
        at_min_power=at_min_power,
        at_max_power=utility,
        long_term_utility=long_term_utility,
        own_utility=best_own,
        ln_cu_margin=compute_sinr(cu_snr, bs_inr * best_power, 1.0).log() - math.log(max(params.min_cu_sinr, 1e-3)),
        ln_cu=cu_snr.log(),
        ln_mean_cu=new.ln_mean_cu,
        variance=new.variance,
        ln_bs=bs_inr.log(),
        slot_count=new.slot_count,
        success_rate=new.success_rate,
        is_last_transmit_channel=new.is_last_transmit_channel,
        mean_occupancy=new.mean_occupancy,
    )


@formula
def compute_pooling_inputs(
    measurements: Rows, own: ChannelEstimate, params: FeatureParameters
) -> tuple[MeanPooled, MaxPooled]:
    """Compute a channel's terms of the mean and of the maximum over the channels."""
    fraction, utility, long_term = get_row(measurements, MEAN_CHANNEL), own.utility, own.long_term_utility
    current = get_row(measurements, LAST_CHANNEL) * (1 - get_row(measurements, COLLISION))
    occupied = (fraction > 0) * 1.0
    blocked = occupied * params.has_collisions
    return (
        MeanPooled(current * utility, current * long_term, utility.clamp_min(0.0), own.ln_mean_cu, occupied, fraction),
        MaxPooled(
            lerp(utility, _OCCUPIED_UTILITY, blocked),
            lerp(long_term, _OCCUPIED_UTILITY, blocked),
            occupied / fraction.clamp_min(1e-9),
        ),
    )


@formula
def _squash_signed(x: Value, scale: float) -> Value:
    """Map the real line to (−LIMIT, LIMIT) by a softsign, which is LIMIT / 2 at x = `scale`."""
    return LIMIT * x / (x.abs() + scale)


@formula
def _squash_positive(x: Value, scale: float) -> Value:
    """Map [0, ∞) to [−LIMIT, LIMIT), with 0 at x = `scale`."""
    return 2 * _squash_signed(x, scale) - LIMIT


@formula
def _squash_regret(utility: Value, best: Value) -> Value:
    return 2 * _squash_signed((utility - best.clamp_min(0.0)).clamp_max(0.0), 2.0) + LIMIT


@formula
def compute_features(
    measurements: Rows,
    own: ChannelEstimate,
    mean: MeanPooled,
    peak: MaxPooled,
    channels: int,
    params: FeatureParameters,
) -> Features:
    """Compute the features. Utility differences have a scale of 2 bit/s/Hz, about what justifies a channel switch."""
    previous, zero, has_cus = get_row(measurements, LAST_CHANNEL), 0 * own.utility, params.has_cus
    current = (mean.current_utility * channels).clamp_min(0.0)
    long_term_current = (mean.current_long_term_utility * channels).clamp_min(0.0)
    neighbours_per_channel = mean.neighbour_fraction * peak.neighbour_count
    excess_neighbours = (neighbours_per_channel - mean.occupied) / mean.occupied.clamp_min(1e-3)
    return Features(
        utility=_squash_signed(own.utility - 1, 4.0),
        advantage_over_current=_squash_signed(own.utility - current, 2.0),
        regret=_squash_regret(own.utility, peak.free_utility),
        advantage_over_mean=_squash_signed(own.utility - mean.utility - 1, 2.0),
        long_term_advantage=_squash_signed(own.long_term_utility - long_term_current, 2.0),
        long_term_regret=_squash_regret(own.long_term_utility, peak.free_long_term_utility),
        level=own.level * 1.4,
        loss_at_min_power=_squash_positive(own.utility - own.at_min_power, 0.7),
        loss_at_max_power=_squash_positive(own.utility - own.at_max_power, 1.5),
        rate=_squash_positive(own.own_utility, 6.0),
        cu_margin=_squash_signed(own.ln_cu_margin - 1, 1.5) * has_cus,
        cu_relative_snr=_squash_signed(own.ln_cu - mean.ln_mean_cu - 1, 2.0) * has_cus,
        cu_snr_over_cap=_squash_signed(own.ln_cu - math.log(params.max_sinr), 2.0) * has_cus,
        bs_inr=_squash_signed(own.ln_bs - 4, 3.0) * has_cus,
        is_previous_channel=previous * (1.25 + get_row(measurements, SUCCESS) - 0.6 * get_row(measurements, COLLISION))
        - 1,
        last_power=previous * (1 + (get_row(measurements, LAST_POWER).clamp_min(1e-3).log() * 0.25 + 1.5)) - 1.4,
        occupancy=_squash_positive(get_row(measurements, MEAN_CHANNEL) * peak.neighbour_count, 1.0),
        load=_squash_positive(neighbours_per_channel, 0.6),
        contention=_squash_positive(excess_neighbours.clamp_min(0.0), 0.3),
        inverse_episode_age=2.9 / own.slot_count.sqrt() - LIMIT,
        success_rate=2.9 * own.success_rate.sqrt() - LIMIT,
        forecast_variance=_squash_positive(own.variance, 1.0),
        fading_decorrelation=zero + 2.9 * math.sqrt(1 - params.fading_correlation) - LIMIT,
        access=zero + params.measures_pairs - params.has_collisions,
        is_last_transmit_channel=2 * own.is_last_transmit_channel - 1,
        mean_occupancy=2.9 * own.mean_occupancy.sqrt() - LIMIT,
        backlog=_squash_positive(convert_to_linear(get_row(measurements, QUEUE)) * (1 / params.unit_rate), 3.0),
        age=2.9 * get_row(measurements, QUEUE_AGE).sqrt() - LIMIT,
    )
