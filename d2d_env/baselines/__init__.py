"""Baselines to compare policies with."""

from d2d_env.baselines import centralised, decentralised
from d2d_env.baselines.contender import Contender
from d2d_env.baselines.decentralised import BASELINES
from d2d_env.scenario import Scenario

__all__ = ["BASELINES", "Contender", "baselines_for"]


def baselines_for(scenario: Scenario) -> dict[str, Contender]:
    """Return every baseline that suits `scenario`, by name, tuned for its kind of network and bound to it.

    A baseline that reads true gains must be bound to an env, with `on(env)`, before `compute_actions`.
    """
    baselines = decentralised.select_baselines(scenario) | centralised.select_baselines(scenario)
    bound = {id(baseline): baseline.on(scenario) for baseline in baselines.values()}  # Synonyms stay one object.
    return {name: bound[id(baseline)] for name, baseline in baselines.items()}
