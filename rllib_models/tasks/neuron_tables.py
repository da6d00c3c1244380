"""The neuron task's results as text."""

from collections.abc import Mapping
from typing import Any

from d2d_env.neuron.evaluation import Episode, summarize_episodes
from d2d_env.neuron.task_settings import BalanceSettings, TrackingSettings
from d2d_env.neuron.tracking_evaluation import SETTLING_STEPS
from rllib_models.tables import MISSING, Table, format_with_interval
from rllib_models.tasks.base import Summary

AGENT = "DQN"

Metrics = Mapping[str, float | None]

_AGENT_SETTINGS = {"observe_voltage", "history_length", "inh_log_steps", "common_log_steps"}
_TRACKING_COLUMNS = {
    "rate_error_hz": "Rate (Hz)",
    "settled_rate_error_hz": f"Rate after step {SETTLING_STEPS} (Hz)",
    "voltage_error_mv": "Mean voltage (mV)",
}


def summarize_tracking(env: TrackingSettings, results: Mapping[str, Any]) -> Summary:
    """Compare the RMS true errors of the controllers of a conductance preset."""
    controllers, agent = results["controllers"], results["controllers"][AGENT]
    ratios = {
        name: format_with_interval(ratio, interval, ".3f")
        for name, (ratio, interval) in results["error_ratios"].items()
    }
    verdict = [f"The RMS error of the true rate is {_format_mean(agent, 'rate_error_hz', '.2f')} Hz under the {AGENT}."]
    if env.controls_excitation:
        verdict.append(f"That of the true mean voltage is {_format_mean(agent, 'voltage_error_mv', '.2f')} mV.")
    if ratios:
        comparisons = "; ".join(f"{name}, {text}" for name, text in ratios.items())
        verdict.append(f"Its rate error over that of each other controller: {comparisons}.")
    if env.observe_voltage and not env.controls_excitation:
        verdict.append(
            f"The {AGENT} and the model-based filter observe the mean voltage; the other controllers do not."
        )
    if ratios and env.dump_changed().keys() - _AGENT_SETTINGS:
        verdict.append("The baselines' gains were tuned for the preset's default settings, and not for these.")
    keys = [key for key in _TRACKING_COLUMNS if key in agent]
    table = Table(
        f"RMS true errors over {agent['num_episodes']} test episodes of {env.max_steps} steps (95% intervals)",
        ["Controller", *(_TRACKING_COLUMNS[key] for key in keys), f"{AGENT}'s rate error over this"],
        [
            [name, *(_format_mean(metrics, key, ".2f") for key in keys), ratios.get(name, MISSING)]
            for name, metrics in controllers.items()
        ],
    )
    return Summary(verdict, [table])


def summarize_balance(env: BalanceSettings, results: Mapping[str, Any]) -> Summary:
    """Compare the controllers, group the agent's episodes by initial rate, and give the paper's tables 3.1 and 3.2."""
    controllers = results["controllers"]
    episodes = [Episode(**fields) for fields in results["episodes"]]
    low_hz, high_hz = env.start_inh_rate_hz
    start = f"{low_hz:g}" if low_hz == high_hz else f"{low_hz:g}–{high_hz:g}"
    tables = [
        _tabulate_summaries(
            f"Test episodes from {start} Hz of inhibition (means, 95% intervals)", "Controller", controllers
        ),
        Table(
            f"Only the episodes whose last measurement is within {env.tolerance * 100:g}% of the target",
            ["Controller", "True error", "Observed error"],
            [
                [name, _format_mean(summary, "success_true_error"), _format_mean(summary, "success_observed_error")]
                for name, summary in controllers.items()
            ],
        ),
        _tabulate_summaries(f"{AGENT} by starting inhibition", "Start", results["by_start"]),
        _tabulate_inputs(episodes),
        _tabulate_errors(env, episodes),
    ]
    return Summary(_write_balance_verdict(env, results), tables)


def _write_balance_verdict(env: BalanceSettings, results: Mapping[str, Any]) -> list[str]:
    baselines = dict(results["controllers"])
    agent = baselines.pop(AGENT)

    def describe_result(summary: Metrics) -> str:
        return f"{_format_mean(summary, 'true_error')} off, after {_format_mean(summary, 'steps', '.1f')} steps"

    lines = [
        f"The {AGENT} leaves the neuron's true rate {describe_result(agent)}.",
        f"In {agent['success_rate']:.0%} of {agent['num_episodes']} test episodes its last measurement is within "
        f"{env.tolerance * 100:g}% of the target of {env.target_rate_hz:g} Hz.",
    ]
    if baselines:
        best = min(baselines, key=lambda name: baselines[name]["true_error"])
        lines.append(f"The most accurate baseline, {best}, ends {describe_result(baselines[best])}.")
    return lines


def _tabulate_summaries(title: str, label: str, summaries: Mapping[str, Metrics]) -> Table:
    header = [label, "Episodes", "True error", "Observed error", "Ends inside", "Steps"]
    rows = [
        [
            name,
            f"{summary['num_episodes']}",
            _format_mean(summary, "true_error"),
            _format_mean(summary, "observed_error"),
            f"{summary['success_rate']:.0%}",
            _format_mean(summary, "steps", ".1f"),
        ]
        for name, summary in summaries.items()
    ]
    return Table(title, header, rows)


def _format_mean(summary: Metrics, name: str, format_spec: str = ".2%") -> str:
    return format_with_interval(summary[name], summary[f"{name}_ci"], format_spec)


def _tabulate_inputs(episodes: list[Episode]) -> Table:
    header = ["Episode", "Excitation", "First inhibition", "Last inhibition", "Output", "Reward", "Steps"]
    rows = [
        [
            str(number),
            *(f"{rate_hz:.3f}" for rate_hz in (episode.exc_rate_hz, episode.inh_rates_hz[0], episode.inh_rates_hz[-1])),
            f"{episode.rates_hz[-1]:.2f}",
            f"{episode.total_reward:.1f}",
            str(episode.num_steps),
        ]
        for number, episode in enumerate(episodes, 1)
    ]
    return Table(f"{AGENT}'s first test episodes, rates in Hz (the paper's table 3.1)", header, rows)


def _tabulate_errors(env: BalanceSettings, episodes: list[Episode]) -> Table:
    rows = []
    for number, episode in enumerate(episodes, 1):
        observed_hz, true_hz = episode.rates_hz[-1], episode.true_rate_hz
        rates_hz = env.target_rate_hz, observed_hz, abs(observed_hz - env.target_rate_hz), true_hz
        errors = env.compute_error(observed_hz), env.compute_error(true_hz)
        rows.append([str(number), *(f"{rate_hz:.2f}" for rate_hz in rates_hz), *(f"{error:.2%}" for error in errors)])
    summary = summarize_episodes(env, episodes)
    rows.append(["Mean", "", "", "", "", f"{summary['observed_error']:.2%}", f"{summary['true_error']:.2%}"])
    header = ["Episode", "Target", "Observed", "Difference", "True", "Observed error", "True error"]
    return Table("Their output rates in Hz (the paper's table 3.2)", header, rows)
