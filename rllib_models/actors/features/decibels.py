"""The stateless features of `actor.features=decibels`: values in dB, centred on the default cell."""

import math

import torch
from torch import Tensor

from d2d_env.baselines.estimates import get_limits
from d2d_env.objectives import compute_marginal_utility, compute_utility
from d2d_env.observations import observation_layout
from d2d_env.observations.parts import DB_PER_UNIT, HIGH, LOW
from d2d_env.radio.link_model import compute_rate, compute_sinr
from d2d_env.scenario import Scenario
from rllib_models.actors.features.formulas import LIMIT
from rllib_models.actors.features.inputs import NEPERS_PER_UNIT, convert_to_linear

NAMES = ("pair_sinr", "cu_sinr", "bs_inr", "cu_snr", "is_previous_channel", "sinr_deficit", "occupancy")
_REPORT_NAMES = (
    "utility_at_max_power",
    "utility_at_mid_power",
    "utility_at_min_power",
    "regret",
    "rate",
    "is_previous_channel",
    "last_power",
    "cu_sinr",
    "bs_inr",
)

_UTILITY_SCALE = 3.0  # In bit/s/Hz. Most marginal utilities that affect a decision lie within this of zero.


def _add_noise(inr: Tensor) -> Tensor:
    """Convert INR to 1 + INR, both in observation units.

    torch's softplus rounds differently at the end of a batch, and probabilistic coding needs identical bits.
    """
    return (inr * NEPERS_PER_UNIT).exp_().add_(1).log_() / NEPERS_PER_UNIT


def encode_occupancy(shares: Tensor) -> Tensor:
    """Encode the mean action's fraction for each channel: −1 if free, 0.5 for one neighbour, up to 1.5 for more.

    The smallest non-zero fraction is assumed to be one neighbour, so the result does not depend on the number of pairs.
    """
    smallest = (shares + (shares == 0)).amin(dim=-1, keepdim=True)
    return (1.5 - smallest / shares).clamp_(min=-1)


class DecibelFeatures:
    """Maps observations (A, D) to features (F, A, I)."""

    memory_size = 0

    def __init__(self, scenario: Scenario, mean_field: bool) -> None:
        self._layout, self._channels = observation_layout(scenario, mean_field), scenario.num_channels
        self.names, self._has_cus = _REPORT_NAMES if scenario.observes_reports else NAMES, scenario.cus_per_channel > 0
        self._min_power = -math.log(scenario.level_weights[-1]) / NEPERS_PER_UNIT
        self._cap = HIGH if scenario.max_sinr_db is None else scenario.max_sinr_db / DB_PER_UNIT
        self._limits = get_limits(scenario)._replace(max_sinr=math.exp(self._cap * NEPERS_PER_UNIT))

    def __call__(self, obs: Tensor, state: None = None) -> tuple[Tensor, None, Tensor]:
        """Return the features, None for the filter state, and the continuation mask (A,)."""
        part = {name: obs[..., columns] for name, columns in self._layout.items()}
        previous, shares = part["last_channel"][..., : self._channels], part.get("mean_channel")
        if not self._has_cus:  # Substitute a CU that neither causes nor receives interference.
            part |= dict.fromkeys(["bs_inr", "cu_inr", "bs_interference"], torch.full_like(previous, LOW))
            part |= {"cu_sinr": torch.ones_like(previous)}
        power, cu_absent = part["last_power"].clamp(min=1e-9).log() / NEPERS_PER_UNIT, part["cu_sinr"] >= HIGH
        # On the previous channel, remove the pair's own interference from the CU's SINR.
        cu_snr = part["cu_sinr"] + previous * (_add_noise(part["bs_inr"] + power) * (1 - part["collision"]))
        # In the default cell, the pairs' SINRs, their INRs at the BS and the CUs' SINRs are about 25, 25 and 22 dB.
        # A CU is safe from about 10 dB, and an SINR deficit of 10 dB is too large for a fade.
        columns = {
            "cu_sinr": (cu_snr - (_add_noise(part["bs_inr"] + self._min_power) + 0.35)) * 3,
            "bs_inr": torch.where(cu_absent, -LIMIT, (part["bs_inr"] - 0.85) * 2),
            "cu_snr": (cu_snr - 0.75) * 2.5,
            "is_previous_channel": 2 * previous - 1,
            "occupancy": torch.zeros_like(previous)
            if shares is None
            else encode_occupancy(shares[..., : self._channels]),
        }
        if self.names == NAMES:
            pair_sinr = part["own_snr"] - _add_noise(part["cu_inr"])
            deficit = previous * ((pair_sinr + power).clamp_(max=self._cap) - part["last_sinr"])
            columns |= {"pair_sinr": (pair_sinr - 0.85) * 2.2, "sinr_deficit": 3 * deficit - 1}
        else:
            columns |= self._compute_report_features(part, previous, cu_absent)
        features = torch.stack([columns[name] for name in self.names]).clamp_(-LIMIT, LIMIT)
        return features, None, part["last_channel"].sum(dim=-1)

    def _compute_report_features(
        self, part: dict[str, Tensor], previous: Tensor, cu_absent: Tensor
    ) -> dict[str, Tensor]:
        """Compute the marginal utility at three powers, with the externality on the CU and the reporting pairs."""
        signal, others_inr, own_inr = (
            convert_to_linear(part[name]).unflatten(-1, (self._channels, -1))
            for name in ("report_snr", "report_inr", "report_harm")
        )
        pair_sinr = convert_to_linear(part["own_snr"] - _add_noise(part["interference"]))
        at_rx, at_bs = 1 + others_inr, 1 + convert_to_linear(part["bs_interference"])
        bs_inr, limits = convert_to_linear(part["bs_inr"]) * ~cu_absent, self._limits
        cu_snr = convert_to_linear(part["cu_sinr"]) * (at_bs + previous * bs_inr * part["last_power"])

        def sum_other_utilities(power: float) -> Tensor:
            total = compute_utility(compute_rate(compute_sinr(signal, power * own_inr, at_rx), limits)).sum(dim=-1)
            return total + compute_rate(compute_sinr(cu_snr, power * bs_inr, at_bs), limits) if self._has_cus else total

        def evaluate_power(power: float) -> Tensor:
            own = compute_utility(compute_rate(power * pair_sinr, limits))
            return compute_marginal_utility(own, sum_other_utilities(power), others_without)

        others_without, min_power = sum_other_utilities(0), math.exp(self._min_power * NEPERS_PER_UNIT)
        powers = 1, math.sqrt(min_power), min_power
        utilities = [evaluate_power(1)] * 3 if min_power == 1 else [evaluate_power(power) for power in powers]
        best = torch.stack(utilities).amax(dim=0)
        return {
            **{name: (value / _UTILITY_SCALE).asinh() for name, value in zip(self.names, utilities, strict=False)},
            "regret": ((best - best.amax(dim=-1, keepdim=True)) / _UTILITY_SCALE * 2).asinh() + 1,
            "rate": compute_rate(pair_sinr, limits) / _UTILITY_SCALE / 2 - 1,
            "last_power": 2 * previous * part["last_power"].sqrt() - 1,
        }
