"""How learning follows the batch size. The batch scale is the ratio of that size to the one in the settings."""

import math

from rllib_models.learning.settings import ACSettings, LearnerSettings

_MAX_SCALE_FOR_LR = 8  # The learning rate is then 2.8 times its setting. At 5 times, the default run learned worse.


def get_runner_batch_scale(runner_count: int) -> int:
    """Return the batch scale of each runner.

    A round of messages costs a third of the default minibatch's time where the driver has no core of its own. Two or
    three runners halve that fraction with a double batch, and their total batch is still too small to slow learning.
    """
    return 2 if runner_count in (2, 3) else 1


def compute_lr_factor(batch_scale: int) -> float:
    """Scale Adam's learning rate with the square root of the batch, which keeps the noise of its steps constant."""
    return math.sqrt(min(batch_scale, _MAX_SCALE_FOR_LR))


def count_minibatches(settings: LearnerSettings) -> float:
    """Count the minibatches of one epoch over an iteration's slots."""
    if isinstance(settings, ACSettings):
        return settings.updates
    return settings.num_envs * settings.rollout_slots / settings.minibatch_slots


def count_rollouts(settings: LearnerSettings, batch_scale: int) -> int:
    """Count the equal rollouts that an iteration is split into, each followed by its fraction of the updates.

    Pairs adapt to each other only when they sample with new weights. A large batch has few iterations, so each needs
    several rollouts: 8 runners reach a score in half the steps with 4.
    """
    minibatch_count = count_minibatches(settings)
    divisor = math.gcd(settings.rollout_slots, int(minibatch_count)) if minibatch_count % 1 == 0 else 1
    return max(count for count in range(1, batch_scale + 1) if divisor % count == 0)
