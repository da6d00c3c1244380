"""Evaluation of groups of runs and of the baselines, on the same episodes of each scenario."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from d2d_env.baselines import Contender, baselines_for
from d2d_env.core.settings import SettingsError, suggest_name
from d2d_env.metrics import Record, check_episode_count, flatten_metrics, record, select_reference
from d2d_env.metrics.estimate import Estimate
from d2d_env.scenario import Scenario
from rllib_models.studies.grid import format_point
from rllib_models.studies.groups import LoadedRun, group_runs
from rllib_models.tasks.d2d_tables import REFERENCE_LABELS
from rllib_models.training.config import Values

PROBABILITIES = np.linspace(0, 1, 201)
"""The probabilities at which each CDF is stored."""


class PooledResult(NamedTuple):
    """The result of one group of runs, or of one baseline, in one scenario."""

    metrics: dict[str, Estimate]
    quantiles: dict[str, np.ndarray]
    """Of each per-link value, over the active links of all episodes and seeds."""
    knows: str

    @classmethod
    def from_records(cls, records: Sequence[Record]) -> PooledResult:
        """Pool `records`, one for each seed."""
        metrics = {name: Estimate.from_ratios([seed.metrics[name] for seed in records]) for name in records[0].metrics}
        links = {name: np.array([seed.links[name] for seed in records]) for name in records[0].links}
        quantiles = {
            name: np.nanquantile(values, PROBABILITIES, method="inverted_cdf")
            for name, values in links.items()
            if not np.isnan(values).all()
        }
        return cls(metrics, quantiles, records[0].knows)

    def to_row(self) -> dict:
        """Return each metric, its interval, and `knows`."""
        return flatten_metrics(self.metrics) | {"knows": self.knows}


class GridPoint(NamedTuple):
    """One combination of the varied settings, and its scenario."""

    varied: Values
    scenario: Scenario


class Comparison:
    """A comparison of `runs` at `points`. The constructor raises the errors that `evaluate_points` would raise.

    `baseline_names` selects the baselines; None selects all. Each run keeps the observation that it was trained on,
    unless `override_observation` gives it the scenario's.
    """

    def __init__(
        self,
        runs: Sequence[LoadedRun],
        points: Sequence[GridPoint],
        num_episodes: int,
        baseline_names: Sequence[str] | None = None,
        override_observation: bool = False,
    ) -> None:
        self.points, self.num_episodes = points, num_episodes
        self._baseline_names, self._override_observation = baseline_names, override_observation
        self._baselines = {name: rule for point in points for name, rule in baselines_for(point.scenario).items()}
        self.references = list(dict.fromkeys(select_reference(point.scenario).name for point in points))
        for name in baseline_names or ():
            if name not in (valid_names := [*self._baselines, *self.references]):
                raise SettingsError(f"no baseline {name!r} suits this scenario; {suggest_name(name, valid_names)}")
        self.groups = group_runs(runs, reserved_names=[*self._baselines, *REFERENCE_LABELS])
        self.results: list[dict[str, PooledResult]] = []
        """For each evaluated point: the groups, the baselines, and last the reference."""
        for point in points:
            check_episode_count(point.scenario, num_episodes)
            self._build_contenders(point)

    def evaluate_points(self) -> Iterator[GridPoint]:
        """Fill `results`, and yield each point after its evaluation."""
        for point in self.points:
            baselines = {
                name: baseline
                for name, baseline in baselines_for(point.scenario).items()
                if self._baseline_names is None or name in self._baseline_names
            }
            records = record(self._build_contenders(point) | baselines, point.scenario, self.num_episodes)
            grouped = {name: [records.pop(_get_key(run)) for run in group] for name, group in self.groups.items()}
            grouped |= {name: [result] for name, result in records.items()}
            self.results.append({name: PooledResult.from_records(seeds) for name, seeds in grouped.items()})
            yield point

    def select_baselines(self) -> list[str]:
        """Select what is plotted: the named baselines, or else random and the best (de)centralised ones."""
        if self._baseline_names is not None:
            return list(dict.fromkeys([*self._baseline_names, *self.references]))

        def compute_rank(name: str) -> tuple[int, float]:
            scores = [results[name].metrics["score"].value for results in self.results if name in results]
            return len(scores), float(np.nansum(scores))

        kinds = ([name for name, rule in self._baselines.items() if rule.central == kind] for kind in (False, True))
        best = [max(names, key=compute_rank) for names in kinds if names]
        return list(dict.fromkeys([*best, "random", *self.references]))

    def compute_differences(self, results: Mapping[str, PooledResult]) -> Iterator[tuple[str, str, dict]]:
        """Yield each group, each later contender, and the differences of their metrics, paired by episode."""
        for index, name in enumerate(self.groups):
            for other in list(results)[index + 1 :]:
                subtrahends = results[other].metrics
                differences = {key: metric.subtract(subtrahends[key]) for key, metric in results[name].metrics.items()}
                yield name, other, differences

    def get_scenario(self, run: LoadedRun, point: GridPoint) -> Scenario:
        """Return the point's scenario with the observation that `run` gets."""
        source = point.scenario if self._override_observation else run.policy.scenario
        return point.scenario.replace(observation=source.observation)

    def _build_contenders(self, point: GridPoint) -> dict[str, Contender]:
        contenders = {}
        for run in (run for group in self.groups.values() for run in group):
            try:
                policy = run.policy.on(self.get_scenario(run, point))
            except SettingsError as error:
                scenario = format_point(point.varied) or "this scenario"
                raise SettingsError(f"{run.name} cannot play {scenario}: {error}") from None
            contenders[_get_key(run)] = policy.contender()._replace(observation=policy.scenario.observation)
        return contenders


def _get_key(run: LoadedRun) -> str:
    return f"run {run.name}"  # No baseline's name has a space.
