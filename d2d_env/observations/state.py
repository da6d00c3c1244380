"""The global state, for centralised critics."""

import numpy as np
from gymnasium.spaces import Box

from d2d_env.core.units import linear_to_db
from d2d_env.observations.parts import DB_PER_UNIT, HIGH, LOW
from d2d_env.observations.queue import write_queue
from d2d_env.radio.simulator import Radio
from d2d_env.scenario import Scenario


def make_state_space(scenario: Scenario) -> Box:
    """Return the space of one env's global state."""
    pairs, cus = scenario.num_pairs, scenario.cus_per_channel * scenario.num_channels
    gains = pairs * (1 + pairs) * scenario.num_bands if scenario.downlink else scenario.num_links
    return Box(LOW, HIGH, (gains + cus + (7 if scenario.traffic else 5) * pairs,), np.float32)


def compute_global_state(radio: Radio) -> np.ndarray:
    """Return (B, size): each gain of `gains()` as an SNR at full power, the CUs' SINRs, the pairs' last slot.

    With traffic, each pair's `queue` and `queue_age` follow. No value has CSI error or delay.
    """
    radio.require_reset("state()")
    scenario, last = radio.scenario, radio.last
    gains = np.hstack([block.reshape(radio.num_envs, -1) for block in radio.get_blocks()], dtype=np.float32)
    snr_db = linear_to_db(np.maximum(gains, 1e-37)) + (scenario.max_power_dbm - scenario.noise_dbm)
    parts = [np.hstack([snr_db, last.cu_sinr_db, last.sinr_db]) / DB_PER_UNIT, last.channel / scenario.num_channels]
    parts += [last.requested_power, last.success, last.collision]
    if scenario.traffic:
        write_queue(radio, 0, 1, queues := np.empty((*last.power.shape, 2), np.float32))
        parts += [queues[..., 0], queues[..., 1]]
    return np.hstack(parts, dtype=np.float32).clip(LOW, HIGH)
