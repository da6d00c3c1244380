"""The figures of a D2D run's report."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from d2d_env.metrics import TEST_SEED
from d2d_env.rendering.frames import draw_frame
from rllib_models.energy import generate_actor_steps
from rllib_models.plots import plot_smoothed
from rllib_models.policy import D2DPolicy
from rllib_models.spiking.event import EventNetwork
from rllib_models.spiking.network import PopulationNetwork
from rllib_models.tables import POLICY
from rllib_models.tasks.d2d_tables import QUANTITIES, TRAFFIC_TRAINING_LABEL, get_label

_PICTURED_SLOT = 30  # The pairs have converged on their channels by then.
_RASTER_SLOT = 10
_RASTER_COLUMNS, _RASTER_CHANNELS = 200, 32  # More would be illegible.


def draw_network(policy: D2DPolicy) -> Figure:
    """Draw the pairs' choices in one slot of the first test episode."""
    scenario, rng = policy.scenario, np.random.default_rng(TEST_SEED)
    env = policy.contender().make_env(scenario, 1)
    contender = policy.contender().on(env)
    state = contender.get_initial_state(1)
    obs, _ = env.reset([TEST_SEED])
    for _ in range(min(_PICTURED_SLOT, scenario.max_cycles - 1)):  # The last step would begin the next episode.
        actions, state = contender.compute_actions(obs, state, rng)
        obs = env.step(actions)[0]
    figure = Figure(dpi=100)
    figure.figimage(np.asarray(draw_frame(env.radio, "The first test episode")), resize=True)
    return figure


def draw_learning_curves(metrics: Mapping[str, np.ndarray], scores: Mapping[str, Mapping[str, Any]]) -> Figure:
    """Plot the training metrics, with the test values of the best baseline for each kind of information."""
    has_traffic = "delivery_gain" in scores[POLICY]
    objective = "delivery_gain" if has_traffic else "gain"
    ranking = sorted((name for name in scores if name != POLICY), key=lambda name: scores[name][objective])
    baselines = {scores[name]["knows"]: name for name in ranking}.values()
    figure = Figure(figsize=(10, 6.5), layout="constrained")
    for axes, key in zip(figure.subplots(2, 2).flat, ("score", "reward", "access_rate", "collision_rate"), strict=True):
        plot_smoothed(axes, metrics["steps"], metrics[key])
        is_delivery = has_traffic and key == "score"
        for index, name in enumerate(baselines):
            if (value := scores[name]["delivery_ratio" if is_delivery else key]) is not None:
                axes.axhline(value, color=f"C{index}", linestyle="--", linewidth=1, label=get_label(name))
        axes.set(xlabel="Slots", ylabel=TRAFFIC_TRAINING_LABEL if is_delivery else QUANTITIES[key].label)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    return figure


