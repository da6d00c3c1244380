"""The D2D task: PPO or actor-critic on the radio environment."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from d2d_env.baselines import baselines_for
from d2d_env.core.settings import SettingsError
from d2d_env.metrics import MAX_EVALUATED_SLOTS, evaluate, record
from d2d_env.metrics.estimate import Estimate
from d2d_env.observations import get_observation_size
from d2d_env.scenario import Scenario
from rllib_models.algorithms.config import D2DConfig
from rllib_models.algorithms.trainer import FineTunableTrainer, Weights
from rllib_models.tables import POLICY, Table, is_defined
from rllib_models.tasks import TASKS
from rllib_models.tasks.base import Summary, Task, describe_differences
from rllib_models.tasks.d2d_tables import (
    HEADLINE,
    TRAFFIC_TRAINING_LABEL,
    build_score_tables,
    build_verdict,
    describe_episodes,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from rllib_models.policy import D2DPolicy

_NOT_COUNTED = "left out: the operations of your own network cannot be counted"


def has_random_topologies(scenario: Scenario) -> bool:
    """Return whether each episode has a layout of its own."""
    return scenario.topology_seed is None and scenario.drawn_layout is not None and scenario.gains is None


def _describe_episodes(results: Mapping[str, Any]) -> str:
    changed, recorded = bool(results["unlike_training"]), results.get("recorded", False)
    return describe_episodes(results["episodes"], results["unseen_topologies"], changed, recorded)


class D2DTask(Task[D2DConfig]):
    """Choose a channel and a power level for every pair."""

    progress_metrics: ClassVar[dict[str, str]] = {
        "score": "score {:.2f}",
        "access_rate": "access {:.2f}",
        "collision_rate": "collisions {:.3f}",
    }
    headline = HEADLINE
    figure_names = ("network", "learning", "spikes")

    def describe_actor(self) -> str:
        return self.config.actor.description

    def describe_learning_metric(self) -> str:
        return TRAFFIC_TRAINING_LABEL if self.config.env.traffic else super().describe_learning_metric()

    def check_evaluation(self) -> None:
        scenario, episodes = self.config.env, self.config.eval_episodes
        if (slots := episodes * scenario.max_cycles) > MAX_EVALUATED_SLOTS:
            raise SettingsError(
                f"the final evaluation would simulate eval_episodes × env.max_cycles = {slots:,} slots; "
                f"the limit is {MAX_EVALUATED_SLOTS:,}"
            )
        try:
            evaluate(baselines_for(scenario), scenario.replace(max_cycles=1), episodes)
        except SettingsError as error:
            raise SettingsError(f"the final evaluation cannot run: {error}") from None
        if self.config.actor.network:
            from rllib_models.actors.actor import Actor

            mean_field = self.config.mean_field
            actor: Any = Actor(scenario, self.config.actor, get_observation_size(scenario, mean_field), mean_field)
            actor.network.check_independence(scenario.num_pairs, scenario.num_channels)

    def build_algorithm(self) -> FineTunableTrainer:
        from rllib_models.algorithms.batched import build_algorithm

        return build_algorithm(self.config)

    def load_policy(self, weights: Weights) -> D2DPolicy:
        from rllib_models.policy import D2DPolicy

        return D2DPolicy(self.config.env, self.config.actor, self.config.mean_field, weights)

    def evaluate(self, policy: D2DPolicy, num_episodes: int) -> dict[str, Any]:
        from rllib_models.energy import measure_energy

        scenario, baselines = policy.scenario, baselines_for(policy.scenario)
        cache = self.baseline_cache
        known = cache["records"] if cache.get("episodes") == (scenario, num_episodes) else {}
        records = record({POLICY: policy, **baselines}, scenario, num_episodes, known=known)
        others = {name: entry for name, entry in records.items() if name != POLICY}
        cache.update(episodes=(scenario, num_episodes), records=others)
        decentralised = (name for name, baseline in baselines.items() if not baseline.central)
        best = max(decentralised, key=lambda name: records[name].metrics["score"].numerator.sum())
        lead = Estimate.subtract(*(Estimate.from_ratios([records[name].metrics["score"]]) for name in (POLICY, best)))
        margin = {"score": lead.value, "score_interval": lead.interval}
        return {
            "episodes": num_episodes,
            "unseen_topologies": has_random_topologies(scenario),
            "recorded": scenario.recording is not None,
            "unlike_training": list(self.compare_with_training(scenario).values()),
            "scores": {name: entry.to_dict() for name, entry in records.items()},
            "lead": {"over": best} | {key: value if is_defined(value) else None for key, value in margin.items()},
            "energy": None if self.config.actor.network else measure_energy(policy),
        }

    def compare_with_training(self, scenario: Scenario) -> dict[str, str]:
        """Describe the settings of `scenario` that differ from the training scenario, or lie outside its ranges."""
        current, trained = (entry.model_dump(exclude={"action_mode"}) for entry in (scenario, self.config.env))
        for key, drawn in self.config.ranges.items():
            section, _, name = key.rpartition(".")
            new, old = (current[section] or {}, trained[section]) if section else (current, trained)
            old[name] = new.get(name) if new.get(name) in drawn else str(drawn)
        return describe_differences(current, trained)

    def summarize(self, results: Mapping[str, Any]) -> Summary:
        from rllib_models.energy import build_energy_table, build_firing_table

        episodes = _describe_episodes(results)
        tables = build_score_tables(results["scores"], episodes, results["unlike_training"])
        if results["energy"] is None:
            tables.append(Table("Estimated energy per decision", ["", ""], [["whole", _NOT_COUNTED]]))
        else:
            tables += build_energy_table(results["energy"]), build_firing_table(results["energy"])
        return Summary(build_verdict(results, episodes), [table for table in tables if table.rows])

    def get_policy_metrics(self, results: Mapping[str, Any]) -> dict[str, float | None]:
        scores = results["scores"][POLICY]
        return {key: value for key, value in scores.items() if key != "knows" and not key.endswith("_interval")}

    def draw_figures(
        self, metrics: Mapping[str, np.ndarray], results: Mapping[str, Any], policy: D2DPolicy
    ) -> dict[str, Figure]:
        from rllib_models.tasks.d2d_figures import draw_learning_curves, draw_network, draw_spike_raster

        figures = {"network": draw_network(policy), "learning": draw_learning_curves(metrics, results["scores"])}
        if self.config.actor.is_spiking:
            figures["spikes"] = draw_spike_raster(policy)
        return figures


def require_d2d(task: Task, source: str) -> D2DTask:
    """Return `task` if it is the D2D task. `source` names its run in the error."""
    if not isinstance(task, D2DTask):
        raise SettingsError(f"{source} is a run of the {TASKS[task.config.algo].name} task, and this needs a D2D run")
    return task
