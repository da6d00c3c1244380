"""The settings of every run, and those of a D2D run. This module imports no numba, torch or Ray."""

import math
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, ValidationInfo, field_validator, model_validator

from d2d_env.core.settings import Settings, SettingsError
from d2d_env.observations.parts import get_built_in_layout, local_layout
from d2d_env.scenario import Scenario, remove_inapplicable
from d2d_env.settings.agents import get_default_reward
from rllib_models.actors.settings import ActorSettings, CriticSettings, drop_unused_actor_settings
from rllib_models.learning.ranges import Range, check_ranges, draw_scenario
from rllib_models.learning.scaling import count_minibatches, get_runner_batch_scale
from rllib_models.learning.settings import ACSettings, LearnerSettings, PPOSettings

MAX_STORED_VALUES = 2 * 10**9
"""Values in one runner's rollout, one minibatch or the replay buffer: 8 GB."""

MAX_WEIGHTS = 2 * 10**8

MAX_AUTOMATIC_RUNNERS = 16
"""Past this, the learning rate no longer follows the batch, and more runners barely shorten the time to a score."""

_DECISIONS_PER_RUNNER, _MIN_MINUTES = 500_000, 0.5  # Runners take 5 s to start, and this is twice that in work.
_MIN_UPDATES = 500  # A larger batch leaves fewer updates in a run of the same steps. With fewer, its score falls.
_GPU_ROWS = 1024 * 10 * 30  # Cells × pairs × channels in a slot: a few GB on the device for the default networks.
_TYPICAL_FEATURE_COUNT = 32  # Of a per-channel actor, for the limit on its weights.
_VALUES_PER_CHANNEL = 36  # Named features, action values and outputs in a rollout. Decibel features are few.
_SCENARIO_SAMPLE_SIZE = 30  # Scenarios that are drawn to check the ranges.


def _supports_exact_gradient(scenario: Scenario) -> bool:
    return scenario.reward == get_default_reward(scenario.traffic) and scenario.access in ("collision", "sharing")


def _intersect_reasons(by_scenario: Iterable[dict[str, str]]) -> dict[str, str]:
    """Keep the settings that are inapplicable in every scenario."""
    first, *others = by_scenario
    return {key: reason for key, reason in first.items() if all(key in other for other in others)}


