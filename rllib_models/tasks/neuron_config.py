"""The settings of a run of the neuron task. They import no numba, torch or Ray."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, SerializeAsAny, field_validator, model_validator

from d2d_env.core.settings import Settings, SettingsError, suggest_name
from d2d_env.neuron.task_settings import (
    BALANCE_BASELINES,
    MAX_EPISODES,
    TABLE_DURATION_S,
    TRACKING_BASELINES,
    TRUE_DURATION_S,
    BalanceSettings,
    TrackingSettings,
    select_settings_class,
)
from rllib_models.algorithms.dqn_settings import DQNRunConfig

# An action has its whole effect in the next measurement, so the discount is small. The reward is noisy, so the batches
# are large. A random action takes the neuron far from its target, so epsilon is low.
_TRACKING_DQN = {
    "num_envs": 64,
    "steps_per_iteration": 2048,
    "replay_capacity": 1_000_000,
    "warmup_steps": 2048,
    "batch_size": 512,
    "updates_per_step": 1 / 32,
    "gamma": 0.3,
    "anneal_steps": 150_000,
    "lr": 8e-3,
    "final_lr": 5e-5,
    "epsilon": 0.4,
    "final_epsilon": 0.1,
}
# With two inputs the voltage is flat in the excitation at first, so several actions pass before one is rewarded.
_TWO_INPUTS_DQN = {"anneal_steps": 200_000, "gamma": 0.85, "tau": 0.05, "epsilon": 0.2, "final_epsilon": 0.05}
_TRACKING_EVALUATION = {
    "eval_episodes": 200,
    "evaluation": {"true_duration_s": TABLE_DURATION_S, "baselines": TRACKING_BASELINES},
}

# The defaults that follow from env.preset. They were tuned on seeds that the results do not use.
_PRESET_DEFAULTS: dict[str, dict[str, Any]] = {
    # A silent neuron barely shows which action is better, so the last updates must be small and the batches large.
    # The rewards are scaled so that the Huber loss clips the chance +2000 but not the regular ±10.
    "paper": {
        "dqn": {
            "reward_scale": 0.03,
            "final_lr": 1e-5,
            "epsilon": 0.4,
            "final_epsilon": 0.1,
            "batch_size": 512,
            "updates_per_step": 0.125,
            "num_envs": 8,
        }
    },
    "conductance": {"steps": 150_000, "dqn": _TRACKING_DQN, **_TRACKING_EVALUATION},
    "conductance_two_inputs": {"steps": 200_000, "dqn": _TRACKING_DQN | _TWO_INPUTS_DQN, **_TRACKING_EVALUATION},
}


class EvaluationSettings(Settings):
    """The test episodes and baselines of a trained policy."""

    seed: int = Field(0, ge=0)
    true_duration_s: float = Field(TRUE_DURATION_S, gt=0)
    """The simulated time behind a true rate: per episode, or in the conductance presets per table point."""
    start_inh_rate_hz: float | None = Field(None, ge=0)
    """The initial inhibitory rate of every test episode. The table by initial rate then has its own episodes."""
    baselines: tuple[str, ...] = BALANCE_BASELINES


class NeuronConfig(DQNRunConfig):
    """A DQN run on `NeuronBalance-v0`."""

    steps: int | None = Field(20_000, ge=1, le=10**12)
    eval_episodes: int = Field(100, ge=1, le=MAX_EPISODES)
    env: SerializeAsAny[BalanceSettings | TrackingSettings] = BalanceSettings.parse({})
    evaluation: EvaluationSettings = EvaluationSettings()

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, values: Any) -> Any:
        match values:
            case {"env": {"preset": str(preset)}}:
                for name, default in _PRESET_DEFAULTS.get(preset, {}).items():
                    value = values.get(name, default)
                    is_section = isinstance(default, Mapping) and isinstance(value, Mapping)
                    values = {**values, name: {**default, **value} if is_section else value}
        return values

    @field_validator("env", mode="plain")
    @classmethod
    def _parse_env(cls, values: Any) -> Any:
        if isinstance(values, BalanceSettings | TrackingSettings):
            return values
        return select_settings_class(values if isinstance(values, Mapping) else {}).model_validate(values)

    @model_validator(mode="after")
    def _check_evaluation(self) -> Self:
        known = TRACKING_BASELINES if isinstance(self.env, TrackingSettings) else BALANCE_BASELINES
        try:
            self.test_env.count_time_steps(self.evaluation.true_duration_s)
            for name in self.evaluation.baselines:
                if name not in known:
                    raise SettingsError(f"unknown baseline {name!r}; {suggest_name(name, list(known))}")
        except ValueError as error:
            raise ValueError(f"evaluation: {error}") from None
        return self

    @property
    def test_env(self) -> BalanceSettings | TrackingSettings:
        """The env of the test episodes."""
        start_hz = self.evaluation.start_inh_rate_hz
        return self.env if start_hz is None else self.env.parse({**dict(self.env), "start_inh_rate_hz": start_hz})

    def find_inapplicable_settings(self) -> dict[str, str]:
        # Only the changed ones, because the env's defaults depend on its preset and synapse.
        reasons, changed = self.env.find_inapplicable_settings(), self.env.dump_changed()
        return super().find_inapplicable_settings() | {f"env.{key}": reasons[key] for key in reasons.keys() & changed}

    def dump_chosen_sections(self, env_changes: Mapping[str, Any]) -> dict[str, Any]:
        defaults = self.parse({"env": {"preset": self.env.preset}})
        sections = {
            name: {key: value for key, value in getattr(self, name) if value != getattr(getattr(defaults, name), key)}
            for name in ("dqn", "evaluation")
        }
        selectors = {key: getattr(self.env, key) for key in self.env.selectors}
        if selectors["synapse"] == defaults.env.synapse:
            del selectors["synapse"]
        return sections | {"env": {**self.env.dump_changed(), **selectors, **env_changes}}
