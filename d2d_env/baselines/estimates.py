"""A pair's channel estimates for the next slot, from the measured gains or from its observation.

Received powers are normalised by their receiver's noise. Arrays have the pairs' leading shape, (B, J) in an env.
Per-channel arrays have a last axis of I, or of 1 if all channels are equal.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from d2d_env.core.units import db_to_linear
from d2d_env.env_core import EnvCore
from d2d_env.objectives import compute_marginal_utility, compute_queue_utility
from d2d_env.observations import observation_layout
from d2d_env.observations.parts import DB_PER_UNIT, HIGH
from d2d_env.radio.budget import compute_budget_constants
from d2d_env.radio.interference import compute_cu_powers
from d2d_env.radio.link_model import compute_rate, compute_sinr
from d2d_env.radio.simulator import Radio
from d2d_env.radio.slot import ABSENT_CU_SINR_DB
from d2d_env.scenario import Scenario

Parts = dict[str, np.ndarray]


class LastSlot(NamedTuple):
    """A pair's previous slot, and its BS's broadcast. Without CUs, `cu_sinr_db` is infinite."""

    channel: np.ndarray  # I if it was silent, −1 before the first slot
    power: np.ndarray  # The requested power, as a fraction of the maximum
    success: np.ndarray
    collision: np.ndarray
    sinr_db: np.ndarray
    cu_sinr_db: np.ndarray  # Per channel

    @property
    def used(self) -> np.ndarray:
        """Per channel: whether the pair chose it."""
        return self.channel[..., None] == np.arange(self.cu_sinr_db.shape[-1])

    @property
    def radiated_power(self) -> np.ndarray:
        """Per channel: the pair's radiated power, as a fraction of the maximum."""
        return self.used * (self.power * ~self.collision)[..., None]

    def encode_actions(self, scenario: Scenario) -> np.ndarray:
        """Encode the flat actions that repeat this slot."""
        return scenario.codec.encode(self.channel, _find_nearest_level(self.power, scenario))


