"""The neuron under Poisson input, or under given input spikes."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from d2d_env.neuron.membrane import Membrane, compute_synaptic_currents
from d2d_env.neuron.poisson import Floats, PoissonSource
from d2d_env.neuron.settings import MAX_MEAN_COUNT, NeuronSettings

CHUNK_STEPS = 32_768  # The buffers fit the CPU cache, memory is independent of the duration, and threads seldom wait.
MAX_TRACE_STEPS = 10**7

Seed = int | np.random.SeedSequence | np.random.Generator | None


@dataclass(frozen=True)
class Trace:
    """A recorded run. `spike_times_ms` has one element per output spike, and the others one per end of a time step."""

    time_ms: Floats
    voltage_mv: Floats
    spike_times_ms: Floats
    exc_current_pa: Floats
    inh_current_pa: Floats


def firing_rate_hz(
    exc_rate_hz: float, inh_rate_hz: float, duration_s: float = 25.0, seed: Seed = None, **settings: Any
) -> float:
    """Simulate the neuron from rest under Poisson input.

    Args:
        exc_rate_hz: The rate of each of the `num_exc` excitatory sources, in Hz.
        inh_rate_hz: The rate of each of the `num_inh` inhibitory sources, in Hz.
        duration_s: The simulated time in seconds. Default 25.
        seed: A non-negative integer, a `SeedSequence` or a `Generator`. The default, None, uses fresh entropy.
        **settings: Fields of `NeuronSettings`, such as `synapse="conductance"`.

    Returns:
        The output rate in Hz.
    """
    return measure_rate_hz(NeuronSettings.parse_keywords(settings), exc_rate_hz, inh_rate_hz, duration_s, seed)


def voltage_trace(
    exc_rate_hz: float, inh_rate_hz: float, duration_s: float = 1.0, seed: Seed = None, **settings: Any
) -> Trace:
    """Record the run that `firing_rate_hz` simulates for the same arguments.

    Args:
        exc_rate_hz: The rate of each of the `num_exc` excitatory sources, in Hz.
        inh_rate_hz: The rate of each of the `num_inh` inhibitory sources, in Hz.
        duration_s: The simulated time in seconds, at most 10⁷ time steps. Default 1.
        seed: A non-negative integer, a `SeedSequence` or a `Generator`. The default, None, uses fresh entropy.
        **settings: Fields of `NeuronSettings`.

    Returns:
        The voltage, the two synaptic currents and the spike times.
    """
    return simulate_trace(NeuronSettings.parse_keywords(settings), exc_rate_hz, inh_rate_hz, duration_s, seed)


def simulate_batch(
    exc_rates_hz: ArrayLike, inh_rates_hz: ArrayLike, duration_s: float = 25.0, seed: Seed = None, **settings: Any
) -> Floats:
    """Simulate independent neurons from rest under Poisson input, without the set-up of one call for each.

    Args:
        exc_rates_hz: Each neuron's excitatory rate per source, in Hz, of any shape.
        inh_rates_hz: The same for the inhibition. The two are broadcast together.
        duration_s: The simulated time in seconds. Default 25.
        seed: A non-negative integer, a `SeedSequence` or a `Generator`. The default, None, uses fresh entropy.
        **settings: Fields of `NeuronSettings`.

    Returns:
        The output rates in Hz, in the broadcast shape.
    """
    neuron, rng = NeuronSettings.parse_keywords(settings), _create_rng(seed)
    num_steps, inputs_hz = neuron.count_time_steps(duration_s), np.broadcast(exc_rates_hz, inh_rates_hz)
    counts = []
    for rates_hz, group in groupby(inputs_hz):  # Adjacent neurons with equal rates continue one stream of counts.
        sources = _create_sources(neuron, rates_hz[0], rates_hz[1], rng)
        counts += [sum(count for count, _ in _simulate_chunks(Membrane(neuron), sources, num_steps)) for _ in group]
    return np.reshape(counts, inputs_hz.shape) / (num_steps * neuron.time_step_ms / 1e3)


def simulate_spike_counts(exc_counts: ArrayLike, inh_counts: ArrayLike, **settings: Any) -> Trace:
    """Record the neuron's response to given input spikes, from rest.

    Args:
        exc_counts: The number of excitatory spikes that arrive at the end of each time step, shape (T,).
        inh_counts: The same for the inhibitory spikes.
        **settings: Fields of `NeuronSettings`.

    Returns:
        The voltage, the two synaptic currents and the spike times.
    """
    exc, inh = (np.ascontiguousarray(counts, dtype=float) for counts in (exc_counts, inh_counts))
    if exc.ndim != 1 or exc.shape != inh.shape:
        raise ValueError(f"the counts must be two 1-D arrays of one length, not of shapes {exc.shape} and {inh.shape}")
    if not all(((counts >= 0) & (counts <= MAX_MEAN_COUNT)).all() for counts in (exc, inh)):
        raise ValueError(f"spike counts must be between 0 and {MAX_MEAN_COUNT:.0e}")
    return _record_trace(NeuronSettings.parse_keywords(settings), exc, inh)


def measure_rate_hz(
    neuron: NeuronSettings, exc_rate_hz: float, inh_rate_hz: float, duration_s: float, seed: Seed
) -> float:
    """`firing_rate_hz` for parsed settings."""
    num_steps = neuron.count_time_steps(duration_s)
    chunks = _simulate_chunks(Membrane(neuron), _create_sources(neuron, exc_rate_hz, inh_rate_hz, seed), num_steps)
    return sum(num_spikes for num_spikes, _ in chunks) / (num_steps * neuron.time_step_ms / 1e3)


def measure_responses(
    membrane: Membrane, exc_rate_hz: float, inh_rate_hz: float, duration_s: float, seed: Seed, count: int = 1
) -> Floats:
    """Continue `membrane` for `count` measurements. Returns their rates in Hz and mean voltages in mV, (2, count)."""
    neuron = membrane.neuron
    num_steps = neuron.count_time_steps(duration_s)
    sources, totals = _create_sources(neuron, exc_rate_hz, inh_rate_hz, seed), np.zeros((2, count))
    for index in range(count):
        for num_spikes, above_rest_mv in _simulate_chunks(membrane, sources, num_steps):
            totals[0, index] += num_spikes
            totals[1, index] += above_rest_mv.sum()
    totals[0] /= num_steps * neuron.time_step_ms / 1e3
    totals[1] = totals[1] / num_steps + neuron.rest_mv
    return totals


def simulate_trace(
    neuron: NeuronSettings, exc_rate_hz: float, inh_rate_hz: float, duration_s: float, seed: Seed
) -> Trace:
    """`voltage_trace` for parsed settings."""
    num_steps = neuron.count_time_steps(duration_s)
    if num_steps > MAX_TRACE_STEPS:
        raise ValueError(f"a trace holds at most {MAX_TRACE_STEPS:.0e} time steps; duration_s={duration_s} is too long")
    counts = np.empty((2, num_steps))
    for source, row in zip(_create_sources(neuron, exc_rate_hz, inh_rate_hz, seed), counts, strict=True):
        source.draw_counts(row)
    return _record_trace(neuron, counts[0], counts[1])


def _simulate_chunks(membrane: Membrane, sources: list[PoissonSource], num_steps: int) -> Iterator[tuple[int, Floats]]:
    """Yield each chunk's output spike count and its voltage above rest, in a buffer that the next chunk reuses."""
    size = min(num_steps, CHUNK_STEPS)
    buffers, spikes = np.empty((3, size)), np.empty(size, np.int64)
    for remaining_steps in range(num_steps, 0, -size):
        exc, inh, voltage = buffers[:, :remaining_steps]
        sources[0].draw_counts(exc)
        sources[1].draw_counts(inh)
        yield membrane.advance_steps(exc, inh, voltage, spikes), voltage


