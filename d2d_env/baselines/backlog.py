"""How the decentralised baselines account for a pair's queue. With full buffers, nothing here changes them."""

from typing import NamedTuple

import numpy as np

from d2d_env.baselines.contender import Rule
from d2d_env.baselines.estimates import LastSlot, UtilityParameters, convert_to_ratio
from d2d_env.observations.parts import get_built_in_layout
from d2d_env.rewards import compute_reward_per_bit


class Backlog(NamedTuple):
    """A baseline's view of the queues. With `last`, a pair resumes its channel after its queue was empty."""

    demand: UtilityParameters  # As in the `queue` reward, each (B, J, 1)
    last: LastSlot  # Each pair's last slot with data to send
    was_empty: np.ndarray  # (B, J) whether its queue has been empty since then
    is_empty: np.ndarray  # (B, J) whether it is empty in this slot


def update_backlog(previous: Backlog | None, obs: np.ndarray, last: LastSlot, rule: Rule) -> Backlog:
    """Return this slot's backlog. `previous` is the last slot's, or None."""
    scenario, all_false = rule.scenario, np.zeros(last.channel.shape, bool)
    if scenario.traffic is None:
        return Backlog(UtilityParameters(), last, all_false, all_false)
    if layout := get_built_in_layout(scenario):
        required_rate, age = convert_to_ratio(obs[..., layout["queue"]]), obs[..., layout["queue_age"]]
    else:  # A user's observation has no named parts.
        queues = rule.core.radio.queues
        required_rate, age = queues.bits[..., None] / scenario.bits_per_rate, queues.age[..., None]
    weight = compute_reward_per_bit(required_rate * scenario.bits_per_rate, age, scenario) * scenario.bits_per_rate

    was_empty = all_false if previous is None else previous.is_empty & (last.channel >= 0)
    earlier = last if previous is None else previous.last
    fields = [name for name in last._fields if name != "cu_sinr_db"]
    last = last._replace(**{name: np.where(was_empty, getattr(earlier, name), getattr(last, name)) for name in fields})
    return Backlog(UtilityParameters(weight, required_rate), last, was_empty, age[..., 0] == 0)
