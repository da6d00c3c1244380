"""The neuron task: DQN on `NeuronBalance-v0`."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, ClassVar

import gymnasium
import numpy as np

from d2d_env.core.settings import SettingsError
from d2d_env.neuron.baselines import BASELINES
from d2d_env.neuron.evaluation import evaluate_baseline, evaluate_policy, group_by_start, summarize_episodes
from d2d_env.neuron.task_settings import BalanceSettings, TrackingSettings
from d2d_env.neuron.tracking_evaluation import (
    TrackingEvaluator,
    compute_mean_squared_errors,
    estimate_rms,
    summarize_trajectories,
)
from rllib_models.algorithms.dqn_policy import GreedyPolicy
from rllib_models.algorithms.trainer import Trainer, Weights
from rllib_models.tables import Quantity
from rllib_models.tasks.base import Summary, Task
from rllib_models.tasks.neuron_config import NeuronConfig
from rllib_models.tasks.neuron_tables import AGENT, summarize_balance, summarize_tracking

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ENV_ID = "d2d_env:NeuronBalance-v0"
NUM_SHOWN_EPISODES = 5  # As in the paper's tables.


class NeuronTask(Task[NeuronConfig]):
    """Control one neuron's input rates."""

    progress_metrics: ClassVar[dict[str, str]] = {"episode_return": "return {:.1f}", "loss": "loss {:.3g}"}
    headline: ClassVar[dict[str, Quantity]] = {
        "true_error": Quantity("True error (%)", "True error, %", ".2f", 100),
        "success_rate": Quantity("Episodes that end inside (%)", "Ends inside, %", ".0f", 100),
        "steps": Quantity("Steps of an episode", "Steps", ".1f"),
        "rate_error_hz": Quantity("RMS error of the true rate (Hz)", "Rate error, Hz", ".2f"),
        "voltage_error_mv": Quantity("RMS error of the true mean voltage (mV)", "Voltage error, mV", ".2f"),
    }
    figure_names = ("network", "tracking", "balance", "learning_curve", "inhibitory_rate", "voltage")

    def check_evaluation(self) -> None:
        env = self.config.test_env
        if isinstance(env, TrackingSettings):
            self._make_env()  # Refuses unreachable targets.
            return
        short = env.model_copy(update={"max_steps": min(2, env.max_steps)})
        for name in self.config.evaluation.baselines:
            try:
                evaluate_baseline(BASELINES[name], short, 1, true_duration_s=short.duration_s)
            except ValueError as error:
                raise SettingsError(f"the final evaluation cannot run the baseline {name!r}: {error}") from None

    def build_algorithm(self) -> Trainer:
        from rllib_models.algorithms.dqn import build_dqn

        return build_dqn(self.config, ENV_ID, self.config.env.dump_keywords())

    def load_policy(self, weights: Weights) -> GreedyPolicy:
        return GreedyPolicy(weights, self.config.network, self._make_env)

    def evaluate(self, policy: Any, num_episodes: int) -> dict[str, Any]:
        env = self.config.test_env
        if isinstance(env, TrackingSettings):
            return self._evaluate_tracking(env, policy, num_episodes)
        return self._evaluate_balance(env, policy, num_episodes)

    def summarize(self, results: Mapping[str, Any]) -> Summary:
        env = self.config.test_env
        return (
            summarize_tracking(env, results) if isinstance(env, TrackingSettings) else summarize_balance(env, results)
        )

    def get_policy_metrics(self, results: Mapping[str, Any]) -> dict[str, float | None]:
        return {key: value for key, value in results["controllers"][AGENT].items() if not key.endswith("_ci")}

    def draw_figures(self, metrics: Mapping[str, np.ndarray], results: Mapping, policy: Any) -> dict[str, Figure]:
        from rllib_models.tasks import neuron_figures

        env = self.config.env
        if isinstance(env, TrackingSettings):
            return neuron_figures.draw_tracking_figures(env, metrics, results)
        return neuron_figures.draw_balance_figures(env, self.config.network.hidden, metrics, results)

    def _evaluate_balance(self, test_env: BalanceSettings, policy: Any, num_episodes: int) -> dict[str, Any]:
        evaluation = self.config.evaluation
        env = test_env.model_copy(update={"start_inh_rate_hz": self.config.env.start_inh_rate_hz})
        protocol = num_episodes, evaluation.seed, evaluation.true_duration_s
        episodes = {AGENT: evaluate_policy(policy, test_env, *protocol)}
        episodes |= {name: evaluate_baseline(BASELINES[name], test_env, *protocol) for name in evaluation.baselines}
        by_start = group_by_start(env, episodes[AGENT] if test_env == env else evaluate_policy(policy, env, *protocol))
        return {
            "controllers": {name: summarize_episodes(env, group) for name, group in episodes.items()},
            "by_start": {name: summarize_episodes(env, group) for name, group in by_start.items()},
            "episodes": [asdict(episode) for episode in episodes[AGENT][:NUM_SHOWN_EPISODES]],
        }

    def _evaluate_tracking(self, env: TrackingSettings, policy: Any, num_episodes: int) -> dict[str, Any]:
        evaluation = self.config.evaluation
        evaluator = TrackingEvaluator(env, num_episodes, evaluation.seed, evaluation.true_duration_s)
        runs = {AGENT: evaluator.run_policy(policy)}
        for name in evaluation.baselines:
            key = repr((name, env, num_episodes, evaluation.seed, evaluation.true_duration_s))
            if key not in self.baseline_cache:
                self.baseline_cache[key] = evaluator.run_controller(name)
            runs[name] = self.baseline_cache[key]
        squares = {name: compute_mean_squared_errors(run)["rate_error_hz"] for name, run in runs.items()}
        return {
            "controllers": {name: summarize_trajectories(run) for name, run in runs.items()},
            "error_ratios": {name: estimate_rms(squares[AGENT], squares[name]) for name in evaluation.baselines},
            "first_episode": {name: {key: rows[0].tolist() for key, rows in run.items()} for name, run in runs.items()},
        }

    def _make_env(self, **overrides: Any) -> gymnasium.Env:
        return gymnasium.make(ENV_ID, **{**self.config.env.dump_keywords(), **overrides})
