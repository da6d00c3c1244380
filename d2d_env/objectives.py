"""The objective: the sum of the pairs' utilities, plus the change in the CUs' rates.

The slot and its rewards, the references, the baselines, the features and the action values all call these formulas.
All values are in bit/s/Hz, and arguments broadcast against each other.
"""

from d2d_env.core.elementwise import Value, minimum
from d2d_env.core.jit import formula


@formula
def compute_utility(rate: Value) -> Value:
    """Compute the utility of a pair's rate. It must be increasing, and 0 at a rate of 0."""
    return rate


@formula
def compute_queue_utility(rate: Value, weight: Value, max_rate: Value) -> Value:
    """Compute the utility for a pair with a queue. `max_rate` empties the queue, and `weight` is its priority."""
    return weight * compute_utility(minimum(rate, max_rate))


@formula
def compute_marginal_utility(own: Value, others_with: Value, others_without: Value) -> Value:
    """Compute a pair's own utility minus its externality, which is its contribution to the objective.

    Args:
        own: The pair's utility.
        others_with: The sum of the CUs' rates and the other pairs' utilities on its channel, while it transmits.
        others_without: The same sum while it is silent.
    """
    return own + others_with - others_without
