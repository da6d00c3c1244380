"""The baselines in which one controller decides for all pairs.

Each is a function (radio, nets, **parameters) -> flat actions (B, J). The defaults are the published parameters,
and `TUNED` has those that `select_baselines` uses.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from d2d_env.baselines import sequential
from d2d_env.baselines.contender import Contender, make_central_contender
from d2d_env.baselines.estimates import get_network_kind
from d2d_env.baselines.fractional import FPParameters, control_power, round_powers
from d2d_env.baselines.network import ALL, ReceivedPowers, compute_received_powers, is_static, sort_by_snr
from d2d_env.baselines.optimum import find_best_assignment
from d2d_env.baselines.schedule import build_schedule_parameters, encode_schedule
from d2d_env.baselines.sequential import AdmissionTest, admit_sequentially, select_candidate_levels
from d2d_env.core.units import db_to_linear
from d2d_env.radio.simulator import Radio
from d2d_env.scenario import Scenario

Scheduler = Callable[..., np.ndarray]

# A pass of `greedy` tries every channel for every pair, while the reference takes a fixed number of steps for each
# pair. With 20 channels, many starts take as long as the reference, and each of the others a sixth of that.
MAX_CHANNELS_FOR_MANY_STARTS, MAX_CHANNELS_FOR_GREEDY = 40, 200

_KNOWS_DELAYED = "everything, a slot late"


def _schedule_sequentially(
    radio: Radio, nets: ReceivedPowers, test: AdmissionTest, share: float = 1, power: float = 1, trim: bool = False
) -> np.ndarray:
    """`power` is a share of the maximum. If `trim`, an admitted pair takes no more than reaches the SINR cap."""
    order = sort_by_snr(nets)[:, : max(1, round(share * radio.scenario.num_pairs))]
    channel, level = admit_sequentially(nets, build_schedule_parameters(radio), order.copy(), test, float(power), trim)
    return encode_schedule(radio, channel, level)


def schedule_strongest(radio: Radio, nets: ReceivedPowers, share: float = 1, **power: Any) -> np.ndarray:
    """Turn on this share of the pairs: those with the best SNR."""
    return _schedule_sequentially(radio, nets, AdmissionTest(sequential.ADMIT_ALL), share, **power)


def schedule_flashlinq(radio: Radio, nets: ReceivedPowers, sir_db: float = 9, **power: Any) -> np.ndarray:
    """Admit a pair if it has this SIR, and leaves it to the others."""
    test = AdmissionTest(sequential.FLASHLINQ, float(db_to_linear(sir_db)))
    return _schedule_sequentially(radio, nets, test, **power)


def schedule_itlinq(
    radio: Radio, nets: ReceivedPowers, margin_db: float = 25, eta: float = 0.7, **power: Any
) -> np.ndarray:
    """Admit a pair if, in dB, no INR that it causes or receives exceeds the margin + η·SNR."""
    test = AdmissionTest(sequential.ITLINQ, float(db_to_linear(margin_db)), float(eta))
    return _schedule_sequentially(radio, nets, test, **power)


def schedule_itlinq_plus(
    radio: Radio, nets: ReceivedPowers, eta: float = 0.9, gamma: float = 0.1, **power: Any
) -> np.ndarray:
    """Admit a pair if, in dB, no such INR exceeds η·SNR + γ·(the least INR that the other link already has)."""
    test = AdmissionTest(sequential.ITLINQ_PLUS, 1.0, float(eta), float(gamma))
    return _schedule_sequentially(radio, nets, test, **power)


def schedule_greedy(
    radio: Radio, nets: ReceivedPowers, least_gain: float = 0, power: float = 1, passes: int = 1
) -> np.ndarray:
    """Admit a pair where it adds most, at up to `power`, if it adds more than `least_gain` bit/s/Hz."""
    rules, order = build_schedule_parameters(radio), sort_by_snr(nets)
    levels = select_candidate_levels(rules, power)
    channel, level, _ = sequential.admit_greedily(nets, rules, order, levels, 2.0**least_gain, passes)
    return encode_schedule(radio, channel, level)


def schedule_fp(
    radio: Radio,
    nets: ReceivedPowers,
    *,
    rounds: int = 100,
    blind: bool = True,
    power: float = 1,
    passes: int = 1,
    warm: bool = False,
    threshold: float = 0.25,
    on_off: bool = False,
    starts: int = 1,
) -> np.ndarray:
    """FP on the channels that the pairs prefer after `passes` of `greedy`, rounded to levels.

    It starts with every pair at `power`. If `warm`, it starts from greedy's powers, and goes no lower than the lowest
    level. If `blind`, it ignores the SNR gap and the cap. A pair that ends at or below `threshold` times the lowest
    level is silent. If `on_off`, the only level is `power`. Further `starts` have random powers, and a random order in
    `greedy`; the best one counts.
    """
    rules, order, budget = build_schedule_parameters(radio), sort_by_snr(nets), radio.constants[0]
    method = FPParameters(rounds) if blind else FPParameters(rounds, budget["inverse_gap"], budget["max_sinr"])
    method = method._replace(min_power=rules.powers[1] * warm)
    levels, rng = select_candidate_levels(rules, power), np.random.default_rng(0)
    channel, visit_order, start = np.zeros_like(order), order, np.full(order.shape, float(power))
    best, best_objective = np.zeros_like(order), np.full(len(order), -np.inf)
    for _ in range(starts):
        if warm:
            channel, level, _ = sequential.admit_greedily(nets, rules, visit_order, levels, 1.0, passes)
            start = rules.powers[level]
        elif radio.scenario.num_channels > 1:
            _, _, channel = sequential.admit_greedily(nets, rules, visit_order, levels, 1.0, passes)
        powers = control_power(nets, channel, start, method)
        is_on = powers > threshold * (power if on_off else rules.powers[1])
        powers = is_on * (float(power) if on_off else powers)
        kept, level, gain = round_powers(nets, rules, order, channel, powers)
        best = np.where((gain > best_objective)[:, None], encode_schedule(radio, kept, level), best)
        best_objective = np.maximum(gain, best_objective)
        # Every env gets the same draws, so that its result does not depend on its batch.
        visit_order = np.tile(rng.permutation(order.shape[1]), (len(order), 1))
        start = np.tile(power * rng.random(order.shape[1]), (len(order), 1))
    return best


SCHEDULERS: dict[str, Scheduler] = {
    "all-on": schedule_strongest,
    "strongest": schedule_strongest,
    "flashlinq": schedule_flashlinq,
    "itlinq": schedule_itlinq,
    "itlinq+": schedule_itlinq_plus,
    "greedy": schedule_greedy,
    "fplinq": partial(schedule_fp, on_off=True),
    "fp": schedule_fp,
    "wmmse": schedule_fp,
}

TUNED: dict[str, dict[str, dict[str, Any]]] = {
    "adhoc": {
        "strongest": {"share": 0.35},
        "flashlinq": {"sir_db": 14},
        "itlinq": {"margin_db": 16, "eta": 0.6},
        "itlinq+": {"eta": 0.775},
        "greedy": {"least_gain": -0.5, "passes": 3},
        "fplinq": {"threshold": 0.1, "blind": False},
        "fp": {"threshold": 0.1, "blind": False},
        "fp-many-starts": {"threshold": 0.1, "blind": False},
    },
    "downlink": {
        "strongest": {"share": 0.7, "power": 0.2},
        "flashlinq": {"sir_db": 14, "trim": True, "power": 0.7},
        "itlinq": {"margin_db": 6, "eta": 0.6, "trim": True, "power": 0.3},
        "itlinq+": {"eta": 0.75, "trim": True, "power": 0.7},
        "greedy": {"passes": 3},
        "fplinq": {"warm": True, "threshold": 0, "passes": 3, "blind": False, "rounds": 10, "power": 0.3},
        "fp": {"warm": True, "threshold": 0, "passes": 3, "blind": False, "rounds": 10},
        "fplinq-delayed": {"warm": True, "threshold": 0, "passes": 3, "blind": False, "rounds": 10},
        "fp-delayed": {"warm": True, "threshold": 0, "passes": 3, "rounds": 10},
        "fp-many-starts": {"warm": True, "threshold": 0, "passes": 2, "blind": False, "rounds": 10},
    },
    "underlay": {
        "strongest": {"trim": True, "power": 0.06},
        "flashlinq": {"sir_db": 11, "trim": True, "power": 0.1},
        "itlinq": {"margin_db": 8, "eta": 0.3, "trim": True, "power": 0.06},
        "itlinq+": {"eta": 0.625, "trim": True, "power": 0.06},
        "greedy": {"passes": 3, "least_gain": 1.5},
        "fplinq": {"warm": True, "power": 0.03, "threshold": 0, "passes": 3},
        "fp": {"warm": True, "threshold": 0, "passes": 3, "blind": False, "rounds": 10},
        "fplinq-delayed": {"power": 0.03, "threshold": 0.75, "passes": 2, "rounds": 30},
        "fp-delayed": {"warm": True, "power": 0.03, "threshold": 0, "passes": 2, "blind": False, "rounds": 30},
        "fp-many-starts": {"warm": True, "threshold": 0, "passes": 2, "blind": False, "rounds": 10},
    },
}
"""By kind of network, from benchmarks/tune_centralised.py."""


def contender(name: str, delayed: bool = False, **parameters: Any) -> Contender:
    """Return a centralised baseline.

    Args:
        name: A key of `SCHEDULERS`, such as "itlinq".
        delayed: Whether it uses the last slot's gains instead of the next slot's. Default: False.
        **parameters: Keywords of that scheduler. The defaults are the published values.
    """
    schedule = partial(SCHEDULERS[name], **parameters)
    knows = _KNOWS_DELAYED if delayed else "everything"
    return make_central_contender(lambda radio: schedule(radio, compute_received_powers(radio, ALL, delayed)), knows)


def get_start_count(scenario: Scenario) -> int:
    """Return the start count of `fp-many-starts`: more where one solution serves a whole episode."""
    return 100 if is_static(scenario) else 10


def select_baselines(scenario: Scenario) -> dict[str, Contender]:
    """Return the centralised baselines that suit `scenario`, by name, with their tuned parameters."""
    if scenario.traffic:  # They would give channels to empty queues. The reference, max-weight, replaces them.
        return {}
    static = is_static(scenario)
    if not scenario.pairs_interfere:  # The assignment on the coming gains is the optimum itself.
        delayed = make_central_contender(lambda radio: find_best_assignment(radio, ALL, True).actions, _KNOWS_DELAYED)
        return {} if static else {"assignment-delayed": delayed}
    tuned = TUNED[get_network_kind(scenario)]
    baselines = {name: contender(name, **tuned.get(name, {})) for name in SCHEDULERS}
    baselines["wmmse"] = baselines["fp"]  # With single antennas they are the same iteration.
    if scenario.num_channels == 1 and scenario.min_pair_sinr_db is None and not scenario.cus_per_channel:
        for name, knows in ("all-on", "nothing"), ("strongest", "every link's own gain"):  # They read nothing else.
            baselines[name] = baselines[name]._replace(knows=knows)
    if not static:
        for name in "fplinq", "fp":
            baselines[f"{name}-delayed"] = contender(name, delayed=True, **tuned.get(f"{name}-delayed", tuned[name]))
        baselines["wmmse-delayed"] = baselines["fp-delayed"]
    if scenario.num_channels <= MAX_CHANNELS_FOR_MANY_STARTS:
        baselines["fp-many-starts"] = contender("fp", starts=get_start_count(scenario), **tuned["fp-many-starts"])
    if scenario.num_channels > MAX_CHANNELS_FOR_GREEDY:  # FP takes its channels from it.
        return {name: baselines[name] for name in baselines if not name.startswith(("greedy", "fp", "wmmse"))}
    return baselines
