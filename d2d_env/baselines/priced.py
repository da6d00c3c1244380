"""Priced best response: in each slot, a random subset of the links maximises its rate minus its externality.

It reads only the `reports` observation. If every victim reported and one link moved at a time on static gains, each
move would raise the network's objective by exactly that difference.
"""

from typing import Any, NamedTuple

import numpy as np

from d2d_env.baselines import estimates as estimation
from d2d_env.baselines.backlog import Backlog, update_backlog
from d2d_env.baselines.contender import Rule
from d2d_env.baselines.estimates import CUPriors, UtilityParameters
from d2d_env.objectives import compute_marginal_utility, compute_utility
from d2d_env.radio.link_model import compute_rate, compute_sinr
from d2d_env.scenario import Scenario


class PricedTuning(NamedTuple):
    """The constants of `priced-best-response`. Rates and prices are in bit/s/Hz, and probabilities are per slot."""

    update_probability: float  # After a success. Simultaneous updates invalidate each other's reports.
    idle_update_probability: float  # After a failure, silence or a reset, when a link has less to lose
    switch_threshold: float  # An improvement of this size is taken with probability 1/2, so large ones come first
    power_price: float  # For victims that do not report: times √(p / p_max) and the mean other pairs per channel
    stay_bonus: float = 0  # For the current channel after a success, since its CU is known to tolerate the link
    outage_scale: float = 1  # See `rate_and_harm`
    guess: CUPriors = CUPriors()


TUNED = {
    "underlay": PricedTuning(
        update_probability=1,
        idle_update_probability=0.7,
        switch_threshold=0.6,
        power_price=1.5,
        stay_bonus=1.5,
        outage_scale=0.3,
        guess=CUPriors(first_sinr_db=26, beyond_cap=2, others_inr=None),
    ),
    "underlay-traffic": PricedTuning(
        update_probability=0.45,
        idle_update_probability=0.7,
        switch_threshold=0.4,
        power_price=0.3,
        stay_bonus=2.2,
        guess=CUPriors(first_sinr_db=26, beyond_cap=3, others_inr=None),
    ),
    "adhoc": PricedTuning(update_probability=1, idle_update_probability=1, switch_threshold=0.75, power_price=0.01),
    "downlink": PricedTuning(
        update_probability=0.6, idle_update_probability=0.45, switch_threshold=1.1, power_price=0.075
    ),
}
"""For `get_tuning`, from benchmarks/tune_decentralised.py."""

_NUM_CANDIDATE_LEVELS = 10  # All of `multicell`'s low ones. Among the high ones the value is flat.


def rate_and_harm(
    obs: np.ndarray,
    scenario: Scenario,
    levels: np.ndarray | None = None,
    outage_scale: float = 0,
    priors: CUPriors = CUPriors(others_inr=None),  # noqa: B008
) -> tuple[np.ndarray, np.ndarray]:
    """Compute a link's rate, and the rate that it would cost its CU and the reporting neighbours, if no other moved.

    A link earns nothing if it or its CU misses a minimum SINR. The neighbours are assumed to share its CU.

    Args:
        obs: `reports` observations, shape (..., size), with or without the mean action.
        scenario: Their scenario.
        levels: The level indices to evaluate, shape (L,). Default: None, for all.
        outage_scale: An SINR above its minimum is assumed to miss it with probability outage_scale · minimum / SINR,
            because gains fade and other links move. Default: 0.
        priors: The priors for what a CU's reported SINR does not determine. Default: the BS's report.

    Returns:
        The rate and the externality in bit/s/Hz, each of shape (..., I, L). Silence has 0 of both.
    """
    parts, limits = estimation.split_observation(obs, scenario, "interference"), estimation.get_limits(scenario)
    last = estimation.parse_last_slot(parts, scenario)
    estimates = estimation.estimate_from_observation(parts, last, scenario, priors)
    estimates = estimates._replace(at_rx=1 + estimation.convert_to_ratio(parts["interference"]))
    shares = scenario.level_shares[slice(None) if levels is None else levels]
    power = np.append(0, shares).astype(np.float32).reshape(-1, *[1] * obs.ndim)  # Silence first: (1 + levels, ..., 1)

    def compute_success_probability(sinr: np.ndarray, minimum: float) -> np.ndarray | float:
        if not minimum:
            return 1
        return (sinr >= minimum) * np.maximum(1 - outage_scale * minimum / np.maximum(sinr, minimum), 0)

    def read_reports(name: str) -> np.ndarray:  # Shape (reports, ..., I)
        shape = *obs.shape[:-1], scenario.num_channels, scenario.num_reports
        return np.moveaxis(estimation.convert_to_ratio(parts[name]).reshape(shape), -1, 0)

    own_sinr, cu_sinr = estimates.compute_sinrs(power)
    cu_success = compute_success_probability(cu_sinr, limits.min_cu_sinr)
    neighbours: Any = 0
    for snr, inr, caused_inr in zip(*map(read_reports, ("report_snr", "report_inr", "report_harm")), strict=True):
        sinr = compute_sinr(snr, power * caused_inr, 1 + inr)
        success = compute_success_probability(sinr, limits.min_pair_sinr)
        neighbours = neighbours + compute_utility(compute_rate(sinr, limits)) * success
    rate = compute_rate(own_sinr, limits) * compute_success_probability(own_sinr, limits.min_pair_sinr) * cu_success
    others = compute_rate(cu_sinr, limits) + neighbours * cu_success
    return np.moveaxis(rate[1:], 0, -1), np.moveaxis(others[0] - others[1:], 0, -1)


