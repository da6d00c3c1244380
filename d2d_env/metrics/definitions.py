"""The metrics of a batch of episodes. A new one needs an entry in `compute_summands` and in `compute_metrics`.

A pair is active in a slot if it is present and has data. Shares, means and indices cover only the active pairs and the
present CUs. Sums over the network, such as `gain` and `d2d_rate`, are averaged over all slots.
"""

from collections.abc import Mapping

import numpy as np

from d2d_env.core.units import db_to_linear
from d2d_env.metrics.ratio import Ratio, divide_or_nan
from d2d_env.radio.simulator import Radio
from d2d_env.radio.slot import SINR_FLOOR_DB

METRICS = ("gain", "reward", "access_rate", "collision_rate", "collision_probability", "collisions", "throughput_mbps")
"""The metrics that are defined for a single slot. Training logs them."""

STARVATION_THRESHOLD = 0.1
"""A pair is starved if it succeeds in less than this share of its active slots."""

_OUTAGE_TOLERANCE_DB = 1e-9  # A CU that is capped at exactly its minimum SINR is not in outage.
_DELAY_PERCENTILE = 95

Totals = Mapping[str, np.ndarray]


def compute_slot_terms(rewards: np.ndarray, infos: Mapping[str, np.ndarray], active_pairs: np.ndarray) -> np.ndarray:
    """Compute the numerators and denominators of `METRICS`. Sum each over slots or envs before dividing.

    Args:
        rewards: Shape (..., J), from `BatchedD2DEnv.step`, or a stack of several steps.
        infos: The infos of the same steps.
        active_pairs: Shape (..., J). 1 for a pair that was present and had data, else 0.

    Returns:
        Shape (2, len(METRICS), ...): the numerators, then the denominators.
    """
    per_pair = [active_pairs, rewards * active_pairs, infos["success"], infos["collision"], infos["rate_bps"]]
    # This runs in every evaluated slot. One einsum is several times faster than five sums over a short axis.
    active_count, total_reward, successes, collisions, rate_bps = np.einsum("...j->...", np.array(per_pair, float))
    pair_count = rewards.shape[-1]
    active_share, any_active, ones = active_count / pair_count, active_count > 0, np.ones(active_count.shape)
    terms = {
        "gain": (infos["gain"], ones),
        "reward": (total_reward / pair_count, active_share),
        "access_rate": (successes / pair_count, active_share),
        "collision_rate": (collisions / pair_count, active_share),
        "collision_probability": (collisions > 0, any_active),
        "collisions": (collisions, any_active),
        "throughput_mbps": ((infos["cu_rate_bps"] + rate_bps) / 1e6, ones),
    }
    return np.array([terms[name] for name in METRICS]).swapaxes(0, 1)


def compute_summands(radio: Radio, rewards: np.ndarray, infos: Mapping[str, np.ndarray]) -> Totals:
    """Compute the values of the last slot that are summed over an episode, for each env or link."""
    slot = radio.last
    active_pairs, cu_present = slot.can_transmit, slot.cu_present
    # A reported SINR at the floor represents every lower value. That of an absent CU exceeds any minimum.
    outage_db = max((radio.scenario.min_cu_sinr_db or 0) - _OUTAGE_TOLERANCE_DB, SINR_FLOOR_DB)
    return {
        "slot_terms": compute_slot_terms(rewards, infos, active_pairs),
        "pair_slots": active_pairs,
        "pair_rate": slot.rate,
        "pair_access_rate": infos["success"],
        "pair_power": slot.power,
        "cu_slots": cu_present,
        "cu_sinr_db": slot.cu_sinr_db if slot.absent_cus is None else slot.cu_sinr_db * cu_present,
        "cu_outage": slot.cu_sinr_db <= outage_db,
        "cu_rate": slot.cu_rate,
    }


