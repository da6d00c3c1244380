"""Sensing with semi-persistent reservations, adapted from NR sidelink (3GPP TS 38.214 §8.1.4, TS 38.321 §5.22.1.1).

It is an adaptation, not the standard's procedure:

- Channels represent resources, and a slot represents one reservation period.
- The counter is always 5 to 15. The standard uses that range only for periods of 100 ms or more, and scales it up for
  shorter ones.
- The keep probability and the threshold are tuned. The standard's probability is one of 0, 0.2, 0.4, 0.6 and 0.8.
- A channel whose CU has a low SINR counts as busy, and the level is the one with the best utility less a price.

As in a broadcast, a pair does not reselect after a failure.
"""

import math
from typing import NamedTuple

import numpy as np

from d2d_env.baselines import estimates as estimation
from d2d_env.baselines.backlog import Backlog, update_backlog
from d2d_env.baselines.contender import Rule
from d2d_env.baselines.estimates import CUPriors, LinkEstimates, UtilityParameters
from d2d_env.core.units import linear_to_db
from d2d_env.scenario import Scenario

_MIN_CANDIDATE_SHARE, _STEP_DB = 0.2, 3  # The standard's values.
_COUNTER_RANGE = 5, 15  # In slots: the standard's range for periods of 100 ms or more.
_RESERVED_DB = 200  # Added to the sensed power of a neighbour's channel, so that it exceeds any measurement.
_NUM_CANDIDATE_LEVELS = 10  # The utility is flat around its best level, so a few, even in dB, come close.


class SensingTuning(NamedTuple):
    """The constants of `sensing`. Prices are in bit/s/Hz."""

    threshold_db: float  # Over the noise
    keep_probability: float  # When a reservation expires
    adjust_probability: float  # Per slot, to update the level. Simultaneous updates make interfering pairs oscillate.
    pair_margin: float  # The factors by which the estimated SINRs must exceed their minimums
    cu_margin: float
    price: float  # Of transmitting at all
    power_price: float  # Times √(p / p_max)
    max_load: float = np.inf  # Both prices are multiplied by the mean number of other pairs per channel, up to this
    target_cu_sinr_db: float = 20  # A CU's shortfall from this counts as sensed power above the threshold
    guess: CUPriors = CUPriors()


TUNED = {
    "collision": SensingTuning(
        threshold_db=-3,
        keep_probability=0.27,
        adjust_probability=1,
        pair_margin=1,
        cu_margin=1.3,
        price=4.9,
        power_price=0.45,
        guess=CUPriors(beyond_cap=1.3),
    ),
    "underlay": SensingTuning(
        threshold_db=6,
        keep_probability=0.12,
        adjust_probability=0.5,
        pair_margin=3,
        cu_margin=1,
        price=0.13,
        power_price=1.5,
        guess=CUPriors(first_sinr_db=14, beyond_cap=2, others_inr=1),
    ),
    "adhoc": SensingTuning(
        threshold_db=6,
        keep_probability=0.8,
        adjust_probability=0.75,
        pair_margin=2,
        cu_margin=1,
        price=1,
        power_price=0.5,
        max_load=2,
    ),
    "downlink": SensingTuning(
        threshold_db=6,
        keep_probability=0.6,
        adjust_probability=0.33,
        pair_margin=2,
        cu_margin=1,
        price=2.2,
        power_price=1.1,
        max_load=2,
    ),
}
"""For `get_tuning`, from benchmarks/tune_decentralised.py."""
TUNED["collision-traffic"] = TUNED["collision"]._replace(
    threshold_db=3, cu_margin=1, guess=CUPriors(first_sinr_db=14, beyond_cap=2)
)
TUNED["underlay-traffic"] = TUNED["underlay"]._replace(
    threshold_db=9,
    pair_margin=2,
    price=0.026,
    power_price=0.3,
    guess=CUPriors(first_sinr_db=11, beyond_cap=2, others_inr=1),
)


class SensingState(NamedTuple):
    """Each pair's reservation, and the state of its queue."""

    channel: np.ndarray  # (B, J). A pair holds it even while it is silent.
    counter: np.ndarray  # (B, J) the slots until reselection
    backlog: Backlog | None


