"""The baselines `random`, `selfish`, `keep` and `keep-observed`, each as the function of a `Rule`.

The informed ones know the gains of their own links and of the CUs in the next slot, which is a little more than a
learner observes, with the same CSI errors and delay. They know nothing of other pairs, except through the mean action.
"""

from typing import NamedTuple

import numpy as np

from d2d_env.baselines import estimates as estimation
from d2d_env.baselines.backlog import Backlog, update_backlog
from d2d_env.baselines.contender import Rule
from d2d_env.baselines.estimates import CUPriors, LastSlot, LinkEstimates
from d2d_env.baselines.keep_sharing import compute_sharing_actions
from d2d_env.baselines.optimum import find_best_solo_actions
from d2d_env.scenario import Scenario


class KeepTuning(NamedTuple):
    """The priors for the CUs' unobserved gains and, under the collision rule, the thresholds of a usable channel."""

    guess: CUPriors = CUPriors()
    cu_margin: float = 1  # The factor by which a CU's estimated SINR must exceed its minimum
    share_to_move: float = 0  # The utility required of a new channel, as a share of the best channel's
    share_to_stay: float = 0  # The same for the current channel


TUNED = {
    "collision": KeepTuning(CUPriors(beyond_cap=1.3), cu_margin=2),
    "collision-traffic": KeepTuning(CUPriors(beyond_cap=22), cu_margin=1.3, share_to_move=0.69, share_to_stay=0.26),
    "underlay": KeepTuning(CUPriors(first_sinr_db=23, beyond_cap=2, others_inr=1.5)),
    "adhoc": KeepTuning(),  # Without CUs no prior is needed.
    "downlink": KeepTuning(),
}
"""For `get_tuning`, from benchmarks/tune_decentralised.py."""

INFORMED = {"collision": KeepTuning(), "collision-traffic": KeepTuning(share_to_move=0.34, share_to_stay=0.35)}
"""The same for `keep`, which needs no priors."""

_NUM_CANDIDATE_LEVELS = 7  # The utility is flat around its best level, so a few, even in dB, come close.


def draw_random_actions(obs: np.ndarray, state: None, rule: Rule, rng: np.random.Generator) -> tuple[np.ndarray, None]:
    """`random`: draw from all actions uniformly."""
    return rng.integers(rule.scenario.num_actions, size=obs.shape[:2]), None


def _select_actions(channel: np.ndarray, actions: np.ndarray, scenario: Scenario) -> np.ndarray:
    """Select from `actions` (B, J, I) by `channel`. Without `allow_silence`, the lowest power replaces silence."""
    selected = np.take_along_axis(actions, channel[..., None], axis=2)[..., 0]
    return np.where(selected < scenario.num_actions, selected, scenario.codec.encode(channel, 0))


def compute_selfish_actions(
    obs: np.ndarray, state: None, rule: Rule, rng: np.random.Generator
) -> tuple[np.ndarray, None]:
    """`selfish`: take the action that would be best if the pair were alone in the network."""
    utilities, actions = find_best_solo_actions(rule.core.radio.measured)
    return _select_actions(utilities.argmax(axis=2), actions, rule.scenario), None


def _keep_or_redraw_channel(
    actions: np.ndarray, last: LastSlot, shares: np.ndarray | None, scenario: Scenario, rng: np.random.Generator
) -> np.ndarray:
    """Keep the channel after a success while it stays usable, else draw a usable one.

    `actions` (B, J, I) is the best on each channel, or silence if it is unusable. With the neighbours' `shares`, the
    channels that none of them just used are drawn first.
    """
    is_usable, is_held = actions != scenario.codec.silent, last.success[..., None] & last.used
    preference = rng.random(actions.shape, np.float32) + 2 * is_held + 4 * is_usable  # Each outweighs those before it.
    if shares is not None:
        preference += shares == 0
    return _select_actions(preference.argmax(axis=2), actions, scenario)


def _compute_from_estimates(
    estimates: LinkEstimates,
    backlog: Backlog,
    shares: np.ndarray | None,
    scenario: Scenario,
    tunings: dict[str, KeepTuning],
    rng: np.random.Generator,
) -> np.ndarray:
    last = backlog.last
    if scenario.pairs_interfere:
        return compute_sharing_actions(estimates, backlog.demand, last, shares, scenario, rng)
    levels = estimation.select_spaced_levels(scenario, _NUM_CANDIDATE_LEVELS)
    tuning = estimation.get_tuning(scenario, tunings)
    power = scenario.level_shares[levels, None, None, None].astype(np.float32)  # Broadcasts to (levels, B, J, I).
    utilities = estimation.estimate_marginal_utility(estimates, power, scenario, (1, tuning.cu_margin), backlog.demand)
    best = utilities.max(axis=0)
    actions = scenario.codec.encode(np.arange(scenario.num_channels), levels[utilities.argmax(axis=0)])
    is_held = last.success[..., None] & last.used
    min_share = np.where(is_held, tuning.share_to_stay, tuning.share_to_move)
    actions = np.where(best > min_share * best.max(axis=2, keepdims=True, initial=0), actions, scenario.codec.silent)
    if scenario.csi_error_db:  # A success overrides a measurement by which no level is feasible.
        actions = np.where(is_held & np.isinf(best), last.encode_actions(scenario)[..., None], actions)
    return _keep_or_redraw_channel(actions, last, shares, scenario, rng)


def compute_keep_actions(
    obs: np.ndarray, backlog: Backlog | None, rule: Rule, rng: np.random.Generator
) -> tuple[np.ndarray, Backlog | None]:
    """`keep`: keep a channel after a success, using the next slot's gains."""
    scenario, core, shares = rule.scenario, rule.core, rule.get_channel_shares(obs)
    last = estimation.read_last_slot(core)
    if not (scenario.pairs_interfere or scenario.traffic or scenario.csi_error_db):  # The exact best levels apply.
        _, actions = find_best_solo_actions(core.radio.measured)
        return _keep_or_redraw_channel(actions, last, shares, scenario, rng), None
    estimates = estimation.estimate_links(core.radio.measured, last=last)
    backlog = update_backlog(backlog, obs, last, rule)
    return _compute_from_estimates(estimates, backlog, shares, scenario, INFORMED, rng), backlog


def compute_observed_keep_actions(
    obs: np.ndarray, backlog: Backlog | None, rule: Rule, rng: np.random.Generator
) -> tuple[np.ndarray, Backlog]:
    """`keep-observed`: the same rule, using only the `local` observation and the scenario's settings."""
    scenario, parts = rule.scenario, estimation.split_observation(obs, rule.scenario, "own_snr")
    last, priors = estimation.parse_last_slot(parts, scenario), estimation.get_tuning(scenario, TUNED).guess
    estimates = estimation.estimate_from_observation(parts, last, scenario, priors)
    backlog = update_backlog(backlog, obs, last, rule)
    return _compute_from_estimates(estimates, backlog, rule.get_channel_shares(obs), scenario, TUNED, rng), backlog