@torch.no_grad()
def draw_spike_raster(policy: D2DPolicy) -> Figure:
    """Plot the spikes of one decision of pair 0. A per-channel actor's channels are side by side."""
    actor, scenario = policy.actor, policy.scenario
    if isinstance(actor.network, EventNetwork):
        return _draw_event_raster(policy, actor.network)
    network, slot = cast(PopulationNetwork, actor.network), min(_RASTER_SLOT, scenario.max_cycles)
    for step in generate_actor_steps(policy, 1, slot):
        features = step.features[:, :, :1]
    channel, _ = scenario.codec.decode(int(actor.distribution(actor.compute_logits(features)).mode()[0, 0]))
    silent, inputs, steps = channel == scenario.num_channels, features.flatten(2), network.settings.time_steps
    channel_count = min(inputs.shape[2], _RASTER_CHANNELS, max(_RASTER_COLUMNS // steps, 1))
    first_channel = min(max(channel - channel_count // 2, 0), inputs.shape[2] - channel_count)
    trains = network.compute_spike_trains(inputs[..., first_channel : first_channel + channel_count])

    heights = np.sqrt(network.sizes) if actor.per_channel else np.ones(len(trains))
    heights *= (2 + len(trains)) / heights.sum()
    figure = Figure(figsize=(10, heights.sum() + 1.5), layout="constrained")
    choice = "silence" if silent else f"channel {channel}"
    figure.suptitle(f"Spikes of pair 0 in slot {slot}. Most probable action: {choice}")
    panels = figure.subplots(len(trains), sharex=actor.per_channel, height_ratios=list(heights))
    for axes, name, train, height in zip(panels, network.layer_names, trains, heights, strict=True):
        time_step, neuron, channel_offset = train[:, 0].numpy().nonzero()
        neuron_count, neuron_label = train.shape[2], f"{name.capitalize()} neuron"
        if actor.per_channel:
            edges = first_channel + np.arange(channel_count + 1) - 0.5
            _draw_spikes(axes, edges[channel_offset] + (time_step + 1) / (steps + 1), neuron, neuron_count, height)
            axes.vlines(edges[1:-1], -0.5, neuron_count - 0.5, color="0.8", linewidth=0.6)
            if not silent:
                axes.axvspan(channel - 0.5, channel + 0.5, color="C1", alpha=0.3, linewidth=0)
            axes.set(xlim=(edges[0], edges[-1]), ylabel=neuron_label)
        else:
            _draw_spikes(axes, neuron, time_step, steps, height)
            axes.set(xlim=(-0.5, neuron_count - 0.5), xlabel=neuron_label, ylabel="Time step")
    if actor.per_channel:
        names = actor.feature_names
        panels[0].set_yticks(network.settings.encoder_neurons * (np.arange(len(names)) + 0.5) - 0.5, names)
        panels[-1].set(xlabel=f"Channel, each with its {steps} time steps")
    figure.align_ylabels()
    return figure


def _draw_event_raster(policy: D2DPolicy, network: EventNetwork) -> Figure:
    """Plot each slot's events for the most probable channel of pair 0."""
    actor, channels = policy.actor, policy.scenario.num_channels
    steps = list(generate_actor_steps(policy, 1, min(_RASTER_COLUMNS // 2, policy.scenario.max_cycles)))
    probabilities = torch.stack([actor.distribution(step.inputs[0, 0]).channel_probs[:channels] for step in steps])
    channel = int(probabilities.sum(dim=0).argmax())
    x = torch.stack([step.features[0, :, :1, channel, None] for step in steps], dim=1)
    continuation_mask = (torch.arange(len(steps))[:, None] > 0) * float(bool(actor.settings.memory))
    spikes, _ = network.compute_spike_trains(x, x.new_zeros(1, 1, network.state_size), continuation_mask)
    bins = network.encoder.compute_bins(x)[..., 0, 0].T

    figure = Figure(figsize=(10, 8), layout="constrained")
    figure.suptitle(f"Events of pair 0 for channel {channel}, its most probable")
    inputs, neurons, probability_axes = figure.subplots(3, sharex=True, height_ratios=[4, 2.5, 1])
    slot, feature = bins.diff(dim=0, prepend=0 * bins[:1]).numpy().nonzero()
    _draw_spikes(inputs, slot, feature, len(x), 3)
    inputs.set_yticks(range(len(x)), actor.feature_names)
    inputs.set(ylabel="A comparator changes")
    slot, neuron = spikes[:, 0, 0].numpy().nonzero()
    _draw_spikes(neurons, slot, neuron, network.neurons, 2)
    neurons.set(ylabel="Neuron")
    probability_axes.step(range(len(steps)), probabilities[:, channel], where="mid")
    probability_axes.set(xlabel="Slot", ylabel="Probability", ylim=(-0.05, 1.05))
    figure.align_ylabels()
    return figure


def _draw_spikes(axes: Axes, x: np.ndarray, rows: np.ndarray, num_rows: int, height_inches: float) -> None:
    size_points = max(50 * height_inches / num_rows, 1)
    axes.plot(x, rows, "|", color="black", markersize=size_points, markeredgewidth=1.4)
    axes.set(ylim=(num_rows - 0.5, -0.5))
    axes.xaxis.set_major_locator(MaxNLocator(16, integer=True, min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
