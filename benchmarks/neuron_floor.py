"""The least rate error that any controller can reach in the conductance preset: python benchmarks/neuron_floor.py

The model-based filter is given the exact hidden factor of each finished measurement. Its remaining error comes from the
next step's drift and jump, which nothing predicts, and from the resolution of its grids.
"""

import numpy as np
from timing import print_table

from d2d_env.neuron.controllers import ModelFilter
from d2d_env.neuron.task_settings import TrackingSettings
from d2d_env.neuron.tracking import Measurement
from d2d_env.neuron.tracking_evaluation import TrackingEvaluator, compute_mean_squared_errors, estimate_rms
from rllib_models.tables import format_with_interval


def main() -> None:
    settings = TrackingSettings.parse({})
    evaluator = TrackingEvaluator(settings)
    pi_run = evaluator.run_controller("PI")
    factors = iter((pi_run["exc_rate_hz"] / pi_run["set_exc_rate_hz"])[:, :-1].ravel())

    class NoiselessFilter(ModelFilter):
        def _compute_likelihood(self, measurement: Measurement) -> np.ndarray:
            distances = np.abs(self._factors - next(factors))
            return distances == distances.min()

    runs = {"PI": pi_run, "Noiseless filter": evaluator.run_controller(NoiselessFilter(settings, evaluator.table))}
    squares = {name: compute_mean_squared_errors(run)["rate_error_hz"] for name, run in runs.items()}
    print_table(
        ["Controller", "RMS rate error (Hz)", "Over PI's"],
        [
            (
                name,
                format_with_interval(*estimate_rms(values), ".2f"),
                format_with_interval(*estimate_rms(values, squares["PI"]), ".3f"),
            )
            for name, values in squares.items()
        ],
    )


if __name__ == "__main__":
    main()