def compute_metrics(totals: Totals, radio: Radio) -> tuple[dict[str, Ratio], dict[str, np.ndarray]]:
    """Compute the `metrics` and `links` of a `Record`, from the sums of `compute_summands` over finished episodes."""
    scenario, slot_count = radio.scenario, radio.scenario.max_cycles
    pair_slots, cu_slots = totals["pair_slots"], totals["cu_slots"]
    power_w = totals["pair_power"] * db_to_linear(scenario.max_power_dbm) / 1000
    links = {
        "pair_rate": divide_or_nan(totals["pair_rate"], pair_slots),
        "pair_access_rate": divide_or_nan(totals["pair_access_rate"], pair_slots),
        "pair_power_w": divide_or_nan(power_w, pair_slots),
    }
    if scenario.cus_per_channel:
        links["cu_sinr_db"] = divide_or_nan(totals["cu_sinr_db"], cu_slots)
        if scenario.min_cu_sinr_db is not None:
            links["cu_outage"] = divide_or_nan(totals["cu_outage"], cu_slots)

    rates, total_rate, pair_count = links["pair_rate"], totals["pair_rate"].sum(axis=1), (pair_slots > 0).sum(axis=1)
    jain_index = divide_or_nan(np.nansum(rates, axis=1) ** 2, pair_count * np.nansum(rates**2, axis=1))
    gain = totals["slot_terms"][0, METRICS.index("gain")]
    cu_loss = (total_rate - gain) * cu_slots.any(axis=1)  # Without CUs, exactly 0.
    metrics = {name: Ratio(*totals["slot_terms"][:, index] / slot_count) for index, name in enumerate(METRICS)} | {
        "d2d_rate": Ratio.from_samples(total_rate / slot_count),
        "jain_index": Ratio.from_samples(jain_index),
        "starved_share": Ratio((links["pair_access_rate"] < STARVATION_THRESHOLD).sum(axis=1), pair_count),
        "bits_per_joule": Ratio(total_rate * scenario.bandwidth_hz, power_w.sum(axis=1)),
        "cu_rate": Ratio.from_samples(totals["cu_rate"] / slot_count),
        "cu_rate_loss": Ratio(cu_loss, totals["cu_rate"] + cu_loss),
        "cu_outage": Ratio(totals["cu_outage"].sum(axis=1), cu_slots.sum(axis=1) * ("cu_outage" in links)),
    }
    if scenario.traffic:
        metrics |= _compute_delivery_metrics(radio, scenario.traffic.packet_bits, cu_loss)
    return metrics, links


def _compute_delivery_metrics(radio: Radio, packet_bits: int, cu_loss: np.ndarray) -> dict[str, Ratio]:
    """An undelivered packet waits until its deadline or the episode's end, so dropping it never lowers a delay."""
    scenario = radio.scenario
    delivered = radio.queues.delivered[:, 1:]  # Column 0 holds the packets that arrive after the last slot.
    arrived = delivered + radio.queues.undelivered[:, 1:]
    delivered_count = delivered.sum(axis=1, dtype=float)
    utility = scenario.delivery_reward * delivered_count * packet_bits / scenario.reward_unit_bits
    metrics = {
        "delivery_gain": Ratio.from_samples((utility - cu_loss) / scenario.max_cycles),
        "delivery_ratio": Ratio(delivered_count, arrived.sum(axis=1, dtype=float)),
    }
    delays_ms = 1000 * scenario.slot_s * np.arange(1, delivered.shape[1] + 1)
    for prefix, counts in ("", arrived), ("delivered_", delivered):
        total = counts.sum(axis=1)
        index = (100 * counts.cumsum(axis=1) >= _DELAY_PERCENTILE * total[:, None]).argmax(axis=1)
        metrics[f"{prefix}mean_delay_ms"] = Ratio(counts @ delays_ms, total)
        metrics[f"{prefix}p95_delay_ms"] = Ratio.from_samples(np.where(total > 0, delays_ms[index], np.nan))
    return metrics
