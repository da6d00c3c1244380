"""What a pair observes of its queue, where there is traffic. CSI errors do not apply to it."""

import numpy as np
from numpy import float32, uint64

from d2d_env.core.jit import simd_kernel
from d2d_env.observations.local import encode_power_ratio
from d2d_env.radio.simulator import Radio


@simd_kernel
def _write_rows(
    bits: np.ndarray, age: np.ndarray, bits_per_rate: float, queue_column: int, age_column: int, out: np.ndarray
) -> None:
    required_rate = np.empty(len(bits), float32)  # In one long loop, so that the logarithms vectorise.
    for n in range(len(bits)):
        required_rate[n] = encode_power_ratio(float32(bits[n] / bits_per_rate))
    for n in range(len(bits)):
        out[n, uint64(queue_column)], out[n, uint64(age_column)] = required_rate[n], age[n]


def write_queue(radio: Radio, queue_column: int, age_column: int, out: np.ndarray) -> None:
    """Fill two columns of out (B, J, size): the rate that would empty the queue in one slot, in dB, and its age."""
    queues, rows = radio.queues, out.reshape(-1, out.shape[2])
    _write_rows(queues.bits.ravel(), queues.age.ravel(), radio.scenario.bits_per_rate, queue_column, age_column, rows)
