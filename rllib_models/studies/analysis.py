"""Statistics of learning curves, and the tests of the paper's claims."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from d2d_env.core.intervals import compute_half_interval
from rllib_models.tables import POLICY, Table, format_with_interval
from rllib_models.tasks.d2d_tables import get_label

SMOOTHING_SLOTS = 200
FINAL_SHARE = 0.1
PAPER_SLOT = 800  # The slot at which the paper compares rewards.
_TOO_SHORT = f"needs {PAPER_SLOT} slots"


class SeedResults(NamedTuple):
    """The results of one algorithm in one experiment. Each method returns one value or curve for each seed."""

    results: Sequence[Mapping[str, Any]]

    @property
    def slots(self) -> np.ndarray:
        """The slot at which each point of a curve ends."""
        return np.array(self.results[0]["curves"]["steps"])

    def smooth_curves(self, metric: str) -> np.ndarray:
        """Average over the `SMOOTHING_SLOTS` around each point."""
        curves, slots = np.array([result["curves"][metric] for result in self.results]), self.slots
        totals = np.pad(curves.cumsum(axis=1), ((0, 0), (1, 0)))
        start, stop = (np.searchsorted(slots, slots + side * SMOOTHING_SLOTS / 2, "right") for side in (-1, 1))
        return (totals[:, stop] - totals[:, start]) / (stop - start)

    def interpolate_reward(self, slot: int = PAPER_SLOT) -> np.ndarray:
        """Return the smoothed reward at `slot`, or NaN if the runs are shorter."""
        return np.array([np.interp(slot, self.slots, curve, right=np.nan) for curve in self.smooth_curves("reward")])

    def compute_final_mean(self, metric: str = "reward") -> np.ndarray:
        """Average over the last `FINAL_SHARE` of training."""
        is_final = self.slots > (1 - FINAL_SHARE) * self.slots[-1]
        return np.array([np.array(result["curves"][metric])[is_final].mean() for result in self.results])

    def get_test_metric(self, metric: str, contender: str = POLICY) -> np.ndarray:
        """Return a metric on the test episodes of the trained policy, "random" or the reference."""
        return np.array([result["scores"][contender][metric] for result in self.results], float)

    def find_convergence_slot(self) -> np.ndarray:
        """Find the first slot at which the smoothed reward has risen 90% of the way from random's to its final mean."""
        random_reward = self.get_test_metric("reward", "random")
        threshold = random_reward + 0.9 * (self.compute_final_mean() - random_reward)
        reached = self.smooth_curves("reward") >= threshold[:, None]
        return np.where(reached.any(axis=1), self.slots[reached.argmax(axis=1)], self.slots[-1])


Study = Mapping[str, Mapping[str, SeedResults]]
"""By experiment, then by algorithm."""


def format_mean(values: np.ndarray, digits: int) -> str:
    """Format the mean over seeds, and its 95% interval if there are several."""
    return format_with_interval(values.mean(), float(compute_half_interval(values)), f".{digits}f")


def build_summary_table(experiment: str, algorithms: Mapping[str, SeedResults]) -> Table:
    """Tabulate one experiment, with a row for each algorithm."""
    first = next(iter(algorithms.values()))
    title = f"{experiment}: {len(first.results)} seeds of {first.slots[-1]:,.0f} slots, with 95% intervals"
    if experiment == "default":
        rows = [
            [name, *(format_mean(runs.get_test_metric(key), 3) for key in ("score", "access_rate", "collision_rate"))]
            for name, runs in algorithms.items()
        ]
        return Table(title, ["", "Score", "Access rate", "Collision rate"], rows)
    digits = {"reward": 1, "access_rate": 3, "collision_rate": 3, "throughput_mbps": 0}
    rows = [
        [
            name,
            format_mean(runs.interpolate_reward(), 1) if runs.slots[-1] >= PAPER_SLOT else _TOO_SHORT,
            *(format_mean(runs.compute_final_mean(key), digits[key]) for key in digits),
            format_mean(runs.find_convergence_slot(), 0),
        ]
        for name, runs in algorithms.items()
    ]
    for contender in "random", list(first.results[0]["scores"])[-1]:
        cells = [format_mean(first.get_test_metric(key, contender), digits[key]) for key in digits]
        rows.append([get_label(contender), "", *cells, ""])
    header = [f"Reward at {PAPER_SLOT}", "Final reward", "Access rate", "Collision rate", "Mbit/s", "Converged at"]
    return Table(title, ["", *header], rows)


def _iterate_claims(study: Study) -> Iterator[tuple[str, str, np.ndarray]]:
    """Yield each claim, its measure, and a difference for each seed that is positive if the claim holds."""

    def compute_spiking_lead(experiment: str, algorithm: str) -> np.ndarray:
        runs = study[experiment]
        return runs[f"S-{algorithm}"].interpolate_reward() - runs[algorithm].interpolate_reward()

    if fig3 := study.get("fig3"):
        for name in "PPO", "AC":
            yield f"S-{name} beats {name}", f"lead in reward at slot {PAPER_SLOT}", compute_spiking_lead("fig3", name)
        for name in "PPO", "AC":
            lead = fig3[f"S-MF{name}"].compute_final_mean() - fig3[f"S-{name}"].compute_final_mean()
            yield f"S-MF{name} beats S-{name}", "lead in final reward", lead
        for fast, slow in ("S-MFPPO", "S-PPO"), ("S-MFAC", "S-PPO"), ("S-PPO", "PPO"):
            lead = fig3[slow].find_convergence_slot() - fig3[fast].find_convergence_slot()
            yield f"{fast} converges before {slow}", "slots sooner", lead
        for name in ("PPO", "AC") if "fig4" in study else ():
            growth = compute_spiking_lead("fig4", name) - compute_spiking_lead("fig3", name)
            yield f"S-{name}'s lead grows at L = 900", f"growth of its lead at slot {PAPER_SLOT}", growth
    if fig5 := study.get("fig5"):
        rewards = {name: runs.compute_final_mean() for name, runs in fig5.items()}
        best_other = max((name for name in rewards if name != "S-MFPPO"), key=lambda name: rewards[name].mean())
        lead = rewards["S-MFPPO"] - rewards[best_other]
        yield "S-MFPPO is best at J = 30", f"lead in final reward over {best_other}", lead


def build_claims_table(study: Study) -> Table:
    """Test each claim. It holds if the whole interval of its difference is above zero, and fails if it is below."""
    rows = []
    for claim, measure, values in _iterate_claims(study):
        if np.isnan(values).any():
            rows.append([claim, measure, _TOO_SHORT, "not tested"])
            continue
        is_significant = abs(values.mean()) > compute_half_interval(values)
        verdict = "not shown" if not is_significant else "holds" if values.mean() > 0 else "fails"
        rows.append([claim, measure, format_mean(values, 0 if measure == "slots sooner" else 1), verdict])
    return Table("The paper's claims, paired by seed", ["Claim", "Measure", "Value", "Verdict"], rows)
