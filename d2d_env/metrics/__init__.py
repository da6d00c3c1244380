"""Evaluation of policies and baselines over many episodes. docs/metrics.md defines each metric."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import batched
from typing import Any, NamedTuple, Protocol

import numpy as np

from d2d_env.baselines import Contender
from d2d_env.baselines.contender import make_central_contender
from d2d_env.baselines.local_search import run_local_search
from d2d_env.baselines.max_weight import solve_max_weight
from d2d_env.baselines.network import ALL
from d2d_env.baselines.optimum import Allocation, solve_optimum
from d2d_env.batched import BatchedD2DEnv
from d2d_env.metrics.definitions import METRICS, Totals, compute_metrics, compute_slot_terms, compute_summands
from d2d_env.metrics.ratio import Ratio, divide_or_nan
from d2d_env.radio.simulator import Radio
from d2d_env.scenario import Scenario

__all__ = ["METRICS", "TEST_SEED", "Ratio", "Record", "compute_slot_terms", "evaluate", "record"]

TEST_SEED = 1_000_000
"""Evaluation episode k has the seed TEST_SEED + k. Training never uses these seeds."""

MAX_EVALUATED_SLOTS = 10**8
"""The maximum number of slots that one contender runs in an evaluation."""

_LINKS_PER_BATCH = 200_000  # Bounds the memory of one batch of episodes.


class LoadedPolicy(Protocol):
    """The result of `load_policy`."""

    def contender(self) -> Contender:
        """Return the policy as a `Contender`."""


class Reference(NamedTuple):
    """The centralised scheduler that has a score of 1."""

    name: str
    solve: Callable[[Radio, slice], Allocation]


def flatten_metrics(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Map each metric's NAME to its `value`, and NAME_interval to its `interval`."""
    return {
        key: value
        for name, metric in metrics.items()
        for key, value in ((name, metric.value), (f"{name}_interval", metric.interval))
    }


class Record(NamedTuple):
    """The per-episode results of one contender.

    Attributes:
        metrics: Each metric, by name.
        links: Each link's mean over its active slots in each episode, by name, with shape (episodes, pairs) or
            (episodes, CUs). NaN for a link that was absent or without data throughout an episode.
        knows: The information that the contender uses, as text.
    """

    metrics: dict[str, Ratio]
    links: dict[str, np.ndarray]
    knows: str

    def to_dict(self) -> dict[str, Any]:
        """Return each metric, the half-width of its 95% interval as NAME_interval, and `knows`. Undefined is None."""
        return flatten_metrics(self.metrics) | {"knows": self.knows}


def select_reference(scenario: Scenario) -> Reference:
    """Select the reference. Only `optimum` is an upper bound; a policy may exceed the two heuristics."""
    if scenario.traffic:
        return Reference("max-weight", solve_max_weight)
    if scenario.pairs_interfere:
        return Reference("local-search", run_local_search)
    return Reference("optimum", solve_optimum)


def _build_reference_contender(scenario: Scenario) -> tuple[Contender, Scenario]:
    """Return the reference and its scenario, in which a built-in access rule replaces a user's."""
    solve, access = select_reference(scenario).solve, "sharing" if scenario.pairs_interfere else "collision"
    if scenario.traffic:  # The queues change in every slot, even if the gains are static.
        contender = Contender(lambda obs, env, rng: solve(env.radio, ALL).actions, knows="everything", central=True)
    else:
        contender = make_central_contender(lambda radio: solve(radio, ALL).actions, "everything")
    return contender, scenario.replace(access=access)


def _choose_silence(obs: np.ndarray, env: BatchedD2DEnv, rng: np.random.Generator) -> np.ndarray:
    return np.full(obs.shape[:2], env.scenario.num_actions - 1)


