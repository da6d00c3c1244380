"""The settings of the two D2D algorithms. They import no Ray. A slot is one step of one cell, with all its pairs."""

from pydantic import Field

from d2d_env.core.settings import Settings


class LearnerSettings(Settings):
    """In an iteration, every runner samples `rollout_slots` in each of its `num_envs` envs, and learns from them."""

    num_envs: int = Field(16, ge=1, le=100_000)
    rollout_slots: int = Field(100, ge=1, le=100_000)
    minibatch_slots: int = Field(100, ge=1, le=10**6)
    gamma: float | None = Field(None, ge=0, le=1)
    """None chooses a value for the algorithm and the scenario."""
    lr: float = Field(5e-3, gt=0)
    entropy: float = Field(0.01, ge=0)
    anneal: bool = True
    """The learning rate and the entropy bonus decay linearly to zero at the end of the run."""
    grad_clip: float | None = Field(1.0, gt=0)
    reward_scale: float | None = Field(None, gt=0)
    """Applies to learning only. None scales the built-in rewards to about 1."""


class PPOSettings(LearnerSettings):
    """docs/training.md describes each field."""

    minibatch_slots: int = Field(50, ge=1, le=10**6)  # The exact gradient has low variance.
    entropy: float = Field(0.03, ge=0)  # With less, pairs stop exploring other channels before they have learned them.
    epochs: int = Field(1, ge=1, le=1000)
    gae_lambda: float = Field(0.5, ge=0, le=1)
    clip: float = Field(0.2, gt=0)
    value_weight: float = Field(0.5, gt=0)
    unroll_slots: int = Field(10, ge=1, le=1000)
    exact: bool | None = None
    """Differentiate each slot's expected gain, and use the centralised critic. None: wherever supported."""
    collision_weight: float = Field(0.3, ge=0)
    """The fraction of `env.collision_penalty` to charge. The exact gradient already counts the other pair's loss."""
    rival_weight: float = Field(0.45, ge=0, le=1)
    """Weights the opportunity cost. Below 1, as the other pair might not find the channel, and would free its own."""
    fairness: float = Field(0, ge=0)


class ACSettings(LearnerSettings):
    """docs/training.md describes each field."""

    updates: int = Field(16, ge=1, le=100_000)
    replay_slots: int = Field(8000, ge=1, le=10**8)
    tau: float = Field(0.02, gt=0, le=1)
    lr: float = Field(2e-3, gt=0)
    critic_lr: float = Field(1e-2, gt=0)
    """Keep it well above `lr`. An actor that learns faster than its critic can collapse to permanent silence."""
