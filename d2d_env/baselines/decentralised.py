"""The baselines in which each pair decides for itself."""

from collections.abc import Callable

from d2d_env.baselines.contender import Contender, Rule
from d2d_env.baselines.keep import (
    compute_keep_actions,
    compute_observed_keep_actions,
    compute_selfish_actions,
    draw_random_actions,
)
from d2d_env.baselines.priced import compute_priced_actions
from d2d_env.baselines.sensing import compute_sensing_actions
from d2d_env.scenario import Scenario

_OWN, _MEAN = "own measurements", "the mean action"
_REPORTS, _CU_GAINS = "neighbours' reports", "the CUs' coming gains"


def _make_baseline(function: Callable, *knows: str, observation: str | None = None) -> Contender:
    rule = Rule(function, mean_field=_MEAN in knows, observation=observation)
    return Contender(mean_field=rule.mean_field, observation=observation, knows=", ".join(knows), policy=rule)


BASELINES = {
    "random": _make_baseline(draw_random_actions, "nothing"),
    "selfish": _make_baseline(compute_selfish_actions, _OWN, _CU_GAINS),
    "keep": _make_baseline(compute_keep_actions, _OWN, _CU_GAINS),
    "keep-mean-action": _make_baseline(compute_keep_actions, _OWN, _MEAN, _CU_GAINS),
}
"""The baselines that apply to any scenario."""

_WITH_CUS = {
    "keep-observed": _make_baseline(compute_observed_keep_actions, _OWN, observation="local"),
    "keep-observed-mean-action": _make_baseline(compute_observed_keep_actions, _OWN, _MEAN, observation="local"),
}
_WITH_COLLISIONS = {
    "sensing": _make_baseline(compute_sensing_actions, _OWN, observation="local"),
    "sensing-mean-action": _make_baseline(compute_sensing_actions, _OWN, _MEAN, observation="local"),
}
_WITH_INTERFERENCE = {
    "sensing": _make_baseline(compute_sensing_actions, _OWN, observation="reports"),
    "priced-best-response": _make_baseline(compute_priced_actions, _OWN, _REPORTS, observation="reports"),
}


def select_baselines(scenario: Scenario) -> dict[str, Contender]:
    """Return the decentralised baselines that suit `scenario`, by name."""
    if scenario.cus_per_channel:
        baselines = BASELINES | _WITH_CUS
    else:  # The informed rules then know no more than a pair observes.
        baselines = {
            name: baseline._replace(knows=baseline.knows.removesuffix(f", {_CU_GAINS}"))
            for name, baseline in BASELINES.items()
        }
    baselines |= _WITH_INTERFERENCE if scenario.pairs_interfere else _WITH_COLLISIONS
    if scenario.num_channels == 1 or scenario.num_pairs == 1:  # The mean action cannot guide a choice of channel.
        return {name: baseline for name, baseline in baselines.items() if not baseline.mean_field}
    return baselines