def _create_sources(neuron: NeuronSettings, exc_rate_hz: float, inh_rate_hz: float, seed: Seed) -> list[PoissonSource]:
    means = (
        neuron.compute_mean_count("exc_rate_hz", exc_rate_hz, neuron.num_exc),
        neuron.compute_mean_count("inh_rate_hz", inh_rate_hz, neuron.num_inh),
    )
    rng = _create_rng(seed)
    return [PoissonSource(mean, rng) for mean in means]


def _create_rng(seed: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except TypeError, ValueError:
        raise ValueError(f"seed must be a non-negative integer, a NumPy generator or None, not {seed!r}") from None


def _record_trace(neuron: NeuronSettings, exc_counts: Floats, inh_counts: Floats) -> Trace:
    voltage_mv, spikes = np.empty(len(exc_counts)), np.empty(len(exc_counts), np.int64)
    num_spikes = Membrane(neuron).advance_steps(exc_counts, inh_counts, voltage_mv, spikes)
    voltage_mv += neuron.rest_mv
    time_ms = np.arange(1, len(voltage_mv) + 1, dtype=np.float64) * neuron.time_step_ms
    currents_pa = compute_synaptic_currents(neuron, exc_counts, inh_counts, voltage_mv)
    return Trace(time_ms, voltage_mv, time_ms[spikes[:num_spikes]], *currents_pa)
