"""Settings of the D2D actor and critic. This module imports neither torch nor numba."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, field_validator

from d2d_env.core.plugins import Plugin, is_import
from d2d_env.core.settings import Settings, SettingsError, suggest_name
from rllib_models.actors.features.names import Features
from rllib_models.spiking.settings import EventSettings, SpikingSettings

if TYPE_CHECKING:
    from d2d_env.scenario import Scenario

Widths = Annotated[tuple[Annotated[int, Field(ge=1, le=4096, strict=True)], ...], Field(max_length=16)]

type Architecture = Literal["event_driven", "population_coded", "mlp", "comparator_mlp", "custom"]

_DISPLAY_NAMES: dict[Architecture, str] = {
    "event_driven": "event-driven spiking network",
    "population_coded": "population-coded spiking network",
    "mlp": "MLP",
    "comparator_mlp": "comparator MLP",
    "custom": "custom network",
}
_DEFAULT_HIDDEN: dict[tuple[Architecture, str | None], tuple[int, ...]] = {
    ("event_driven", "per_channel"): (32,),
    ("population_coded", "per_channel"): (16,),
    ("population_coded", "flat"): (64,),
    ("mlp", "per_channel"): (16, 16),
    ("mlp", "flat"): (64, 64),
    ("comparator_mlp", "per_channel"): (16, 16),
}
_LOCAL_OBSERVATIONS = "local", "reports"

RENAMED_FEATURES = {
    "worth": "utility",
    "over_held": "advantage_over_current",
    "over_average": "advantage_over_mean",
    "usual_over_held": "long_term_advantage",
    "usual_regret": "long_term_regret",
    "loss_at_lowest": "loss_at_min_power",
    "loss_at_highest": "loss_at_max_power",
    "cu_strength": "cu_relative_snr",
    "cu_to_cap": "cu_snr_over_cap",
    "mine": "is_previous_channel",
    "busy": "occupancy",
    "unrest": "contention",
    "newness": "inverse_episode_age",
    "served": "success_rate",
    "doubt": "forecast_variance",
    "fleeting": "fading_decorrelation",
    "home": "is_last_transmit_channel",
    "usually_busy": "mean_occupancy",
}
"""The current name of each feature that config format 4 renamed. The most similar name is often another feature."""


def get_default_features(scenario: Scenario) -> tuple[str, ...]:
    """Return the names of all features, without the queue's if the scenario has no traffic."""
    return tuple(name for name in Features._fields if scenario.traffic or name not in ("backlog", "age"))


