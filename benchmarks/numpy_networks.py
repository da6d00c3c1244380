"""The `adhoc` and `multicell` presets in well-vectorised NumPy, as a peer for speed.

It does what a batched step does: fading, SINRs, each link's marginal reward, and the `reports` observation, in float32
wherever that is accurate enough. It takes its mean gains from the real env, so that the two can be checked against each
other, and so it does none of the work of a reset.
"""

import numpy as np
from scipy.special import j0

from d2d_env import BatchedD2DEnv


def _convert_to_units(ratio: np.ndarray) -> np.ndarray:
    return np.clip(np.log10(np.maximum(ratio, np.float32(1e-9))) / 3, -2, 4)


class NumPyNetworks:
    """B networks without CUs."""

    def __init__(self, env: BatchedD2DEnv) -> None:
        self.s = s = env.scenario
        static_env = BatchedD2DEnv(env.num_envs, **dict(s.replace(fading=False)))
        static_env.reset(0)
        full = 10 ** ((s.max_power_dbm - s.noise_dbm) / 10)
        self.senders = s.pair_cells if s.downlink else np.arange(s.num_pairs)
        unique_senders = np.unique(self.senders, return_index=True)[1]
        cross = static_env.radio.get_blocks().cross[:, :, unique_senders].transpose(0, 3, 1, 2)
        self.mean = np.ascontiguousarray(cross * full, np.float32)  # (B, I, receiver, sender)
        self.rng = np.random.Generator(np.random.SFC64(0))
        self.rho = np.float32(j0(2 * np.pi * s.speed_kmh / 3.6 * s.carrier_ghz / 0.2998 * s.slot_s))
        self.h = self.rng.standard_normal((2, *self.mean.shape), np.float32)
        self.snr, self.gap, self.cap = (
            self._update_fading(),
            10 ** (s.snr_gap_db / 10),
            10 ** ((s.max_sinr_db or 300) / 10),
        )

    def _update_fading(self) -> np.ndarray:
        """(B, I, receiver, transmitter) index full power."""
        if not self.s.fading:
            return self.mean if not self.s.downlink else self.mean[..., self.senders]
        self.h *= self.rho
        self.h += np.sqrt(1 - self.rho**2) * self.rng.standard_normal(self.h.shape, np.float32)
        return (self.mean * (self.h[0] ** 2 + self.h[1] ** 2) / 2)[..., self.senders]

    def _compute_rate(self, signal: np.ndarray, interference: np.ndarray) -> np.ndarray:
        return np.log2(1 + np.minimum(signal / (1 + interference), self.cap) / self.gap)

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Observations and rewards."""
        s, snr, pair = self.s, self.snr, np.arange(self.s.num_pairs)
        env = np.arange(len(actions))[:, None]
        channel, level = np.divmod(actions, s.num_power_levels)
        on, band = channel < s.num_channels, np.minimum(channel, s.num_channels - 1)
        share = (on * (level + 1) / s.num_power_levels).astype(np.float32)
        chosen = channel[:, None] == np.arange(s.num_channels + 1)[:, None]  # (B, I + 1, J)
        # At each receiver, on its own channel, from each transmitter: (B, victim, source).
        added = snr[env, band, pair]
        signal = share * added[:, pair, pair]
        added[:, pair, pair] = 0
        terms = (added * (share[:, None] * (channel[:, None] == channel[..., None]))).astype(np.float64)
        total = terms.sum(axis=2)
        others = (total[..., None] - terms).astype(np.float32)  # The subtraction needs float64.
        total = total.astype(np.float32)
        rate = self._compute_rate(signal, total)
        rewards = rate - (self._compute_rate(signal[..., None], others) - rate[..., None]).sum(axis=1)

        measured = (snr @ (chosen[:, :-1] * share[:, None])[..., None])[..., 0]  # (B, I, J)
        measured = np.where(chosen[:, :-1], total[:, None], measured)
        scaled_signal, floor = signal[..., None] / np.float32(self.gap), 1 + others
        harm = (scaled_signal / floor * added / (floor + added + scaled_signal)).transpose(
            0, 2, 1
        )  # (B, source, victim)
        harm = harm[:, :, None] * chosen[:, None, :-1]  # (B, source, I, victim)
        # Sorting whole rows is faster here than partitioning them, which has no fast path for indices.
        victims = np.argsort(-harm, axis=-1)[..., : s.num_reports]
        valid = np.take_along_axis(harm, victims, axis=-1) > 0
        index = env[..., None, None], victims, pair[:, None, None]
        reports = [
            (values * valid).reshape(*actions.shape, -1) for values in (signal[index[:2]], others[index], added[index])
        ]

        self.snr = self._update_fading()
        own = self.snr[:, :, pair, pair].transpose(0, 2, 1)
        sinr = np.maximum(_convert_to_units(np.minimum(signal / (1 + total), self.cap)), -1)
        flags = np.stack([share, on, np.zeros_like(on)], axis=-1, dtype=np.float32)
        last = [_convert_to_units(own), sinr[..., None], chosen.transpose(0, 2, 1), flags]
        report_parts = _convert_to_units(np.concatenate([measured.transpose(0, 2, 1), *reports], axis=-1))
        return np.concatenate([*last, report_parts], axis=-1, dtype=np.float32), rewards
