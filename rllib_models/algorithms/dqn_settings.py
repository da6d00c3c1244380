"""DQN's settings. They import no Ray, torch or numba."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from d2d_env.core.settings import Settings
from rllib_models.algorithms.config import RunConfig

MAX_REPLAYED_PER_ROUND = 10**7


class QNetworkSettings(Settings):
    """A ReLU network from the observation to one value per action."""

    hidden: tuple[Annotated[int, Field(ge=1, le=4096, strict=True)], ...] = Field((64, 64), min_length=1, max_length=16)
    dueling: bool = True


class DQNSettings(Settings):
    """A round is `rollout_steps` in each of a runner's `num_envs`, then `updates_per_step` updates per step."""

    num_envs: int = Field(16, ge=1, le=1024)
    rollout_steps: int = Field(8, ge=1, le=1000)
    steps_per_iteration: int = Field(512, ge=1, le=10**6)
    replay_capacity: int = Field(50_000, ge=1, le=10**7)
    warmup_steps: int = Field(512, ge=0)
    batch_size: int = Field(128, ge=2, le=65_536)
    updates_per_step: float = Field(0.25, gt=0, le=64)
    reward_scale: float = Field(1.0, gt=0, le=1e6)  # In the loss only; reported returns are unscaled.
    gamma: float = Field(0.3, ge=0, le=1)
    tau: float = Field(0.02, gt=0, le=1)  # The target network's Polyak coefficient, per update.
    double_q: bool = True
    loss: Literal["huber", "mse"] = "huber"
    grad_clip: float | None = Field(10.0, gt=0)
    # lr and epsilon decay linearly over `anneal_steps` and are then constant, whatever the run's length.
    anneal_steps: int = Field(20_000, ge=1)
    lr: float = Field(2e-3, gt=0, le=1)
    final_lr: float = Field(1e-4, gt=0, le=1)
    epsilon: float = Field(1.0, ge=0, le=1)
    final_epsilon: float = Field(0.05, ge=0, le=1)

    @model_validator(mode="after")
    def _check_round(self) -> Self:
        replayed = self.num_envs * self.rollout_steps * self.updates_per_step * self.batch_size
        if replayed > MAX_REPLAYED_PER_ROUND:
            raise ValueError(
                f"num_envs × rollout_steps × updates_per_step × batch_size is {replayed:.3g}; "
                f"the limit is {MAX_REPLAYED_PER_ROUND:.0e}"
            )
        return self


class DQNRunConfig(RunConfig):
    """The settings of a DQN run that do not depend on the env."""

    learner_sections = ("dqn",)

    algo: Literal["dqn"] = "dqn"
    network: QNetworkSettings = QNetworkSettings()
    dqn: DQNSettings = DQNSettings()

    def find_inapplicable_settings(self) -> dict[str, str]:
        dqn = self.dqn
        reasons: dict[str, str] = {}
        if dqn.gamma == 0:
            reasons |= dict.fromkeys(("dqn.tau", "dqn.double_q"), "dqn.gamma=0 uses no target network")
        if (dqn.lr, dqn.epsilon) == (dqn.final_lr, dqn.final_epsilon):
            reasons["dqn.anneal_steps"] = "dqn.lr and dqn.epsilon equal their final values"
        return reasons