class ActorSettings(Settings):
    """The `actor` section of a config; docs/actor.md describes each field. `resolve` replaces None by a default."""

    kind: Literal["spiking", "mlp"] = "spiking"
    event_driven: bool | None = None
    network: Plugin | None = None
    form: Literal["per_channel", "flat"] | None = None
    shared: bool | None = None
    hidden: Widths | None = None
    features: Literal["decibels"] | tuple[str, ...] | None = None
    memory: bool | None = None
    event: EventSettings = EventSettings()
    spiking: SpikingSettings = SpikingSettings()
    spike_penalty: float = Field(0, ge=0)

    @field_validator("features")
    @classmethod
    def _check_features(cls, names: Any) -> Any:
        if isinstance(names, tuple):
            for name in names:
                if name in RENAMED_FEATURES:
                    renames = ", ".join(f"{old!r} to {new!r}" for old, new in RENAMED_FEATURES.items() if old in names)
                    raise ValueError(f"features were renamed; change {renames}")
                if name not in Features._fields:
                    raise ValueError(f"unknown feature {name!r}; {suggest_name(name, list(Features._fields))}")
            if not names or len(set(names)) < len(names):
                raise ValueError("name at least one feature, and each only once")
        return names

    @field_validator("network")
    @classmethod
    def _check_network(cls, name: Any) -> Any:
        if isinstance(name, str) and not is_import(name):
            raise ValueError(f"write path/file.py:Class or package.module:Class, not {name!r:.80}")
        return name

    @property
    def architecture(self) -> Architecture:
        """The network that `network`, `kind` and `event_driven` select, in resolved settings."""
        if self.network is not None:
            return "custom"
        if self.kind == "mlp":
            return "comparator_mlp" if self.event_driven else "mlp"
        return "event_driven" if self.event_driven else "population_coded"

    @property
    def is_spiking(self) -> bool:
        """Whether the network is one of the two spiking architectures."""
        return self.kind == "spiking" and self.network is None

    @property
    def description(self) -> str:
        """Resolved settings for display, such as "MLP (per channel, shared)"."""
        name = _DISPLAY_NAMES[self.architecture]
        if self.network is not None:
            name += f" {getattr(self.network, '__name__', self.network)}"
        return f"{name} ({'flat' if self.form == 'flat' else 'per channel'}, {'shared' if self.shared else 'per pair'})"

    def fill_defaults(self, scenario: Scenario, in_order: bool = True) -> Self:
        """Return an unchecked copy with a default for each None. No hyperparameter affects the architecture."""
        form = self.form or ("per_channel" if scenario.observation in _LOCAL_OBSERVATIONS else "flat")
        shared, event_driven, features = self.shared, self.event_driven, self.features
        if shared is None:
            shared = scenario.preset != "paper" or self.network is not None
        if event_driven is None:
            event_driven = self.is_spiking and form == "per_channel" and shared and in_order
        if features is None and form == "per_channel":
            features = get_default_features(scenario) if in_order else "decibels"  # These learn better without memory.
        memory = in_order and form == "per_channel" and features != "decibels" if self.memory is None else self.memory
        values = {"form": form, "shared": shared, "event_driven": event_driven, "features": features, "memory": memory}
        filled = self.model_copy(update=values)
        hidden = _DEFAULT_HIDDEN.get((filled.architecture, form)) if self.hidden is None else self.hidden
        return filled.model_copy(update={"hidden": hidden})

    def resolve(self, scenario: Scenario, in_order: bool = True) -> Self:
        """Fill in the defaults, and refuse a setting that does not fit the architecture or has no effect on it.

        `in_order` says whether the learner keeps slots in temporal order, as PPO does. Memory requires it.
        """
        actor = self.fill_defaults(scenario, in_order)
        if actor.form == "per_channel" and scenario.observation not in _LOCAL_OBSERVATIONS:
            raise SettingsError("actor.form=per_channel reads the local or reports observation; set actor.form=flat")
        if (actor.event_driven or actor.network) and not (actor.form == "per_channel" and actor.shared):
            key = "actor.network" if actor.network else "actor.event_driven"
            raise SettingsError(f"{key} needs actor.shared and actor.form=per_channel, on local or reports")
        if unused := actor._find_unused_settings():
            problem = f"has no effect on the {actor.description}; remove it, or"
            raise SettingsError("\n".join(f"{key} {problem} {remedy}" for key, remedy in unused.items()))
        if actor.architecture == "event_driven" and len(hidden := list(actor.hidden or ())) != 1:
            raise SettingsError(
                f"actor.hidden={hidden} does not fit the event-driven spiking network, which has one layer; give one "
                "width, or set actor.event_driven=false (population coding) or actor.kind=mlp"
            )
        if actor.memory and not (in_order and isinstance(actor.features, tuple)):
            raise SettingsError("actor.memory needs PPO, and a per-channel actor whose features are named")
        return actor

    def _find_unused_settings(self) -> dict[str, str]:
        """Map the dotted key of each changed setting without effect to its remedy. Defaults must be filled in."""
        architecture, spiking, is_custom = self.architecture, self.spiking, self.network is not None
        rules = [  # The settings or sections, whether they are unused, and the remedy. The first match counts.
            (
                ("kind", "event_driven", "hidden", "event", "spiking", "spike_penalty"),
                is_custom,
                "remove actor.network",
            ),
            (("features",), self.form == "flat", "set actor.form=per_channel"),
            (("spike_penalty", "event.leaky_share"), not self.is_spiking, "set actor.kind=spiking"),
            (("event",), not self.event_driven, "set actor.event_driven=true"),
            (("event.leaky_share",), not self.memory, "set actor.memory=true"),
            (("spiking",), architecture != "population_coded", "set actor.kind=spiking and actor.event_driven=false"),
            (("spiking.encoder_charge",), spiking.coding != "regular", "set actor.spiking.coding=regular"),
            (
                ("spiking.current_decay", "spiking.voltage_decay"),
                spiking.time_steps == 1,
                "set actor.spiking.time_steps above 1",
            ),
        ]
        defaults = _flatten_settings(ActorSettings(event_driven=False))
        unused: dict[str, str] = {}
        for key, value in _flatten_settings(self).items():
            for keys, is_unused, remedy in rules:
                if is_unused and value != defaults[key] and (key in keys or key.partition(".")[0] in keys):
                    unused.setdefault(f"actor.{key}", remedy)
        return unused


def _flatten_settings(settings: ActorSettings) -> dict[str, Any]:
    values = dict(settings)
    for section in "event", "spiking":
        values |= {f"{section}.{key}": value for key, value in values.pop(section)}
    return values


def drop_unused_actor_settings(
    values: Mapping[str, Any], scenario: Scenario, in_order: bool = True, keep: Collection[str] = ()
) -> dict[str, Any]:
    """Return a config's `actor` section without the settings that `resolve` would refuse as having no effect.

    `keep` holds the dotted keys of settings or sections that are never dropped, such as "actor.spiking.threshold".
    """
    result = dict(values)
    for key in ActorSettings.parse(values).fill_defaults(scenario, in_order)._find_unused_settings():
        if any(f"{key}.".startswith(f"{kept}.") for kept in keep):
            continue
        name, _, field = key.removeprefix("actor.").partition(".")
        if field:
            result[name] = {other: value for other, value in result[name].items() if other != field}
        else:
            del result[name]
    return result


class CriticSettings(Settings):
    """The `critic` section of a config: the hidden widths of a ReLU network."""

    hidden: Widths = (32, 32)