def select_candidates(sensed_db: np.ndarray, threshold_db: float) -> np.ndarray:
    """Return the mask (..., I) of channels at or below the threshold, raised by 3 dB until a fifth of them are."""
    min_count = math.ceil(_MIN_CANDIDATE_SHARE * sensed_db.shape[-1] - 1e-9)
    required_steps = np.maximum(np.ceil((sensed_db - threshold_db) / _STEP_DB), 0)
    return required_steps <= np.sort(required_steps, axis=-1)[..., min_count - 1, None]


def compute_sensing_actions(
    obs: np.ndarray, state: SensingState | None, rule: Rule, rng: np.random.Generator
) -> tuple[np.ndarray, SensingState]:
    """`sensing`: reserve a channel with low sensed power. Reservations expire at a reset.

    Where pairs interfere, a pair senses the `interference` of the `reports` observation. Under the collision rule it
    senses the CUs, and the mean action, if present, represents the reservations that its neighbours announce.
    """
    scenario = rule.scenario
    tuning = estimation.get_tuning(scenario, TUNED)
    parts = estimation.split_observation(obs, scenario, "interference" if scenario.pairs_interfere else "own_snr")
    last = estimation.parse_last_slot(parts, scenario)
    estimates = estimation.estimate_from_observation(parts, last, scenario, tuning.guess)
    if scenario.pairs_interfere:
        estimates = estimates._replace(at_rx=1 + estimation.convert_to_ratio(parts["interference"]))

    is_first, shape = (last.channel < 0) | (state is None), last.channel.shape
    state = state or SensingState(np.zeros(shape, np.int64), np.zeros(shape, np.int64), None)
    channel, counter = state.channel.copy(), state.counter.copy()
    has_expired = is_first | (counter == 0)
    reselects = is_first | (has_expired & (rng.random(shape) >= tuning.keep_probability))
    sensed_db = linear_to_db(estimates.at_rx[reselects])
    if scenario.cus_per_channel:
        cu_sinr_db = linear_to_db(estimates.select(reselects).compute_sinrs(0)[1])
        sensed_db = np.maximum(sensed_db, tuning.threshold_db + tuning.target_cu_sinr_db - cu_sinr_db)
    if (shares := rule.get_channel_shares(obs)) is not None:
        sensed_db += _RESERVED_DB * (shares[reselects] > 0)
    channel[reselects] = (select_candidates(sensed_db, tuning.threshold_db) + rng.random(sensed_db.shape)).argmax(-1)
    counter[has_expired] = rng.integers(*_COUNTER_RANGE, endpoint=True, size=has_expired.sum())

    backlog = update_backlog(state.backlog, obs, last, rule)
    reserved = estimates.select((*np.indices(shape), channel))
    adjusted = _select_power(reserved, backlog.demand.select((..., 0)), channel, scenario, tuning)
    adjusts = reselects | backlog.was_empty | (rng.random(shape) < tuning.adjust_probability)
    return np.where(adjusts, adjusted, last.encode_actions(scenario)), SensingState(channel, counter - 1, backlog)


def _select_power(
    estimates: LinkEstimates, demand: UtilityParameters, channel: np.ndarray, scenario: Scenario, tuning: SensingTuning
) -> np.ndarray:
    """Return flat actions on `channel`. Without a level of positive value: silence, or else the lowest level."""
    levels, codec = estimation.select_spaced_levels(scenario, _NUM_CANDIDATE_LEVELS), scenario.codec
    power, margins = scenario.level_shares[levels, None, None], (tuning.pair_margin, tuning.cu_margin)
    load = min(estimation.compute_channel_load(scenario), tuning.max_load)
    utility = estimation.estimate_marginal_utility(estimates, power, scenario, margins, demand)
    value = utility - load * (tuning.price + tuning.power_price * np.sqrt(power))
    idle = codec.silent if scenario.allow_silence else codec.encode(channel, 0)
    return np.where(value.max(axis=0) > 0, codec.encode(channel, levels[value.argmax(axis=0)]), idle)
