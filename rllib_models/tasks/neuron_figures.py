"""The neuron task's results as figures."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator

from d2d_env.neuron.evaluation import Episode
from d2d_env.neuron.settings import NeuronSettings
from d2d_env.neuron.simulator import Trace, simulate_trace
from d2d_env.neuron.task_settings import REFERENCE, BalanceSettings, TrackingSettings
from rllib_models.plots import plot_smoothed
from rllib_models.tasks.neuron_tables import AGENT

TRACE_S = 2.0
SPIKE_HEIGHT_MV = 10.0  # Drawn only: the model has no action potential.
DETAIL_S = 0.5  # Short enough to resolve the synaptic currents.
_SHOWN_BASELINES = {"PI": "C1", REFERENCE: "C2"}

Columns = Mapping[str, Sequence[float]]


def draw_tracking_figures(
    env: TrackingSettings, metrics: Mapping[str, np.ndarray], results: Mapping[str, Any]
) -> dict[str, Figure]:
    """Draw the first test episode's tracking, currents and voltage, and the learning curve."""
    episodes = results["first_episode"]
    return {
        "tracking": _draw_tracking(env, episodes),
        "balance": _draw_current_balance(env, episodes[AGENT]),
        "learning_curve": _draw_learning_curve(metrics),
        "voltage": _draw_last_step(env, episodes[AGENT]),
    }


def draw_balance_figures(
    env: BalanceSettings, hidden: Sequence[int], metrics: Mapping[str, np.ndarray], results: Mapping[str, Any]
) -> dict[str, Figure]:
    """Draw the set-up, the learning curve, the first test episodes, and the voltage at both ends of the first."""
    episodes = [Episode(**fields) for fields in results["episodes"]]
    return {
        "network": _draw_network(env, hidden),
        "learning_curve": _draw_learning_curve(metrics),
        "inhibitory_rate": _draw_paths(env, episodes),
        "voltage": _draw_voltage(env, episodes[0]),
    }


def _draw_network(env: BalanceSettings, hidden: Sequence[int]) -> Figure:
    figure = Figure(figsize=(8, 3), layout="constrained")
    axes = figure.add_subplot(xlim=(0, 10), ylim=(0, 4))
    axes.set_axis_off()

    def draw_box(x: float, y: float, text: str, colour: str) -> Any:
        outline = {"boxstyle": "round,pad=0.6", "facecolor": "white", "edgecolor": colour, "linewidth": 1.5}
        return axes.text(x, y, text, ha="center", va="center", bbox=outline)

    def draw_arrow(start: Any, end: Any, label: str, label_position: tuple[float, float]) -> None:
        ends = {"patchA": start.get_bbox_patch(), "patchB": end.get_bbox_patch(), "shrinkA": 4, "shrinkB": 4}
        axes.annotate("", end.get_position(), start.get_position(), arrowprops={"arrowstyle": "-|>", **ends})
        axes.text(*label_position, label, ha="center", va="center", color="0.3")

    excitation = draw_box(1.5, 3.3, f"{env.num_exc:,} excitatory\nPoisson sources", "C3")
    inhibition = draw_box(1.5, 0.7, f"{env.num_inh:,} inhibitory\nPoisson sources", "C0")
    neuron = draw_box(8, 3.3, f"Integrate-and-fire neuron\nTarget: {env.target_rate_hz:g} Hz", "black")
    agent = draw_box(8, 0.7, f"DQN\nHidden layers: {', '.join(map(str, hidden))}", "C2")
    draw_arrow(excitation, neuron, f"{env.exc_weight_pa:+g} pA", (4.5, 3.55))
    draw_arrow(inhibition, neuron, f"{env.inh_weight_pa:+g} pA".replace("-", "−"), (4.1, 2.15))
    draw_arrow(neuron, agent, f"Rate, measured\nover {env.duration_s:g} s", (9, 2))
    draw_arrow(agent, inhibition, "Changes their rate", (4.7, 0.45))
    return figure


def _create_panels(count: int = 2) -> tuple[Figure, Any]:
    figure = Figure(figsize=(8, 2.5 * count + 0.5), layout="constrained")
    return figure, figure.subplots(count, sharex=True)


def _draw_learning_curve(metrics: Mapping[str, np.ndarray]) -> Figure:
    figure, (returns, loss) = _create_panels()
    plot_smoothed(returns, metrics["steps"], metrics["episode_return"])
    returns.set(title="Training, with exploration", ylabel="Return of the latest episodes")
    plot_smoothed(loss, metrics["steps"], metrics["loss"])
    loss.set(xlabel="Env steps", ylabel="Loss")
    return figure


def _draw_paths(env: BalanceSettings, episodes: list[Episode]) -> Figure:
    figure, (inhibition, output) = _create_panels()
    for number, episode in enumerate(episodes, 1):
        inhibition.plot(episode.inh_rates_hz, label=f"{number}: {episode.exc_rate_hz:.3f} Hz")
        output.plot(episode.rates_hz, linewidth=0.8)
    inhibition.set(title="The first test episodes", ylabel="Inhibitory rate (Hz)")
    figure.legend(title="Episode: excitation", loc="outside right upper")
    output.axhline(env.target_rate_hz, color="black", linestyle="--", label="Target")
    output.set_yscale("symlog", linthresh=env.target_rate_hz / 4)
    output.yaxis.set_major_locator(FixedLocator([env.target_rate_hz * factor for factor in (0, 1 / 4, 1, 4, 16, 64)]))
    output.yaxis.set_major_formatter("{x:g}")
    output.set(xlabel="Step", ylabel="Measured output rate (Hz)", ylim=(0, None))
    output.legend()
    return figure