def _iterate_slots(contender: Contender, scenario: Scenario, seeds: Iterable[int]) -> Iterator[tuple[Radio, Totals]]:
    """Run the episodes in batches. After each slot, yield the batch's radio and its `compute_summands`."""
    seeds = list(seeds)
    rng = np.random.default_rng(seeds[0])
    for batch_seeds in batched(seeds, max(1, _LINKS_PER_BATCH // scenario.load), strict=False):
        env = contender.make_env(scenario, len(batch_seeds))
        obs, _ = env.reset(batch_seeds)
        env.autoreset = False  # Keeps the final slot in `radio.last`.
        policy = contender.on(env)
        state = policy.get_initial_state(env.num_envs)
        for _ in range(scenario.max_cycles):
            actions, state = policy.compute_actions(obs, state, rng)
            obs, rewards, _, _, infos = env.step(actions)
            yield env.radio, compute_summands(env.radio, rewards, infos)


def run_episodes(contender: Contender, scenario: Scenario, seeds: Iterable[int]) -> np.ndarray:
    """Run one episode for each seed. Returns shape (len(METRICS), slots, episodes), with NaN for undefined values."""
    slots = (divide_or_nan(*summands["slot_terms"]) for _, summands in _iterate_slots(contender, scenario, seeds))
    batches = batched(slots, scenario.max_cycles, strict=True)
    return np.concatenate([np.stack(batch, axis=1) for batch in batches], axis=2)


def run_reference_episodes(scenario: Scenario, seeds: Iterable[int]) -> np.ndarray:
    """Call `run_episodes` with the scenario's reference."""
    return run_episodes(*_build_reference_contender(scenario), seeds)


def record_episodes(contender: Contender, scenario: Scenario, seeds: Iterable[int]) -> Record:
    """Run one episode for each seed. The record lacks `score` and `cu_outage_without_d2d`, which need other runs."""
    results, totals = [], defaultdict[str, Any](float)
    for radio, summands in _iterate_slots(contender, scenario, seeds):
        for name, values in summands.items():
            totals[name] += values
        if radio.slot_number == scenario.max_cycles:
            results.append(compute_metrics(totals, radio))
            totals.clear()
    metrics, links = zip(*results, strict=True)
    return Record(
        {name: Ratio(*np.concatenate([batch[name] for batch in metrics], axis=1)) for name in metrics[0]},
        {name: np.concatenate([batch[name] for batch in links]) for name in links[0]},
        contender.knows,
    )


def check_episode_count(scenario: Scenario, num_episodes: int) -> None:
    """Raise `ValueError` if the evaluation is empty or exceeds `MAX_EVALUATED_SLOTS`."""
    if not 1 <= num_episodes * scenario.max_cycles <= MAX_EVALUATED_SLOTS:
        max_episodes = MAX_EVALUATED_SLOTS // scenario.max_cycles
        raise ValueError(f"an evaluation needs 1 to {max_episodes:,} episodes, not {num_episodes:,}")


def record(
    contenders: Mapping[str, Contender | LoadedPolicy] | Contender | LoadedPolicy,
    scenario: Scenario | None = None,
    num_episodes: int = 200,
    first_seed: int = TEST_SEED,
    known: Mapping[str, Record] = {},
) -> dict[str, Record]:
    """Run each contender and the reference on the same episodes, and keep the results of every episode.

    It takes the arguments of `evaluate`, and returns each contender's `Record`. `known` holds records of the same
    episodes from an earlier call, by name; those contenders are not run again.
    """
    named = contenders if isinstance(contenders, Mapping) else {"policy": contenders}
    scenario = scenario or next(filter(None, (getattr(policy, "scenario", None) for policy in named.values())), None)
    if scenario is None:
        raise ValueError("scenario is required unless a contender is a loaded policy; pass one, such as Scenario()")
    check_episode_count(scenario, num_episodes)
    seeds, reference_name = range(first_seed, first_seed + num_episodes), select_reference(scenario).name
    pending = {  # By identity, so that a contender with two names runs once.
        id(policy): policy if isinstance(policy, Contender) else policy.contender()
        for name, policy in named.items()
        if name not in known
    }
    reference_record = known.get(reference_name) or record_episodes(*_build_reference_contender(scenario), seeds)
    records_by_id = {key: record_episodes(contender, scenario, seeds) for key, contender in pending.items()}
    records = {name: known.get(name) or records_by_id[id(policy)] for name, policy in named.items()}
    records[reference_name] = reference_record

    silent_outage = reference_record.metrics.get("cu_outage_without_d2d", reference_record.metrics["cu_outage"])
    if silent_outage.value is not None and reference_name not in known:
        silent_outage = record_episodes(Contender(_choose_silence, central=True), scenario, seeds).metrics["cu_outage"]
    objective = "delivery_gain" if scenario.traffic else "gain"
    for name, result in records.items():
        score = Ratio(result.metrics[objective].numerator, reference_record.metrics[objective].numerator)
        metrics = {"score": score, **result.metrics, "cu_outage_without_d2d": silent_outage}
        records[name] = result._replace(metrics=metrics)
    return records


def evaluate(
    contenders: Mapping[str, Contender | LoadedPolicy] | Contender | LoadedPolicy,
    scenario: Scenario | None = None,
    num_episodes: int = 200,
    first_seed: int = TEST_SEED,
) -> dict[str, dict[str, Any]]:
    """Score each contender against the reference, on the same episodes.

    Args:
        contenders: Loaded policies and baselines, by name. A single one is named "policy".
        scenario: The network. Defaults to the scenario of the first loaded policy.
        num_episodes: The number of episodes. Defaults to 200.
        first_seed: Episode k has the seed `first_seed + k`. Defaults to `TEST_SEED`.

    Returns:
        Each contender's `Record.to_dict`, by name. The reference's is last.
    """
    return {name: result.to_dict() for name, result in record(contenders, scenario, num_episodes, first_seed).items()}
