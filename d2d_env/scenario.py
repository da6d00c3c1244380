"""`Scenario`: every setting of an env, composed of the parts in `d2d_env.settings`."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from pydantic import ValidationInfo, model_validator

from d2d_env.actions import ActionCodec
from d2d_env.core.plugins import is_import, is_user_function
from d2d_env.core.settings import SettingsError, is_count
from d2d_env.files.recordings import Recording, find_slot
from d2d_env.presets import PRESETS
from d2d_env.radio.pathloss_models import Link
from d2d_env.settings.agents import ActionSettings, ObservationSettings, RewardSettings, get_default_reward
from d2d_env.settings.budget import BudgetSettings
from d2d_env.settings.defaults import derive_defaults, derive_implied, fill_defaults, load_files, nest_traffic
from d2d_env.settings.layout import LayoutSettings
from d2d_env.settings.motion import MotionSettings
from d2d_env.settings.network import NetworkSettings
from d2d_env.settings.propagation import PropagationSettings
from d2d_env.settings.traffic import Traffic, TrafficSettings, check_deadline

MAX_LINKS = 50_000_000
"""The number of links that one env object may simulate over its whole batch. They peak at 4 to 6 GB."""

_JAKES_MEMORY_FACTOR = 8  # A link with Jakes fading takes up to this many times the memory of another link.
_VALUES_PER_LINK = 12  # A link takes the memory of this many stored values, such as delayed gains and queue entries.
_TYPICAL_RATE = 5  # In bit/s/Hz: about what a pair adds to the default cell in one slot.
_LENIENT = "lenient"  # The validation context in which inapplicable settings are accepted.


class Scenario(
    ActionSettings,
    RewardSettings,
    ObservationSettings,
    BudgetSettings,
    TrafficSettings,
    PropagationSettings,
    MotionSettings,
    LayoutSettings,
    NetworkSettings,  # Pydantic lists the fields of the last base first.
):
    """The immutable settings of one kind of network. Build it with `Scenario.parse(keywords)`.

    docs/settings.md gives each setting's unit and default, and when it applies. `preset` changes only the defaults of
    other settings. A setting that differs from its default and can have no effect raises a `SettingsError`.
    This class holds what spans several parts.
    """

    @model_validator(mode="wrap")
    @classmethod
    def _validate_parts(cls, values: Any, validate_fields: Any, info: ValidationInfo) -> Scenario:
        if not isinstance(values, Mapping):
            return validate_fields(values)
        scenario = validate_fields(fill_defaults(values))
        scenario.model_fields_set.intersection_update(values)  # The defaults of a preset or a file are not explicit.
        for part in _PARTS:
            part.check_consistency(scenario)
        scenario._check_size()
        if info.context != _LENIENT:
            if messages := scenario._find_ineffective_changes().values():
                raise ValueError("\n".join(messages))
            if "max_cycles" not in values:
                check_deadline(scenario)
        return scenario

    def replace(self, **changes: Any) -> Scenario:
        """Return a copy with some settings changed.

        Files and a list of power levels set the counts that they imply, and a new preset sets its defaults. An
        inherited value that the changes make inapplicable returns to its default.

        Args:
            **changes: Settings by name. `traffic` and `traffic.KEY` keep the traffic's other keys.

        Raises:
            SettingsError: If the result is invalid, or a setting in `changes` can have no effect.
        """
        changes = load_files(changes)
        stale = {key for implied in derive_implied(changes).values() for key in implied}
        if changes.get("tracks") is not None:
            stale.add("speed_kmh")
        if changes.get("preset", self.preset) != self.preset:
            stale |= PRESETS[self.preset].keys() | PRESETS.get(str(changes["preset"]), {}).keys()
        if self.reward == get_default_reward(self.traffic) and "reward" not in PRESETS[self.preset]:
            stale.add("reward")
        values = {key: value for key, value in self if key not in stale}
        values |= changes if "traffic" in stale else nest_traffic(changes, self.traffic)

        scenario = Scenario.parse(values, _LENIENT)
        if ineffective := scenario._find_ineffective_changes():
            traffic_changes = nest_traffic(changes, None)["traffic"] or {}
            explicit = {*changes, *(f"traffic.{key}" for key in traffic_changes)}
            explicit |= {key for key in ineffective if key.partition(".")[0] in changes.keys() - {"traffic"}}
            scenario = Scenario.parse(_remove_keys(dict(scenario), ineffective.keys() - explicit))
        if "max_cycles" not in changes and scenario.deadline_slots != self.deadline_slots:
            check_deadline(scenario)
        return scenario

    def find_inapplicable(self) -> dict[str, str]:
        """Return the settings that can have no effect in this scenario, each with the reason.

        A nested key has a dotted name, such as `traffic.packets_per_s`. The result is empty if the scenario calls a
        user's function other than a path loss, because that function may read any setting.
        """
        plugins = [self.access, self.drawn_layout, self.fading, self.observation, self.reward]
        if any(map(is_user_function, [*plugins, self.traffic and self.traffic.model])):
            return {}
        reasons: dict[str, str] = {}
        for part in _PARTS:
            for names, reason in part.list_inapplicable(self):
                reasons |= {name: reason for name in names if name not in reasons}
        return reasons

    def get_defaults(self) -> dict[str, Any]:
        """Return the value that each setting would have if it were omitted, given the preset and the files."""
        return _FIELD_DEFAULTS | derive_defaults(vars(self))

    def check_num_envs(self, num_envs: int) -> int:
        """Return `num_envs` as an int. Raises a `SettingsError` if it is no count, or the batch is too large."""
        limit = MAX_LINKS // self.load
        if not is_count(num_envs) or num_envs > limit:
            raise SettingsError(f"num_envs must be an integer from 1 to {limit:,} for this scenario, not {num_envs!r}")
        return int(num_envs)

    def _find_ineffective_changes(self) -> dict[str, str]:
        """Return an error message for each inapplicable setting that differs from its default."""
        defaults, messages = self.get_defaults(), {}
        defaults["traffic"] = Traffic.parse(defaults["traffic"] or {})
        for key, reason in self.find_inapplicable().items():
            if (value := _get_nested(vars(self), key)) != _get_nested(defaults, key):
                messages[key] = f"{key}={value!r:.80} has no effect: {reason}"
        return messages

    def _check_size(self) -> None:
        if self._queue_load > MAX_LINKS:
            queues = f"{self.num_pairs:,} queues whose packets may wait {self.max_wait_slots:,} slots"
            raise ValueError(f"{queues} are too large; shorten traffic.deadline_s or max_cycles")
        if self.load > MAX_LINKS:
            sizes = "csi_delay_slots, " * bool(self.csi_delay_slots) + "num_pairs, num_channels and num_base_stations"
            raise ValueError(f"{sizes} give the load of {self.load:,} links; the limit is {MAX_LINKS:,}")

    @property
    def load(self) -> int:
        """The memory of one env in links: the largest of its gains, pair matrix, observations and queues."""
        num_links = self.num_links
        gains = num_links * (_JAKES_MEMORY_FACTOR if self.fading == "jakes" else 1)
        gains += num_links * self.csi_delay_slots // _VALUES_PER_LINK
        matrix = self.num_pairs**2 * self.num_bands * self.pairs_interfere
        observations = self.num_pairs * self.num_channels * (self.num_reports if self.observes_reports else 1)
        return max(gains, matrix, observations, self._queue_load)

    @property
    def _queue_load(self) -> int:
        return (self.num_pairs + 2) * self.max_wait_slots // _VALUES_PER_LINK

    @property
    def imports(self) -> dict[str, str]:
        """The settings that name code to import. Building an env runs that code; validating a scenario does not."""
        settings: dict[str, Any] = dict(self) | ({"traffic.model": self.traffic.model} if self.traffic else {})
        return {key: value for key, value in settings.items() if is_import(value)}

    @property
    def codec(self) -> ActionCodec:
        """The conversion between flat actions and (channel, level index)."""
        return ActionCodec(self.num_channels, self.num_power_levels, self.allow_silence)

    @property
    def num_actions(self) -> int:
        """The number of flat actions of one pair."""
        return self.codec.num_actions

    @property
    def recording(self) -> Recording | None:
        """The gains or tracks from which episodes are sampled."""
        return self.gains or self.tracks

    @property
    def recorded_slots(self) -> float:
        """The length of the longest episode that fits in the recording. It is infinite without recorded times."""
        if self.recording is None or self.recording.span_s is None:
            return math.inf
        return int(find_slot(self.recording.span_s, self.slot_s)) + 1

    @property
    def drawn_layout(self) -> Any:
        """The layout that places the nodes, or None if a file does. Under `gains`, placeholders are drawn in cells."""
        if self.positions is not None or self.tracks is not None:
            return None
        return self.layout if self.gains is None else "cells"

    @property
    def pair_cells(self) -> np.ndarray:
        """The index of each pair's BS, shape (J,), or 0 without a BS. By default the cells get equal shares."""
        if self.given_positions is not None and self.num_base_stations > 1:
            return self.given_positions.get_pair_cells()
        if self.gains is not None and self.gains.serving_cells is not None:
            return self.gains.serving_cells
        return np.arange(self.num_pairs) * self.num_base_stations // self.num_pairs

    @property
    def mean_gains_vary(self) -> bool:
        """Whether the mean gains change within an episode, by movement or as a recorded time series."""
        return self.mobility if self.gains is None else self.gains.span_s is not None

    @property
    def pathloss_by_link(self) -> dict[Link, Any]:
        """The path-loss setting of each kind of path in the network. It is empty under `gains`."""
        bs: dict[Link, Any] = {"bs": self.bs_pathloss} if self.num_base_stations else {}
        d2d: dict[Link, Any] = {} if self.downlink else {"d2d": self.d2d_pathloss}
        return bs | d2d if self.gains is None else {}

    @property
    def shadowing_db_by_link(self) -> dict[Link, float]:
        """The standard deviation of the shadowing on each kind of path, in dB."""
        d2d_db = self.shadowing_db if self.d2d_shadowing_db is None else self.d2d_shadowing_db
        return {"bs": self.shadowing_db, "d2d": d2d_db}

    @property
    def has_shadowing(self) -> bool:
        """Whether any path in the network has shadowing."""
        return any(self.shadowing_db_by_link[link] for link in self.pathloss_by_link)

    @property
    def bits_per_rate(self) -> float:
        """The bits that a rate of 1 bit/s/Hz carries in one slot."""
        return float(self.bandwidth_hz * self.slot_s)

    @property
    def packets_per_slot(self) -> float:
        """The mean arrivals of one pair. It is 0 for a single payload, and nominal for a user's model."""
        return self.traffic.packets_per_s * self.slot_s if self.traffic and self.traffic.model != "payload" else 0

    @property
    def deadline_slots(self) -> int | None:
        """The number of whole slots before a packet's deadline, or None without one."""
        if self.traffic is None or self.traffic.deadline_s is None:
            return None
        return math.floor(min(self.traffic.deadline_s / self.slot_s, 1e18) * (1 + 1e-12))  # 0.3 / 0.1 is just under 3.

    @property
    def max_wait_slots(self) -> int:
        """The slots until the deadline or the end of the episode, whichever is first. It is 0 without traffic."""
        return min(self.deadline_slots or self.max_cycles, self.max_cycles) if self.traffic else 0

    @property
    def reward_unit_bits(self) -> float:
        """The bits that earn `delivery_reward`: a packet or a slot's mean arrivals, up to a typical slot's capacity.

        Sending a packet then pays at any load, and the rewards keep their scale.
        """
        packet_bits = self.traffic.packet_bits if self.traffic else math.inf
        return min(packet_bits * max(self.packets_per_slot, 1), _TYPICAL_RATE * self.bits_per_rate)


_PARTS: tuple[Any, ...] = Scenario.__bases__[::-1]
_FIELD_DEFAULTS = {name: field.default for name, field in Scenario.model_fields.items()}


def remove_inapplicable(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return scenario keywords without those that `Scenario.parse` would reject as having no effect.

    The episodes do not change. Files that `values` names are read.

    Raises:
        SettingsError: If `values` is invalid for another reason.
    """
    return _remove_keys(values, Scenario.parse(values, _LENIENT)._find_ineffective_changes())


def _get_nested(values: Mapping[str, Any], key: str) -> Any:
    name, _, nested_name = key.partition(".")
    if not nested_name:
        return values[name]
    return None if isinstance(values[name], str) else dict(values[name]).get(nested_name)


def _remove_keys(values: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    remaining = dict(values)
    for key in keys:
        remaining.pop(key, None)
        name, _, nested_name = key.partition(".")
        if isinstance(section := remaining.get(name), Mapping | Traffic):
            remaining[name] = _remove_keys(dict(section), [nested_name])
    return remaining
