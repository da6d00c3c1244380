"""The named features, which use the scenario's link model: `formulas.py`, applied to observations."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from d2d_env.baselines.estimates import select_spaced_levels
from d2d_env.core.units import DB_PER_NEPER
from d2d_env.observations import observation_layout
from d2d_env.observations.parts import HIGH, LOW
from d2d_env.radio.budget import compute_budget_constants
from d2d_env.radio.fading import compute_power_correlation
from d2d_env.scenario import Scenario
from rllib_models.actors.features import formulas
from rllib_models.actors.features.filter_state import FilterState, update_filter_state
from rllib_models.actors.features.inputs import (
    MEASUREMENTS,
    NEPERS_PER_UNIT,
    FeatureParameters,
    convert_to_linear,
    get_continuation_mask,
)
from rllib_models.actors.features.kernel import FLOOR, ZERO, write_features
from rllib_models.actors.features.names import Features

_RAYLEIGH_VARIANCE = math.pi**2 / 6  # Of the logarithm of a gain.
_NUM_CANDIDATE_LEVELS = 7  # The utility is flat around its maximum, so a few levels, even in dB, come close.


def build_feature_parameters(scenario: Scenario) -> FeatureParameters:
    """Build the parameters. The forecast variances are larger under sharing, where co-channel pairs change."""
    budget, has_collisions = compute_budget_constants(scenario), not scenario.pairs_interfere
    correlation, error_variance = compute_power_correlation(scenario), (scenario.csi_error_db / DB_PER_NEPER) ** 2
    delay, unit_rate = scenario.csi_delay_slots, scenario.reward_unit_bits / scenario.bits_per_rate
    return FeatureParameters(
        max_sinr=min(budget["max_sinr"], math.exp(HIGH * NEPERS_PER_UNIT)),
        inverse_gap=budget["inverse_gap"],
        min_pair_sinr=budget["min_pair_sinr"],
        min_cu_sinr=budget["min_cu_sinr"],
        has_cus=float(scenario.cus_per_channel > 0),
        has_collisions=float(has_collisions),
        measures_pairs=float(scenario.observes_reports),
        fading_variance=_RAYLEIGH_VARIANCE * bool(scenario.fading),
        fading_correlation=correlation ** (1 + delay),
        error_variance=error_variance,
        cu_variance=(0.01 if has_collisions else 0.3) + error_variance,
        pair_variance=(0.002 if has_collisions else 0.3) + 2 * error_variance + 4 * (1 - correlation**delay),
        has_traffic=float(scenario.traffic is not None),
        reward_per_rate=scenario.delivery_reward / unit_rate,
        delay_penalty=scenario.delay_penalty,
        unit_rate=unit_rate,
    )


def _find_columns(scenario: Scenario, mean_field: bool) -> np.ndarray:
    """For each row of the measurements, find its first column in the observation and the stride between channels."""
    layout = observation_layout(scenario, mean_field)
    layout = {"interference": layout["cu_inr"]} | layout
    columns = {name: (at.start, int(at.stop - at.start > 1)) for name, at in layout.items() if at.stop > at.start}
    columns |= {"last_silent": (layout["last_channel"].stop - 1, 0)}
    rows = [columns.get(name, (ZERO if name in ("mean_channel", "queue_age") else FLOOR, 0)) for name in MEASUREMENTS]
    for n in range(scenario.num_reports * scenario.observes_reports):
        rows += [(layout[name].start + n, scenario.num_reports) for name in ("report_snr", "report_inr", "report_harm")]
    return np.array(rows)


class PhysicalFeatures:
    """Maps observations (A, D) to the features `names`, (F, A, I)."""

    memory_size = len(FilterState._fields)

    def __init__(self, scenario: Scenario, mean_field: bool, names: Sequence[str]) -> None:
        self.names, self._channels = tuple(names), scenario.num_channels
        self._params = build_feature_parameters(scenario)
        self._columns, self._raw_params = _find_columns(scenario, mean_field), np.array(self._params)
        self._indices = np.array([Features._fields.index(name) for name in names])
        weights, levels = scenario.level_weights, select_spaced_levels(scenario, _NUM_CANDIDATE_LEVELS)
        positions = 2 * np.log(weights[levels]) / max(math.log(weights[-1]), 1e-9) - 1
        self._levels = np.stack([scenario.level_shares[levels], positions], axis=1)

    def __call__(self, obs: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """Return the features, the new filter state (`memory_size`, A, I) and the continuation mask (A,)."""
        if not obs.is_cpu or obs.dtype != torch.float32 or torch.compiler.is_compiling():
            return self.compute_in_torch(obs, state)
        arrays = self.compute_in_numpy(obs.detach().contiguous().numpy(), None if state is None else state.numpy())
        return torch.from_numpy(arrays[0]), torch.from_numpy(arrays[1]), torch.from_numpy(arrays[2])

    def compute_in_numpy(self, obs: np.ndarray, state: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Compute `__call__`'s results with the kernel, for contiguous float32 arrays."""
        size, count = len(obs) * self._channels, len(self.names)
        old = np.zeros((self.memory_size, size), np.float32) if state is None else state.reshape(-1, size)
        new, out, mask = np.empty_like(old), np.empty((count, size), np.float32), np.empty(len(obs), np.float32)
        write_features(obs, self._columns, self._raw_params, self._levels, self._indices, old, new, out, mask)
        return out.reshape(count, -1, self._channels), new.reshape(self.memory_size, -1, self._channels), mask

    def compute_in_torch(self, obs: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Compute `__call__`'s results on any device, and under `torch.export`."""
        columns = (self._columns[:, :1] + self._columns[:, 1:] * np.arange(self._channels)).tolist()
        padded = pad(pad(obs, (0, 1), value=LOW), (0, 1))  # The columns FLOOR and ZERO.
        inputs, params = padded[:, torch.tensor(columns, device=obs.device)].transpose(0, 1), self._params
        old = FilterState(*([torch.zeros_like(inputs[0])] * self.memory_size if state is None else state.unbind()))
        new, reports = update_filter_state(inputs, old, params), convert_to_linear(inputs[len(MEASUREMENTS) :])
        levels = self._levels.tolist()
        estimate = formulas.evaluate_power_levels(inputs, reports, len(reports) // 3, old, new, levels, params)
        mean, peak = formulas.compute_pooling_inputs(inputs, estimate, params)
        mean = formulas.MeanPooled(*(values.mean(dim=-1, keepdim=True).expand_as(values) for values in mean))
        peak = formulas.MaxPooled(*(values.amax(dim=-1, keepdim=True).expand_as(values) for values in peak))
        features = formulas.compute_features(inputs, estimate, mean, peak, self._channels, params)
        selected = torch.stack([getattr(features, name) for name in self.names])
        return selected, torch.stack(new), get_continuation_mask(inputs)[:, 0]
