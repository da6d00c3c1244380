"""The D2D task's results as text."""

from collections.abc import Iterable, Mapping
from typing import Any

from rllib_models.tables import POLICY, Quantity, Table, format_with_interval, is_defined

Scores = Mapping[str, Mapping[str, Any]]
"""Each contender's metrics and intervals, as `d2d_env.metrics.evaluate` returns them."""

QUANTITIES = {
    "score": Quantity("Score", "Score"),
    "gain": Quantity("Gain (bit/s/Hz)", "Gain, bit/s/Hz", ".1f"),
    "reward": Quantity("Reward per pair", "Reward", ".2f"),
    "access_rate": Quantity("Access rate", "Access"),
    "collision_rate": Quantity("Collision rate", "Collisions", ".4f"),
    "collision_probability": Quantity("Collision probability", "Any collision"),
    "collisions": Quantity("Colliding pairs", "Colliding", ".2f"),
    "throughput_mbps": Quantity("Throughput (Mbit/s)", "Mbit/s", ",.0f"),
    "d2d_rate": Quantity("D2D sum rate (bit/s/Hz)", "D2D rate", ".1f"),
    "cu_rate": Quantity("CU sum rate (bit/s/Hz)", "CU rate", ".1f"),
    "cu_rate_loss": Quantity("CU rate lost to D2D (%)", "CU loss, %", ".1f", 100),
    "cu_outage": Quantity("CU outage probability", "CU outage", ".4f"),
    "jain_index": Quantity("Jain's index", "Jain's index"),
    "starved_share": Quantity("Share of starved pairs", "Starved"),
    "bits_per_joule": Quantity("Energy efficiency (Mbit/J)", "Mbit/J", ",.1f", 1e-6),
    "delivery_gain": Quantity("Delivery gain (bit/s/Hz)", "Delivery gain", ".1f"),
    "delivery_ratio": Quantity("Delivery ratio", "Delivered"),
    "mean_delay_ms": Quantity("Mean delay (ms)", "Mean delay", ".1f"),
    "p95_delay_ms": Quantity("95th percentile of delay (ms)", "95% delay", ".1f"),
}

HEADLINE = {
    key: QUANTITIES[key] for key in ("score", "d2d_rate", "cu_outage", "jain_index", "collision_rate", "p95_delay_ms")
}
"""The metrics in a sweep's table."""

LINK_LABELS = {"pair_rate": "Mean rate of a pair (bit/s/Hz)", "cu_sinr_db": "Mean SINR of a CU (dB)"}
"""The per-link values whose CDF is plotted."""

REFERENCE_LABELS = {
    "optimum": "optimum (for total rate)",
    "local-search": "local-search (for total rate)",
    "max-weight": "max-weight (for delivery gain)",
}
"""Each reference with what it maximises, since a policy may exceed it in any other metric."""

TRAFFIC_TRAINING_LABEL = "Delivered share of bits"
"""What training logs as its score under traffic, where the reference cannot be solved for a single slot."""

_SCORE_COLUMNS = "gain", "access_rate", "collision_rate", "throughput_mbps"
_RATE_COLUMNS = "d2d_rate", "cu_rate", "cu_outage", "jain_index", "starved_share", "bits_per_joule"
_TRAFFIC_COLUMNS = "delivery_gain", "delivery_ratio", "mean_delay_ms", "p95_delay_ms", "cu_rate_loss"

PLOTTED_METRICS = "score", "throughput_mbps", "access_rate", "collision_rate", *_RATE_COLUMNS, *_TRAFFIC_COLUMNS
"""The metrics that have a figure in a comparison."""


def get_label(contender_name: str) -> str:
    """Return a contender's label in tables and figures."""
    return REFERENCE_LABELS.get(contender_name, contender_name)


def format_score(result: Mapping[str, Any]) -> str:
    """Format a contender's score and its interval."""
    return format_with_interval(result["score"], result["score_interval"], ".3f")