def compute_priced_actions(
    obs: np.ndarray, backlog: Backlog | None, rule: Rule, rng: np.random.Generator
) -> tuple[np.ndarray, Backlog]:
    """`priced-best-response`: a random subset of the links updates its action."""
    scenario, codec = rule.scenario, rule.scenario.codec
    tuning = estimation.get_tuning(scenario, TUNED)
    last = estimation.parse_last_slot(estimation.split_observation(obs, scenario, "interference"), scenario)
    backlog = update_backlog(backlog, obs, last, rule)
    last, shape = backlog.last, last.channel.shape
    initial = codec.silent if scenario.allow_silence else codec.encode(rng.integers(codec.num_channels, size=shape), 0)
    actions = np.where(last.channel < 0, initial, last.encode_actions(scenario))
    probability = np.where(last.success, tuning.update_probability, tuning.idle_update_probability)
    updating = np.nonzero(rng.random(shape) < probability)

    candidates, values = _evaluate_actions(obs[updating], backlog.demand.select((*updating, None)), scenario, tuning)
    values += 1e-4 * rng.random(values.shape, np.float32)  # Breaks ties between identical channels.
    is_same_channel = codec.decode(candidates)[0] == last.channel[updating][:, None]
    values += tuning.stay_bonus * (is_same_channel & last.success[updating][:, None])
    improvement = values.max(axis=1) - values[np.arange(len(values)), np.searchsorted(candidates, actions[updating])]
    switches = rng.random(len(values)) * (improvement + tuning.switch_threshold) < improvement
    actions[updating] = np.where(switches, candidates[values.argmax(axis=1)], actions[updating])
    return actions, backlog


def _evaluate_actions(
    obs: np.ndarray, demand: UtilityParameters, scenario: Scenario, tuning: PricedTuning
) -> tuple[np.ndarray, np.ndarray]:
    """Return the candidate flat actions in ascending order, and their values to N links: (N, candidates)."""
    levels, codec = estimation.select_spaced_levels(scenario, _NUM_CANDIDATE_LEVELS), scenario.codec
    rate, externality = rate_and_harm(obs, scenario, levels, tuning.outage_scale, tuning.guess)
    price = tuning.power_price * estimation.compute_channel_load(scenario) * np.sqrt(scenario.level_shares[levels])
    candidates = codec.encode(np.arange(codec.num_channels)[:, None], levels).ravel()
    values = compute_marginal_utility(demand.compute_utility(rate), 0, externality) - price.astype(np.float32)
    values = values.reshape(len(obs), len(candidates))
    if scenario.allow_silence:
        return np.append(candidates, codec.silent), np.pad(values, ((0, 0), (0, 1)))
    return candidates, values
