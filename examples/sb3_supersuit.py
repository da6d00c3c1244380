"""Stable-Baselines3's stock PPO through SuperSuit, with one network shared by all pairs."""

from typing import Any

import numpy as np
import supersuit
from scoring import parse_arguments, report_score
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnvWrapper, VecNormalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from d2d_env import MeanActionWrapper, d2d_v0
from d2d_env.actions import flat_actions


class SeededAndTruncated(VecEnvWrapper):
    """Adds what SuperSuit's vector env lacks: a seed, a render mode, and the time-limit truncation flag."""

    venv: Any  # SuperSuit's wrapper, around its Gymnasium vector env.

    def seed(self, seed: int | None = None) -> list[int | None]:
        self.venv.venv.reset(seed=seed)  # Later resets continue this seed's sequence.
        return [seed] * self.num_envs

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name == "render_mode":  # Every wrapper above this one asks, VecVideoRecorder among them.
            return [self.venv.render_mode for _ in self._get_indices(indices)]
        return super().get_attr(attr_name, indices)

    def render(self, mode: str | None = None) -> np.ndarray | None:
        return self.venv.venv.render()  # The first cell.

    def reset(self) -> VecEnvObs:
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        obs, rewards, dones, infos = self.venv.step_wait()
        for index in np.flatnonzero(dones):
            infos[index]["TimeLimit.truncated"] = True
        return obs, rewards, dones, infos


def main() -> None:
    args = parse_arguments(__doc__)
    env = MeanActionWrapper(d2d_v0.parallel_env(action_mode="factored"))  # 31 + 30 logits, not 901.
    cells = supersuit.concat_vec_envs_v1(
        supersuit.pettingzoo_env_to_vec_env_v1(env), 32, base_class="stable_baselines3"
    )
    normalized = VecNormalize(SeededAndTruncated(cells), gamma=0.3)
    model = PPO(
        "MlpPolicy",
        normalized,
        learning_rate=lambda remaining: 3e-3 * remaining,
        n_steps=16,
        batch_size=1280,
        n_epochs=2,
        gamma=0.3,
        seed=args.seed,
        device="cpu",
    )
    model.learn(200_000 if args.quick else 1_500_000)

    def compute_actions(obs: np.ndarray) -> np.ndarray:
        actions, _ = model.predict(normalized.normalize_obs(obs.reshape(-1, obs.shape[2])))
        return flat_actions(env.unwrapped.scenario, actions.reshape(*obs.shape[:2], 2))

    report_score(compute_actions, args.quick)


if __name__ == "__main__":
    main()
