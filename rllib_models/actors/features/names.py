"""The names of the features, as configs store them. Importing this module loads neither numba nor torch."""

from typing import Any, NamedTuple


class Features(NamedTuple):
    """One value for each feature of a channel. docs/actor.md describes them."""

    utility: Any
    advantage_over_current: Any
    regret: Any
    advantage_over_mean: Any
    long_term_advantage: Any
    long_term_regret: Any
    level: Any
    loss_at_min_power: Any
    loss_at_max_power: Any
    rate: Any
    cu_margin: Any
    cu_relative_snr: Any
    cu_snr_over_cap: Any
    bs_inr: Any
    is_previous_channel: Any
    last_power: Any
    occupancy: Any
    load: Any
    contention: Any
    inverse_episode_age: Any
    success_rate: Any
    forecast_variance: Any
    fading_decorrelation: Any
    access: Any
    is_last_transmit_channel: Any
    mean_occupancy: Any
    backlog: Any
    age: Any
