"""The FP and the random baseline of Nasir and Guo's table, for comparison with it. `d2d_env`'s own FP is stronger.

Arrays run over (drops, channels, links). Gains are received powers at full power over the noise, as [..., from, to].
"""

import numpy as np

ROUNDS = 100
EPSILON = 1e-150  # Keeps a link that has gone off from dividing 0 by 0.


def draw_random_actions(
    drops: int, links: int, channels: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Channels and powers (drops, links). Silence counts as one more channel."""
    return rng.integers(channels + 1, size=(drops, links)), rng.random((drops, links))


class Drops:
    """A batch of networks in one slot."""

    def __init__(self, gains: np.ndarray, cap: float) -> None:
        self.own, self.cap = np.diagonal(gains, axis1=2, axis2=3), cap
        self.gains, self.cross = gains, gains * (1 - np.eye(gains.shape[2]))

    def sum_interference(self, tx_power: np.ndarray) -> np.ndarray:
        """Interference and noise."""
        return 1 + (tx_power[..., None, :] @ self.cross)[..., 0, :]

    def compute_cost(self, prices: np.ndarray) -> np.ndarray:
        return (self.gains @ prices[..., None])[..., 0] + EPSILON

    def compute_channel_rates(self, tx_power: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return np.log2(1 + np.minimum(tx_power * self.own / noise, self.cap)).sum(axis=2)

    def compute_sum_rate(self, tx_power: np.ndarray) -> np.ndarray:
        return self.compute_channel_rates(tx_power, self.sum_interference(tx_power)).sum(axis=1)

    def create_uniform_start(self) -> tuple[np.ndarray, np.ndarray]:
        """Each link's shares of the channels, and its power."""
        return np.full(self.own.shape, 1 / self.own.shape[1]), np.ones_like(self.own[:, :1])

    def solve_relaxation(self) -> tuple[np.ndarray, np.ndarray]:
        """Each link splits one power over the channels. Stops once the sum rate moves by under 0.1%."""
        share, power = self.create_uniform_start()
        running, rate = np.ones((len(share), 1, 1), bool), np.zeros(len(share))
        for _ in range(ROUNDS):
            noise = self.sum_interference(share * power)
            total = noise + share * power * self.own
            weighted_gain = total / noise * self.own
            y = np.sqrt(weighted_gain * share * power) / total
            target = (y * np.sqrt(weighted_gain * share)).sum(1, keepdims=True) / self.compute_cost(share * y**2).sum(
                1, keepdims=True
            )
            power = np.where(running, np.minimum(target**2, 1), power)
            y = np.sqrt(weighted_gain * share * power) / (
                self.sum_interference(share * power) + share * power * self.own
            )
            # The multiplier of the shares' constraint is 0, as their root finder leaves it. Normalisation enforces it.
            target = (y * np.sqrt(weighted_gain * power) / (y**2 * self.own * power + 1e-20)) ** 2 + EPSILON
            share = np.where(running, target / target.sum(axis=1, keepdims=True), share)
            before, rate = rate, self.compute_sum_rate(share * power)
            running[abs(rate - before) <= 1e-3 * before] = False
            if not running.any():
                break
        return share, power

    def choose_channels(self, share: np.ndarray, power: np.ndarray) -> np.ndarray:
        """Each link in turn moves all its power to the channel that is best for the sum rate, until that converges."""
        tx_power, on, channels = share * power, np.zeros(share.shape, bool), np.arange(share.shape[1])
        running, rate = np.ones((len(share), 1), bool), np.zeros(len(share))
        for _ in range(ROUNDS):
            for j in range(tx_power.shape[2]):
                trial = tx_power.copy()
                trial[..., j] = 0
                noise = self.sum_interference(trial)
                without = self.compute_channel_rates(trial, noise)
                trial[..., j] = power[..., j]
                added = self.compute_channel_rates(trial, noise + power[..., [j]] * self.cross[:, :, j]) - without
                on[..., j] = np.where(running, channels == added.argmax(axis=1)[:, None], on[..., j])
                tx_power[..., j] = on[..., j] * power[..., j]
            before, rate = rate, self.compute_sum_rate(tx_power)
            running[abs(rate - before) <= 1e-3 * before] = False
            if not running.any():
                break
        return on

    def control_power(self, on: np.ndarray) -> np.ndarray:
        """FP from full power, with y found from the last round's γ. It stops once its surrogate stops rising."""
        power, running, value = on * 1.0, np.ones((*on.shape[:2], 1), bool), np.zeros(on.shape[:2])
        weight = 1 + power * self.own / self.sum_interference(power)
        for _ in range(ROUNDS):
            signal, noise = power * self.own, self.sum_interference(power)
            y, weight = np.sqrt(weight * signal) / (signal + noise), 1 + signal / noise
            power = np.where(running, np.minimum(y**2 * weight * self.own / self.compute_cost(y**2) ** 2, 1), power)
            signal = power * self.own
            before, value = (
                value,
                (2 * y * np.sqrt(weight * signal) - y**2 * (signal + self.sum_interference(power))).sum(axis=2),
            )
            running[value - before <= 1e-3] = False
            if not running.any():
                break
        return power

    def run_fp(self, relax: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Channels and powers (drops, links). Without `relax`, the channels are chosen at full power."""
        on = self.choose_channels(*(self.solve_relaxation() if relax else self.create_uniform_start()))
        return on.argmax(axis=1), self.control_power(on).sum(axis=1)