class RunConfig(Settings):
    """The settings that every run has. A task's config adds its own, and a default for `steps`."""

    learner_sections: ClassVar[tuple[str, ...]] = ()
    """The sections that hold the settings of one algorithm each."""
    supports_fine_tuning: ClassVar[bool] = False
    """Whether `--from` can initialise the algorithm from a policy's weights."""

    algo: str
    seed: int = Field(0, ge=0, lt=2**31 - 10**5)
    steps: int | None = Field(None, ge=1, le=10**12)
    """Env steps to train for, rounded up to whole iterations. With `minutes` too, whichever ends first."""
    minutes: float | None = Field(None, gt=0, le=10**6)
    num_env_runners: int | None = Field(None, ge=0, le=4096)
    """0 is one process. For None, `d2d train` calls `choose_runner_count`; other callers use one process."""
    num_gpus: int = Field(0, ge=0, le=1)
    checkpoint_s: float = Field(30, ge=0)
    sample_timeout_s: float = Field(120, gt=0)
    eval_episodes: int = Field(200, ge=1, le=100_000)

    @property
    def imports(self) -> dict[str, str]:
        """The settings that name code to import."""
        return {}

    def choose_runner_count(self, cpu_count: int, on_cluster: bool) -> int:
        """Choose the default `num_env_runners`. It depends on no timing, so a seed is reproducible.

        This rule suits runners that only sample, which is faster only on other machines' CPUs.
        """
        return min(cpu_count, MAX_AUTOMATIC_RUNNERS) if on_cluster else 0

    def find_inapplicable_settings(self) -> dict[str, str]:
        """Return the dotted keys whose values cannot affect this run, each with the reason."""
        return {}

    def dump_chosen_sections(self, env_changes: Mapping[str, Any]) -> dict[str, Any]:
        """Dump the sections that depend on the env, with `env_changes` applied and without their derived values."""
        raise NotImplementedError

    @classmethod
    def drop_inapplicable(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Return nested settings without those that have no effect. The sections of other algorithms are kept."""
        return values


class D2DConfig(RunConfig):
    """`algo` chooses between the sections `ppo` and `ac`. A step is one slot of one cell."""

    learner_sections = ("ppo", "ac")
    supports_fine_tuning = True

    algo: Literal["ppo", "ac"] = "ppo"
    steps: int | None = Field(400_000, ge=1, le=10**12)
    mean_field: bool = False
    env: Scenario = Scenario()
    ranges: dict[str, Range] = Field(default_factory=dict)
    actor: ActorSettings = Field(ActorSettings(), validate_default=True)
    critic: CriticSettings = CriticSettings()
    ppo: PPOSettings = PPOSettings()
    ac: ACSettings = ACSettings()

    @property
    def learner(self) -> LearnerSettings:
        """The section of the chosen algorithm."""
        return self.ppo if self.algo == "ppo" else self.ac

    @property
    def batch_scale(self) -> int:
        """The factor on `num_envs` and `minibatch_slots` in each runner, or in the only process."""
        if not self.num_gpus:
            return get_runner_batch_scale(self.num_env_runners or 0)
        rows = self.learner.num_envs * self.env.num_pairs * self.env.num_channels
        return int(max(1, min(_GPU_ROWS / rows, self._max_batch_scale)))

    @property
    def _max_batch_scale(self) -> float:
        """The largest batch scale that leaves the run enough updates."""
        learner = self.learner
        iterations = (self.steps or math.inf) / (learner.num_envs * learner.rollout_slots)
        return iterations * math.ceil(count_minibatches(learner)) / _MIN_UPDATES

    @property
    def imports(self) -> dict[str, str]:
        network = {"actor.network": self.actor.network} if isinstance(self.actor.network, str) else {}
        return {f"env.{key}": value for key, value in self.env.imports.items()} | network

    @property
    def exact(self) -> bool:
        """Whether PPO differentiates each slot's expected gain."""
        return self.algo == "ppo" and (_supports_exact_gradient(self.env) if self.ppo.exact is None else self.ppo.exact)

    @property
    def gamma(self) -> float:
        """The discount. A pair holds a channel for about ten slots, a horizon that needs the exact gradient.

        Under sharing, later rewards hide the loss of the displaced pairs, so the horizon is shorter. With traffic, a
        waiting packet is rewarded later, so any horizon would teach waiting.
        """
        if self.learner.gamma is not None:
            return self.learner.gamma
        if not self.exact:
            return 0.5
        return 0 if self.env.traffic else 0.7 if self.env.pairs_interfere else 0.85

    @property
    def scenarios(self) -> list[Scenario]:
        """The env's scenario, and a sample of those that the ranges give."""
        rng = np.random.default_rng(0)
        count = _SCENARIO_SAMPLE_SIZE if self.ranges else 0
        return [self.env, *(draw_scenario(self.env, self.ranges, rng) for _ in range(count))]

    def choose_runner_count(self, cpu_count: int, on_cluster: bool) -> int:
        if self.num_gpus:
            return 0
        decisions = (self.steps or math.inf) * self.env.num_pairs
        useful_count = int(min(MAX_AUTOMATIC_RUNNERS, decisions / _DECISIONS_PER_RUNNER, self._max_batch_scale))
        if (self.minutes or math.inf) < _MIN_MINUTES:
            useful_count = 0
        if on_cluster:  # An explicit cluster address is used even for a short run.
            return min(cpu_count, max(2, useful_count))
        count = min(cpu_count, useful_count)
        return count if count > 1 else 0  # One runner is no faster than none.

    def find_inapplicable_settings(self) -> dict[str, str]:
        unused = "ac" if self.algo == "ppo" else "ppo"
        reasons = {f"{unused}.{key}": f"algo is {self.algo}" for key, _ in getattr(self, unused)}
        reasons["env.action_mode"] = "training and its policy always use flat actions"
        scenarios = self.scenarios
        for key, reason in _intersect_reasons(map(self._find_inapplicable_learner_settings, scenarios)).items():
            reasons[f"{self.algo}.{key}"] = reason
        for key, reason in _intersect_reasons(scenario.find_inapplicable() for scenario in scenarios).items():
            reasons |= {f"ranges.{key}.{distribution}": reason for distribution in Range.model_fields}
        return reasons

    def _find_inapplicable_learner_settings(self, scenario: Scenario) -> dict[str, str]:
        ppo, actor = self.ppo, self.actor
        is_stateful = actor.memory and actor.architecture in ("event_driven", "custom")
        has_one_update = ppo.epochs == 1 and count_minibatches(ppo) <= 1
        rules = [
            (("collision_weight", "rival_weight"), not self.exact, "it needs ppo.exact"),
            (("collision_weight", "rival_weight"), scenario.pairs_interfere, "it needs env.access=collision"),
            (("collision_weight", "rival_weight"), scenario.num_pairs == 1, "env.num_pairs is 1"),
            (("collision_weight",), not scenario.collision_penalty, "env.collision_penalty is 0"),
            (("gae_lambda", "tau"), self.gamma == 0, f"{self.algo}.gamma is 0"),
            (("gae_lambda", "unroll_slots"), ppo.rollout_slots == 1, "ppo.rollout_slots is 1"),
            (("gae_lambda",), scenario.max_cycles == 1, "env.max_cycles is 1"),
            (("unroll_slots",), not is_stateful, "the actor's network keeps no state between slots"),
            (("clip",), has_one_update, "each rollout has one update, whose probability ratio is 1"),
            (("entropy",), scenario.num_channels == 1 and not scenario.allow_silence, "the channel is not a choice"),
        ]
        return {key: reason for keys, holds, reason in reversed(rules) if holds for key in keys}

    def dump_chosen_sections(self, env_changes: Mapping[str, Any]) -> dict[str, Any]:
        actor = self.actor
        derived = {
            key
            for key, field in type(actor).model_fields.items()
            if field.default is None
            and actor.model_copy(update={key: None}).fill_defaults(self.env, self.algo != "ac") == actor
        }
        env = self.env.replace(**env_changes)
        return {"env": env.model_dump(mode="json"), "actor": actor.model_dump(mode="json", exclude=derived)}

    @classmethod
    def drop_inapplicable(cls, values: dict[str, Any]) -> dict[str, Any]:
        try:
            env = remove_inapplicable(values.get("env", {}))
            actor = drop_unused_actor_settings(values.get("actor", {}), Scenario.parse(env), values.get("algo") != "ac")
            values = values | {name: section for name, section in (("env", env), ("actor", actor)) if name in values}
            config = cls.parse(values)
        except SettingsError:  # `parse` reports invalid settings under their full names.
            return values
        inapplicable, defaults = config.find_inapplicable_settings(), dict(type(config.learner)())
        learner = {
            key: value
            for key, value in values.get(config.algo, {}).items()
            if f"{config.algo}.{key}" not in inapplicable or value == defaults[key]
        }
        return values | ({config.algo: learner} if config.algo in values else {})

    @field_validator("actor")
    @classmethod
    def _resolve_actor(cls, actor: ActorSettings, info: ValidationInfo) -> ActorSettings:
        return actor.resolve(info.data["env"], info.data.get("algo") != "ac") if "env" in info.data else actor

    @model_validator(mode="after")
    def _check_choices(self) -> Self:
        if self.num_gpus and self.num_env_runners:
            raise ValueError("runners learn on their own CPUs, and would leave the GPU idle; use --num-env-runners 0")
        if self.ranges:
            if self.algo != "ppo" or not (self.actor.shared and isinstance(self.actor.features, tuple)):
                raise ValueError("ranges need PPO, and one per-channel actor for all pairs")
            if self.env.max_cycles % self.ppo.rollout_slots:
                raise ValueError("with ranges, ppo.rollout_slots must divide env.max_cycles")
            check_ranges(self.env, self.ranges)
        for scenario in self.scenarios:
            self.actor.resolve(scenario, self.algo != "ac")
            if self.exact and not _supports_exact_gradient(scenario):
                raise ValueError("ppo.exact needs the default reward, and collision or sharing as the access rule")
        if self.algo == "ppo" and self.ppo.fairness and not self.exact:
            raise ValueError("ppo.fairness needs ppo.exact")
        return self

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        env, actor, learner = max(self.scenarios, key=lambda scenario: scenario.load), self.actor, self.learner
        # The size of a user's observation is unknown before its function runs, so it counts as `local`.
        parts = get_built_in_layout(env) or local_layout(env)
        obs_size = max(part.stop for part in parts.values()) + sum(env.codec.factors)
        feature_size = _VALUES_PER_CHANNEL * env.num_channels * isinstance(actor.features, tuple)
        sizes = {"num_envs × rollout_slots": learner.num_envs * learner.rollout_slots * (obs_size + feature_size)}
        if self.algo == "ac":  # A transition holds two observations.
            sizes |= {key: 2 * getattr(self.ac, key) * obs_size for key in ("replay_slots", "minibatch_slots")}
        for key, size in sizes.items():
            if (count := size * env.num_pairs) > MAX_STORED_VALUES:
                raise ValueError(f"{self.algo}.{key} holds up to {count:,} values; the limit is {MAX_STORED_VALUES:,}")
        if (count := self._estimate_weight_count(env, obs_size)) > MAX_WEIGHTS:
            raise ValueError(f"actor and critic have about {count:,} weights; the limit is {MAX_WEIGHTS:,}")
        return self

    def _estimate_weight_count(self, env: Scenario, obs_size: int) -> int:
        actor = self.actor
        inputs, outputs = (obs_size, env.num_channels + 1) if actor.form == "flat" else (_TYPICAL_FEATURE_COUNT, 2)
        critic_sizes = [inputs, *self.critic.hidden, 1]
        if actor.event_driven:
            inputs *= actor.event.comparators
        elif actor.kind == "spiking":
            inputs, outputs = inputs * actor.spiking.encoder_neurons, outputs * actor.spiking.decoder_neurons
        layers = [*pairwise([inputs, *(actor.hidden or ()), outputs]), *pairwise(critic_sizes)]
        return sum(map(math.prod, layers)) * (1 if actor.shared else env.num_pairs)
