"""The FIFO packet queue of each pair.

Packets arrive before a slot, unless the buffer is full. The slot transmits bits from the head, and a packet may take
several slots. After the slot, packets that have reached their deadline are dropped.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy import uint32, uint64

from d2d_env.core.jit import inline, tiny_kernel
from d2d_env.radio.slot import CONTRIBUTION, GAIN, RATE, Slot, TrafficOutcome

if TYPE_CHECKING:
    from d2d_env.scenario import Scenario
    from d2d_env.settings.traffic import Traffic

AGE_SCALE_SLOTS = 10
"""Without a deadline, the age at which `Queues.age` reads one half. It is a usual deadline at the default slot."""

_NO_LIMIT = 2**62


class _QueueLimits(NamedTuple):
    packet_bits: float
    buffer_packets: int
    deadline_slots: int
    has_deadline: bool
    max_cycles: int


class Queues:
    """The queues of B envs in one episode. The arrays (B, J) describe the next slot, and are reallocated in each."""

    bits: np.ndarray  # The backlog
    age: np.ndarray  # The oldest packet's wait after this slot, as a fraction of its deadline; 0 if empty
    delivered: np.ndarray  # (B, longest wait + 1) the episode's delivered packets, by their delay in slots
    undelivered: np.ndarray  # The rest, by the slots from their arrival to their deadline or the episode's end

    def __init__(self, scenario: Scenario, traffic: Traffic, num_envs: int) -> None:
        max_wait, count = scenario.max_wait_slots, num_envs * scenario.num_pairs
        self._limits = (  # As a plain tuple, whose type numba is faster to check in each call.
            float(traffic.packet_bits),
            traffic.buffer_packets or _NO_LIMIT,
            scenario.deadline_slots or _NO_LIMIT,
            traffic.deadline_s is not None,
            scenario.max_cycles,
        )
        self._bits_per_rate = scenario.bits_per_rate * (1 + 1e-14)  # Rounding must not delay a packet that just fits.
        self._state = (
            np.zeros((2 ** max_wait.bit_length(), count), np.int32),  # Remaining packets by arrival slot (ring buffer)
            np.zeros(count, np.int64),  # The packet count
            np.zeros(count, np.int64),  # The oldest packet's arrival slot
            np.zeros(count),  # Its bits that have been sent
        )
        self.delivered, self.undelivered = np.zeros((2, num_envs, max_wait + 1), np.int64)

    def admit_packets(self, slot: int, packets: np.ndarray) -> None:
        """Enqueue the `packets` (B, J) that arrive before `slot`."""
        self._outcome = outcome = TrafficOutcome(*np.empty((len(TrafficOutcome._fields), *packets.shape)))
        _enqueue_packets(self._limits, self._state, slot, packets.ravel(), self.undelivered, _flatten_arrays(outcome))
        self.bits, self.age = outcome.backlog_bits, outcome.age

    def serve_packets(self, slot: int, result: Slot) -> None:
        """Transmit at the rates in `result`, record the traffic there, and lower its rates to those that were used."""
        result.traffic = outcome = self._outcome
        _transmit_bits(self._bits_per_rate, self.bits, result.pairs, result.totals[GAIN], outcome.delivered_bits)
        _dequeue_packets(self._limits, self._state, slot, self.delivered, self.undelivered, _flatten_arrays(outcome))


def _flatten_arrays(outcome: TrafficOutcome) -> tuple:
    return tuple(values.ravel() for values in outcome)


@inline
def _get_max_wait(limits: _QueueLimits, arrival: int) -> uint64:
    return uint64(max(min(limits.deadline_slots, limits.max_cycles - arrival), 0))


@tiny_kernel
def _enqueue_packets(
    raw: tuple, state: tuple, slot: int, arriving: np.ndarray, undelivered: np.ndarray, out: tuple
) -> None:
    """The loops are flat, and write to few arrays each, so that they vectorise."""
    limits, (by_slot, packets, oldest, sent_bits) = _QueueLimits(*raw), state
    arrived_bits, _, dropped_bits, _, backlog, age = out
    admitted, num_pairs = by_slot[slot & (len(by_slot) - 1)], len(packets) // len(undelivered)
    for b in range(len(undelivered)):
        total = 0
        for j in range(num_pairs):
            total += arriving[uint64(b * num_pairs + j)]
        undelivered[b, _get_max_wait(limits, slot)] += total
    for n in range(len(packets)):
        admitted[n] = min(arriving[n], limits.buffer_packets - packets[n])
        oldest[n] += (slot - oldest[n]) * (packets[n] == 0)
    for n in range(len(packets)):
        arrived, dropped = arriving[n], arriving[n] - admitted[n]
        arrived_bits[n], dropped_bits[n] = arrived * limits.packet_bits, dropped * limits.packet_bits
    for n in range(len(packets)):
        packets[n] += admitted[n]
        backlog[n] = packets[n] * limits.packet_bits - sent_bits[n]
    for n in range(len(packets)):
        waited = (slot + 1 - oldest[n]) * (packets[n] > 0)
        age[n] = waited / (limits.deadline_slots if limits.has_deadline else waited + AGE_SCALE_SLOTS)


@tiny_kernel
def _transmit_bits(
    bits_per_rate: float, backlog: np.ndarray, pairs: np.ndarray, gain: np.ndarray, bits: np.ndarray
) -> None:
    """Write the transmitted `bits` (B, J), and subtract the unused rates from `pairs` and `gain`."""
    per_bit = 1 / bits_per_rate
    for b in range(len(bits)):
        total = 0.0
        for j in range(bits.shape[1]):
            rate = pairs[RATE, b, j]
            bits[b, j], pairs[RATE, b, j] = min(rate * bits_per_rate, backlog[b, j]), min(rate, backlog[b, j] * per_bit)
            unused = rate - pairs[RATE, b, j]
            pairs[CONTRIBUTION, b, j] -= unused
            total += unused
        gain[b] -= total


@tiny_kernel
def _dequeue_packets(
    raw: tuple, state: tuple, slot: int, delivered: np.ndarray, undelivered: np.ndarray, out: tuple
) -> None:
    """Remove the delivered packets, and then the expired ones."""
    limits, (by_slot, packets, oldest, sent_bits) = _QueueLimits(*raw), state
    _, delivered_bits, dropped_bits, queue_bits, backlog, _ = out
    ring_mask, max_wait, num_pairs = len(by_slot) - 1, delivered.shape[1] - 1, uint32(len(packets) // len(delivered))
    finished, changed, count = np.empty_like(packets), np.empty(len(packets), uint32), 0
    for n in range(len(packets)):
        sent = sent_bits[n] + delivered_bits[n]
        queued, is_emptied = packets[n], delivered_bits[n] == backlog[n]
        finished[n] = num_complete = min(max(np.int64(sent / limits.packet_bits), queued * is_emptied), queued)
        sent_bits[n] = max(sent - num_complete * limits.packet_bits, 0.0) * (num_complete < queued)
    for n in range(len(packets)):  # Listing the changed queues removes an unpredictable branch from the next loop.
        changed[uint64(count)] = n
        count += (finished[n] > 0) | ((packets[n] > 0) & (slot + 1 - oldest[n] >= limits.deadline_slots))
    for k in changed[:count]:
        b, head, num_finished, num_remaining = uint32(k // num_pairs), oldest[k], finished[k], packets[k] - finished[k]
        while True:  # Through the slots' arrivals, to the oldest packet that stays.
            waiting, waited = by_slot[uint64(head & ring_mask), k], slot + 1 - head
            batch = min(num_finished, waiting)
            delivered[b, uint64(min(waited, max_wait))] += batch
            undelivered[b, _get_max_wait(limits, head)] -= batch
            num_finished, waiting = num_finished - batch, waiting - batch
            if (waiting > 0) & (waited >= limits.deadline_slots):
                dropped_bits[k] += waiting * limits.packet_bits - sent_bits[k]
                num_remaining, waiting, sent_bits[k] = num_remaining - waiting, 0, 0.0
            if (waiting > 0) | (num_finished + num_remaining == 0):
                break
            head += 1
        packets[k], oldest[k], by_slot[uint64(head & ring_mask), k] = num_remaining, head, waiting
    for n in range(len(packets)):
        queue_bits[n] = packets[n] * limits.packet_bits - sent_bits[n]
