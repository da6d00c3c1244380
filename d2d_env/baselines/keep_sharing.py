"""`keep` under co-channel sharing: usually repeat a success, and otherwise maximise marginal utility minus a price.

The price approximates the externality on other pairs, which a pair cannot measure. It grows with the channel's load.
"""

from typing import NamedTuple

import numpy as np

from d2d_env.baselines.estimates import (
    LastSlot,
    LinkEstimates,
    UtilityParameters,
    compute_channel_load,
    count_cell_neighbours,
    estimate_marginal_utility,
    get_tuning,
    infer_interference,
    select_spaced_levels,
)
from d2d_env.scenario import Scenario


class SharingTuning(NamedTuple):
    """Prices and bonuses are in bit/s/Hz. A `reselect_` field is a probability per slot, after that outcome."""

    pair_margin: float = 4  # Factors above the minimum SINRs that an action must reach, as other pairs also move
    cu_margin: float = 3
    price_per_pair: float = 0.2  # For each other pair on the channel
    price_of_power: float = 2  # The same, times √(p / p_max)
    max_load: float = np.inf  # Further pairs on a channel are assumed to be out of range
    interference_transfer: float = 0  # The fraction of its own channel's interference that a pair expects elsewhere
    stay_bonus: float = 2  # Other pairs have adapted to the pair's current channel
    gumbel_scale: float = 0.5  # Noise that keeps pairs from all choosing one channel
    reselect_success: float = 0.1
    reselect_cu_outage: float = 0.15  # Plus the pair's fraction of the interference, so that not all pairs leave
    reselect_silence: float = 1
    low_sinr_db: float = -np.inf  # A success below this uses `reselect_low_sinr`
    reselect_low_sinr: float = 1


# Without CUs a silent pair measures nothing and every attempt succeeds. So it retries rarely, and leaves a low SINR.
_WITHOUT_CUS = SharingTuning(interference_transfer=0.3, reselect_success=0.03, low_sinr_db=5, reselect_low_sinr=0.3)
TUNED = {
    "underlay": SharingTuning(),
    "underlay-traffic": SharingTuning(
        pair_margin=6, cu_margin=2, price_per_pair=0.13, price_of_power=0.87, stay_bonus=0.87
    ),
    "adhoc": _WITHOUT_CUS._replace(price_per_pair=0.3, price_of_power=0.75, max_load=2, reselect_silence=0.0067),
    "downlink": _WITHOUT_CUS._replace(
        price_per_pair=0.67, price_of_power=0.5, max_load=1.3, gumbel_scale=0.33, reselect_silence=0.01
    ),
}
"""For `get_tuning`. The first is for 100 pairs on 20 channels; benchmarks/tune_decentralised.py gave the others."""

_NUM_CANDIDATE_LEVELS = 7  # The utility is flat around its maximum, so a few levels, even in dB, come close.


def compute_sharing_actions(
    estimates: LinkEstimates,
    demand: UtilityParameters,
    last: LastSlot,
    shares: np.ndarray | None,
    scenario: Scenario,
    rng: np.random.Generator,
) -> np.ndarray:
    """Compute flat actions (B, J). `shares` (B, J, I) is the mean action's channel histogram, or None."""
    tuning = get_tuning(scenario, TUNED)
    load = np.minimum(_estimate_load(last, shares, scenario), tuning.max_load)
    estimates = _add_pair_interference(estimates, last, load, scenario, tuning)
    probability = _compute_reselection_probability(estimates, last, scenario, tuning)
    pairs = np.nonzero(rng.random(last.channel.shape) < probability)
    actions = last.encode_actions(scenario)
    inputs = estimates.select(pairs), demand.select(pairs), last.used[pairs], load[pairs]
    actions[pairs] = _select_actions(*inputs, scenario, rng, tuning)
    return actions


def _estimate_load(last: LastSlot, shares: np.ndarray | None, scenario: Scenario) -> np.ndarray:
    """Estimate the other pairs per channel (B, J, I): the mean load, averaged with the mean action if there is one."""
    mean = np.full(last.cu_sinr_db.shape, compute_channel_load(scenario))
    return mean if shares is None else (mean + count_cell_neighbours(scenario) * shares) / 2


def _add_pair_interference(
    estimates: LinkEstimates, last: LastSlot, load: np.ndarray, scenario: Scenario, tuning: SharingTuning
) -> LinkEstimates:
    """Infer the interference on the pair's own channel from its SINR. Elsewhere, assume an INR of 1 for each pair."""
    signal = last.power[..., None] * estimates.own_snr
    inferred = infer_interference(signal, last.sinr_db[..., None], estimates.at_rx, last, scenario)
    assumed = load + tuning.interference_transfer * (inferred * last.used).sum(axis=2, keepdims=True)
    return estimates._replace(at_rx=estimates.at_rx + np.where(last.used, inferred, assumed))


def _compute_reselection_probability(
    estimates: LinkEstimates, last: LastSlot, scenario: Scenario, tuning: SharingTuning
) -> np.ndarray:
    """Shape (B, J). It is 1 in the first slot, and after a failure that is not the CU's."""
    own_inr = last.radiated_power * estimates.bs_inr
    own_fraction = (own_inr / (estimates.at_bs + own_inr)).sum(axis=2)
    min_cu_db = -np.inf if scenario.min_cu_sinr_db is None else scenario.min_cu_sinr_db
    cases = [
        (last.success & (last.sinr_db >= tuning.low_sinr_db), tuning.reselect_success),
        (last.success, tuning.reselect_low_sinr),
        ((last.used & (last.cu_sinr_db < min_cu_db)).any(axis=2), tuning.reselect_cu_outage + own_fraction),
        (last.channel == scenario.num_channels, tuning.reselect_silence),
    ]
    return np.select([condition for condition, _ in cases], [probability for _, probability in cases], default=1)


def _select_actions(
    estimates: LinkEstimates,
    demand: UtilityParameters,
    used: np.ndarray,
    load: np.ndarray,
    scenario: Scenario,
    rng: np.random.Generator,
    tuning: SharingTuning,
) -> np.ndarray:
    """Select the flat actions of N pairs, from arrays (N, I)."""
    levels, codec = select_spaced_levels(scenario, _NUM_CANDIDATE_LEVELS), scenario.codec
    power = scenario.level_shares[levels, None, None]
    price = load * (tuning.price_per_pair + tuning.price_of_power * np.sqrt(power))
    margins = tuning.pair_margin, tuning.cu_margin
    value = estimate_marginal_utility(estimates, power, scenario, margins, demand) - price  # (levels, N, I)

    best = value.max(axis=0)
    preference = best + tuning.stay_bonus * used + tuning.gumbel_scale * rng.gumbel(size=best.shape)
    channel = np.where(best > 0, preference, -np.inf).argmax(axis=1)
    level = levels[value[:, np.arange(len(channel)), channel].argmax(axis=0)]

    # If silence is not allowed, use the lowest power on the channel with an absent CU, or else the weakest CU.
    # Without CUs, use the channel with the least interference.
    cost = estimates.cu_snr * (estimates.bs_inr > 0) if scenario.cus_per_channel else estimates.at_rx
    fallback = codec.silent if scenario.allow_silence else codec.encode(cost.argmin(axis=1), 0)
    return np.where((best > 0).any(axis=1), codec.encode(channel, level), fallback)