class LinkEstimates(NamedTuple):
    """The per-channel powers that determine the SINRs of a pair and its cell's CU. Without CUs, theirs are 0."""

    own_snr: np.ndarray  # At maximum power
    at_rx: np.ndarray  # Noise plus interference at the pair's receiver
    bs_inr: np.ndarray  # The pair's interference at the BS, at maximum power
    cu_snr: np.ndarray
    at_bs: np.ndarray  # Noise plus interference at the BS, without the pair's

    def select(self, index: Any) -> LinkEstimates:
        """Index every field."""
        return LinkEstimates(*(values[index] for values in np.broadcast_arrays(*self)))

    def compute_sinrs(self, power: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """Compute the pair's and the CU's SINR, without the cap, at `power` as a fraction of the maximum."""
        pair_sinr = compute_sinr(self.own_snr, 0, self.at_rx)
        return power * pair_sinr, compute_sinr(self.cu_snr, power * self.bs_inr, self.at_bs)


class UtilityParameters(NamedTuple):
    """The parameters of a pair's utility. The defaults are for a full buffer."""

    weight: Any = 1.0  # Relative to the other links' rates
    max_rate: Any = math.inf  # The rate that empties its queue

    def select(self, index: Any) -> UtilityParameters:
        """Index every field that is an array."""
        return UtilityParameters(*(values[index] if np.ndim(values) else values for values in self))

    def compute_utility(self, rate: np.ndarray) -> np.ndarray:
        """Compute the utility of the pair's `rate`, in bit/s/Hz."""
        return compute_queue_utility(rate, self.weight, self.max_rate)


class CUPriors(NamedTuple):
    """Priors for what a CU's broadcast SINR does not determine. The defaults take the broadcast as exact."""

    first_sinr_db: float = 20  # Every CU's SINR before the first broadcast
    beyond_cap: float = 1  # The factor by which a capped SINR exceeds the cap
    others_inr: float | None = 0  # Each other co-channel pair's INR at the BS. None uses the BS's report.


class SINRLimits(NamedTuple):
    """A scenario's linear SINR limits and gap. A minimum that does not apply is 0."""

    min_pair_sinr: float
    min_cu_sinr: float
    max_sinr: float
    inverse_gap: float


def get_limits(scenario: Scenario) -> SINRLimits:
    """Get the scenario's `SINRLimits`."""
    budget = compute_budget_constants(scenario) | ({} if scenario.cus_per_channel else {"min_cu_sinr": 0})
    return SINRLimits(*(budget[name] for name in SINRLimits._fields))


def estimate_marginal_utility(
    estimates: LinkEstimates,
    power: np.ndarray,
    scenario: Scenario,
    margins: tuple[float, float],
    demand: UtilityParameters,
) -> np.ndarray:
    """Estimate the marginal utility. It is −inf where an SINR is below its minimum times its (pair, CU) margin."""
    limits = get_limits(scenario)
    (pair_sinr, cu_sinr), (_, cu_sinr_without) = estimates.compute_sinrs(power), estimates.compute_sinrs(0)
    feasible = (pair_sinr >= limits.min_pair_sinr * margins[0]) & (cu_sinr >= limits.min_cu_sinr * margins[1])
    own = demand.compute_utility(compute_rate(pair_sinr, limits))
    utility = compute_marginal_utility(own, compute_rate(cu_sinr, limits), compute_rate(cu_sinr_without, limits))
    return np.where(feasible, utility, -np.inf)


def get_network_kind(scenario: Scenario) -> str:
    """Get the kind of network, which selects a baseline's tuned constants."""
    if not scenario.pairs_interfere:
        return "collision"
    return "underlay" if scenario.cus_per_channel else "downlink" if scenario.downlink else "adhoc"


def get_tuning[T](scenario: Scenario, tuned: Mapping[str, T]) -> T:
    """Get the entry of `tuned` for the scenario's kind. With traffic, an entry "KIND-traffic" takes precedence."""
    kind = get_network_kind(scenario)
    return tuned.get(f"{kind}-traffic", tuned[kind]) if scenario.traffic else tuned[kind]


def _find_nearest_level(power: np.ndarray, scenario: Scenario) -> np.ndarray:
    """Find the index of the level nearest to each `power`, a fraction of the maximum."""
    shares = scenario.level_shares
    return np.searchsorted((shares[1:] + shares[:-1]) / 2, power)


def select_spaced_levels(scenario: Scenario, count: int) -> np.ndarray:
    """Select the indices of up to `count` levels, about evenly spaced in dB from the lowest to the highest."""
    return np.unique(_find_nearest_level(np.geomspace(scenario.level_shares[0], 1, count), scenario))


def count_cell_neighbours(scenario: Scenario) -> float:
    """Count the other pairs per cell."""
    return (scenario.num_pairs - 1) / max(scenario.num_base_stations, 1)


def compute_channel_load(scenario: Scenario) -> float:
    """Compute the mean number of other pairs per cell and channel, if all transmit."""
    return count_cell_neighbours(scenario) / scenario.num_channels


def infer_interference(
    signal: np.ndarray, sinr_db: np.ndarray, known: np.ndarray, last: LastSlot, scenario: Scenario
) -> np.ndarray:
    """Infer the interference in excess of `known` from a reported SINR. It is 0 at the cap and after a reset."""
    informative = (sinr_db < _get_cap_db(scenario) - 1e-6) & (last.channel[..., None] >= 0)
    return np.maximum(signal / db_to_linear(sinr_db) - known, 0) * informative


def _get_cap_db(scenario: Scenario) -> float:
    return math.inf if scenario.max_sinr_db is None else scenario.max_sinr_db


def _create_infinite_sinrs(channel: np.ndarray, scenario: Scenario) -> np.ndarray:
    return np.full((*channel.shape, scenario.num_channels), np.inf, np.float32)


def _estimate_without_cus(own_snr: np.ndarray, at_rx: np.ndarray) -> LinkEstimates:
    zeros = np.zeros_like(at_rx)
    return LinkEstimates(own_snr, at_rx, bs_inr=zeros, cu_snr=zeros, at_bs=zeros + 1)


def _mask_absent_cus(estimates: LinkEstimates, absent: np.ndarray) -> LinkEstimates:
    """Give each absent CU an SINR that meets any minimum, and that the pair's power does not lower."""
    if not absent.any():
        return estimates
    return estimates._replace(
        bs_inr=np.where(absent, 0, estimates.bs_inr),
        cu_snr=np.where(absent, float(db_to_linear(ABSENT_CU_SINR_DB)), estimates.cu_snr),
        at_bs=np.where(absent, 1, estimates.at_bs),
    )


def read_last_slot(env: EnvCore) -> LastSlot:
    """Read the previous slot from the simulator's measurements, whatever the scenario's observation."""
    slot, scenario = env.radio.measured.last, env.scenario
    if scenario.cus_per_channel:
        cu_sinr_db = slot.cu_sinr_db.reshape(env.num_envs, -1, scenario.num_channels)[:, env.radio.pair_cells]
    else:
        cu_sinr_db = _create_infinite_sinrs(slot.channel, scenario)
    return LastSlot(slot.channel, slot.requested_power, slot.success, slot.collision, slot.sinr_db, cu_sinr_db)


def estimate_links(radio: Radio, envs: slice = slice(None), last: LastSlot | None = None) -> LinkEstimates:
    """Estimate from the next slot's gains of the pair's own links and of the CUs.

    Other pairs are ignored, except that their interference at the BS is inferred from `last`, if that is given.
    """
    scenario, gains, budget = radio.scenario, radio.get_blocks(envs), compute_budget_constants(radio.scenario)
    cu_snr, cu_bs_inr, cu_rx_inr = compute_cu_powers(radio.raw_constants, np.ascontiguousarray(radio.links[envs]))
    own_snr = gains.tx_to_rx * (budget["max_power"] / budget["rx_noise"])
    if not scenario.cus_per_channel:
        return _estimate_without_cus(own_snr, 1 + cu_rx_inr)
    cells, absent_cus = radio.pair_cells, radio.topology.absent_cus
    bs_inr = gains.tx_to_bs[:, np.arange(scenario.num_pairs), cells] * (budget["max_power"] / budget["bs_noise"])
    signal, at_bs = cu_snr[:, cells], 1 + cu_bs_inr[:, cells]
    if last is not None:
        at_bs += infer_interference(signal, last.cu_sinr_db, at_bs + last.radiated_power * bs_inr, last, scenario)
    estimates = LinkEstimates(own_snr, 1 + cu_rx_inr, bs_inr, signal, at_bs)
    if absent_cus is None:
        return estimates
    return _mask_absent_cus(estimates, absent_cus[envs].reshape(cu_snr.shape)[:, cells])


def split_observation(obs: np.ndarray, scenario: Scenario, required: str) -> Parts:
    """Split an observation into views of its named parts. Raises ValueError if it lacks the part `required`."""
    layout = observation_layout(scenario)
    if required not in layout:
        raise ValueError(f"this rule reads the part {required!r}, which observation={scenario.observation!r} lacks")
    return {name: obs[..., columns] for name, columns in layout.items()}


def convert_to_ratio(part: np.ndarray) -> np.ndarray:
    """Convert from observation units to a power ratio."""
    return db_to_linear(part * DB_PER_UNIT)


def parse_last_slot(parts: Parts, scenario: Scenario) -> LastSlot:
    """Read the previous slot from the `local` parts of an observation. A capped SINR becomes infinite."""

    def convert_to_db(part: np.ndarray) -> np.ndarray:  # The tolerance covers the cap's rounding to float32.
        return np.where(part * DB_PER_UNIT > _get_cap_db(scenario) - 1e-3, np.inf, part * DB_PER_UNIT)

    channel = np.where(parts["last_channel"].any(axis=-1), parts["last_channel"].argmax(axis=-1), -1)
    names = "last_power", "success", "collision", "last_sinr"
    power, success, collision, sinr = (parts[name][..., 0] for name in names)
    has_cus = scenario.cus_per_channel
    cu_sinr_db = convert_to_db(parts["cu_sinr"]) if has_cus else _create_infinite_sinrs(channel, scenario)
    return LastSlot(channel, power, success > 0, collision > 0, convert_to_db(sinr), cu_sinr_db)


def estimate_from_observation(parts: Parts, last: LastSlot, scenario: Scenario, priors: CUPriors) -> LinkEstimates:
    """Estimate from an observation. The CU's signal is inferred from its broadcast SINR."""
    own_snr = convert_to_ratio(parts["own_snr"])
    if not scenario.cus_per_channel:
        return _estimate_without_cus(own_snr, np.ones_like(last.cu_sinr_db))
    bs_inr = convert_to_ratio(parts["bs_inr"])
    cu_sinr = np.minimum(db_to_linear(last.cu_sinr_db), get_limits(scenario).max_sinr * priors.beyond_cap)
    cu_sinr[last.channel < 0] = db_to_linear(priors.first_sinr_db)
    if priors.others_inr is None:
        at_bs = 1 + convert_to_ratio(parts["bs_interference"])
    else:
        at_bs = np.full_like(bs_inr, 1 + priors.others_inr * compute_channel_load(scenario))
    cu_snr = cu_sinr * (at_bs + last.radiated_power * bs_inr)
    estimates = LinkEstimates(own_snr, 1 + convert_to_ratio(parts["cu_inr"]), bs_inr, cu_snr, at_bs)
    return _mask_absent_cus(estimates, parts["cu_sinr"] >= HIGH)