def _draw_voltage(env: BalanceSettings, episode: Episode) -> Figure:
    figure, panels = _create_panels()
    for panel, label, step in zip(panels, ("Before", "After"), (0, -1), strict=True):
        _plot_voltage(panel, env, simulate_trace(env, episode.exc_rate_hz, episode.inh_rates_hz[step], TRACE_S, seed=0))
        title = f"{label}: {episode.inh_rates_hz[step]:.2f} Hz of inhibition, {episode.rates_hz[step]:.2f} Hz measured"
        panel.set_title(title)
    panels[1].sharey(panels[0])
    panels[1].autoscale(axis="y")
    panels[1].set_xlabel("Time (ms)")
    return figure


def _plot_voltage(axes: Axes, neuron: NeuronSettings, trace: Trace) -> None:
    axes.plot(trace.time_ms, trace.voltage_mv, linewidth=0.6)
    axes.vlines(trace.spike_times_ms, neuron.threshold_mv, neuron.threshold_mv + SPIKE_HEIGHT_MV, "C3", linewidth=0.8)
    axes.axhline(neuron.threshold_mv, color="black", linestyle="--", linewidth=0.8)
    axes.set_ylabel("Voltage (mV)")


def _draw_tracking(env: TrackingSettings, episodes: Mapping[str, Columns]) -> Figure:
    figure, (rate, voltage, inputs) = _create_panels(3)
    agent, time_s = episodes[AGENT], np.arange(env.max_steps + 1) * env.duration_s
    for axes, key, label in (rate, "rate_hz", "Output rate (Hz)"), (voltage, "voltage_mv", "Mean voltage (mV)"):
        if key in agent:
            axes.plot(time_s, agent[key], ".", color="0.6", markersize=4, label=f"{AGENT}, measured")
        for name, colour in (_SHOWN_BASELINES | {AGENT: "C0"}).items():
            if name in episodes:
                width = 1.8 if name == AGENT else 0.8
                axes.plot(time_s, episodes[name][f"true_{key}"], colour, linewidth=width, label=f"{name}, true")
        if f"target_{key}" in agent:
            axes.plot(time_s, agent[f"target_{key}"], "k--", linewidth=1, label="Target")
        axes.set_ylabel(label)
    rate.set(title="The first test episode", ylim=(0, None))
    figure.legend(*rate.get_legend_handles_labels(), loc="outside lower center", ncols=5, fontsize="small")
    for key, colour, label in ("exc_rate_hz", "C3", "Excitation, with the drift"), ("inh_rate_hz", "C0", "Inhibition"):
        inputs.plot(time_s, agent[key], colour, label=label)
    inputs.set(xlabel="Time (s)", ylabel=f"{AGENT}'s input rates (Hz)")
    inputs.legend()
    return figure


def _draw_current_balance(env: TrackingSettings, episode: Columns) -> Figure:
    figure, (currents, ratio) = _create_panels()
    inputs_hz = zip(episode["exc_rate_hz"], episode["inh_rate_hz"], strict=True)
    traces = (simulate_trace(env, *rates_hz, TRACE_S, seed) for seed, rates_hz in enumerate(inputs_hz))
    exc_pa, inh_pa = np.array([(trace.exc_current_pa.mean(), trace.inh_current_pa.mean()) for trace in traces]).T
    time_s = np.arange(len(exc_pa)) * env.duration_s
    _plot_currents(currents, time_s, exc_pa, inh_pa)
    currents.set_title(f"Mean synaptic currents at the {AGENT}'s input rates in the first test episode")
    ratio.plot(time_s, -inh_pa / exc_pa, "black")
    ratio.set(xlabel="Time (s)", ylabel="|Inhibitory| / excitatory current")
    return figure


def _draw_last_step(env: TrackingSettings, episode: Columns) -> Figure:
    figure, (voltage, currents) = _create_panels()
    exc_hz, inh_hz = episode["exc_rate_hz"][-1], episode["inh_rate_hz"][-1]
    trace = simulate_trace(env, exc_hz, inh_hz, DETAIL_S, seed=0)
    _plot_voltage(voltage, env, trace)
    voltage.set_title(f"From rest at the last step's inputs: {exc_hz:.2f} Hz excitatory, {inh_hz:.2f} Hz inhibitory")
    _plot_currents(currents, trace.time_ms, trace.exc_current_pa, trace.inh_current_pa, linewidth=0.4)
    currents.set_xlabel("Time (ms)")
    return figure


def _plot_currents(axes: Axes, times: np.ndarray, exc_pa: np.ndarray, inh_pa: np.ndarray, **style: Any) -> None:
    for values_pa, colour, label in (exc_pa, "C3", "Excitatory"), (inh_pa, "C0", "Inhibitory"):
        axes.plot(times, values_pa / 1e3, colour, label=label, **style)
    axes.plot(times, (exc_pa + inh_pa) / 1e3, "black", label="Sum", **style)
    axes.set_ylabel("Current (nA)")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