def describe_episodes(num_episodes: int, unseen_topologies: bool, changed: bool, recorded: bool = False) -> str:
    """Describe the evaluation episodes, as in "200 unseen topologies". `changed` is relative to training."""
    if recorded:  # Not unseen: training may have drawn the same segments.
        return f"{num_episodes} episodes cut from {'one' if changed else 'the training'} recording"
    layout = "one fixed layout" if changed else "the training layout"
    return f"{num_episodes} unseen " + ("topologies" if unseen_topologies else f"episodes of {layout}")


def _build_metric_table(title: str, scores: Scores, metrics: Iterable[str]) -> Table:
    """Omit the metrics that are undefined or zero for every contender."""
    keys = [key for key in metrics if any(is_defined(result.get(key)) and result[key] for result in scores.values())]
    rows = [
        [get_label(name), *(QUANTITIES[key].format_cell(result[key], result[f"{key}_interval"]) for key in keys)]
        for name, result in scores.items()
    ]
    return Table(title, ["", *(QUANTITIES[key].column for key in keys)], rows if keys else [])


def build_score_tables(scores: Scores, episodes: str, changes: Iterable[str]) -> list[Table]:
    """Tabulate `scores`, whose last entry is the reference. `episodes` and `changes` go into the title."""
    *_, reference = scores
    title = f"Score against the {reference} on {episodes}, with 95% intervals"
    if changed := ", ".join(changes):
        title += f". Changed: {changed}"
    header = ["", "Score", *(QUANTITIES[key].column for key in _SCORE_COLUMNS), "Knows"]
    rows = []
    for name, result in scores.items():
        cells = [QUANTITIES[key].format_cell(result[key]) for key in _SCORE_COLUMNS]
        rows.append([get_label(name), format_score(result), *cells, result["knows"]])
    tables = [Table(title, header, rows, has_notes=True)]
    if "delivery_ratio" in scores[reference]:
        title = "Packets, and their delays in ms. A lost packet counts as waiting until its deadline"
        tables.append(_build_metric_table(title, scores, _TRAFFIC_COLUMNS))
    title = "Sum rates in bit/s/Hz, fairness, and bits per radiated joule"
    if is_defined(silent_outage := scores[reference]["cu_outage_without_d2d"]):
        title += f". CU outage without D2D: {QUANTITIES['cu_outage'].format_cell(silent_outage)}"
    return [*tables, _build_metric_table(title, scores, _RATE_COLUMNS)]


def _describe_score(results: Mapping[str, Any], episodes: str) -> list[str]:
    lead, policy, (*_, reference) = results["lead"], results["scores"][POLICY], results["scores"]
    if policy["score"] is None:
        return [f"The {reference} gains nothing on {episodes}, so there is no score."]
    baseline = f"{lead['over']}, the best decentralised baseline"
    difference = format_with_interval(abs(lead["score"]), lead["score_interval"], ".3f")
    if is_defined(lead["score_interval"]) and abs(lead["score"]) > lead["score_interval"]:
        comparison = (
            f"It {'beats' if lead['score'] > 0 else 'trails'} {baseline}, by {difference} on the same episodes."
        )
    else:
        comparison = f"These episodes do not tell it from {baseline}: they differ by {difference}."
    return [f"The policy scores {format_score(policy)} against the {reference}, on {episodes}.", comparison]


def build_verdict(results: Mapping[str, Any], episodes: str) -> list[str]:
    """Summarise the policy's score, its lead over the baselines, and its cost to starved pairs and to the CUs."""
    lines, policy = _describe_score(results, episodes), results["scores"][POLICY]
    templates = {
        "delivery_ratio": "It delivers {delivery_ratio:.1%} of the packets. "
        "The 95th percentile of delay is {p95_delay_ms:.3g} ms.",
        "starved_share": "{starved_share:.1%} of the pairs are starved.",
        "cu_rate_loss": "The CUs lose {cu_rate_loss:.1%} of their rate.",
        "cu_outage": "The CUs are in outage in {cu_outage:.1%} of their slots, "
        "against {cu_outage_without_d2d:.1%} without D2D.",
    }
    return lines + [template.format_map(policy) for key, template in templates.items() if is_defined(policy.get(key))]
