"""Write docs/api.md from the docstrings of the public names: make docs"""

import inspect
import re
from annotationlib import Format
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import griffe

PUBLIC_NAMES = {
    "d2d_env": ["Scenario", "BatchedD2DEnv", "MeanActionWrapper"],
    "d2d_env.d2d_v0": ["parallel_env", "env"],
    "d2d_env.actions": ["flat_actions"],
    "d2d_env.observations": ["observation_layout", "local_layout"],
    "d2d_env.policy": ["Policy"],
    "d2d_env.radio.slot": ["Slot"],
    "d2d_env.baselines": ["baselines_for", "Contender"],
    "d2d_env.metrics": ["evaluate", "record"],
    "d2d_env.rendering": ["write_gif"],
    "d2d_env.neuron": ["NeuronBalanceEnv", "firing_rate_hz", "simulate_batch", "voltage_trace"],
    "rllib_models": ["load_policy"],
    "rllib_models.policy": ["D2DPolicy"],
    "rllib_models.energy": ["measure_energy"],
    "rllib_models.training.cluster": ["ray_session"],
    "rllib_models.algorithms.model_v2": ["D2DModel"],
    "rllib_models.algorithms.rl_module": ["D2DModule"],
}
API_FILE = Path(__file__).with_name("api.md")


def format_docstring(text: str) -> Iterator[str]:
    """The paragraphs of a Google-style docstring, in Markdown."""
    for section in griffe.Docstring(text).parse("google", warnings=False, returns_named_value=False):
        if isinstance(section.value, str):
            yield section.value
        elif section.kind in ("parameters", "other parameters", "attributes"):
            yield f"{section.kind.value.capitalize()}:"
            yield "\n".join(f"- `{item.name}`: {' '.join(item.description.split())}" for item in section.value)
        elif section.kind == "raises":
            yield from (f"Raises `{item.annotation}`: {' '.join(item.description.split())}" for item in section.value)
        else:
            yield f"{section.kind.value.capitalize()}: {' '.join(item.description for item in section.value)}"


def format_signature(name: str, target: object) -> str:
    """The call's parameters and defaults. Types, units and shapes are in the docstring."""
    annotated = inspect.signature(target, annotation_format=Format.STRING)
    parameters = [one for one in annotated.parameters.values() if one.name not in ("self", "cls")]
    signature = inspect.Signature([one.replace(annotation=one.empty) for one in parameters])
    return name + re.sub(r"<function .*? at 0x\w+>", "...", str(signature))


def format_entry(name: str, target: object, level: int) -> Iterator[str]:
    """A function, or a class with its own documented methods."""
    is_settings = hasattr(target, "model_fields")
    yield f"{'#' * level} `{f'{name}(**settings)' if is_settings else format_signature(name, target)}`"
    yield from format_docstring(target.__doc__)
    for member_name, member in vars(target).items() if inspect.isclass(target) else ():
        if inspect.isfunction(member) and member.__doc__ and not re.match("_(?!_call__)", member_name):
            yield from format_entry(member_name, member, level + 1)


def format_reference() -> str:
    """The text of docs/api.md."""
    paragraphs = [
        "# API reference",
        "`make docs` generates this page from the docstrings. B is the number of envs, J of pairs, I of channels, and "
        "K of CUs on a channel. [Settings](settings.md) lists the scenario's keywords.",
    ]
    for module, names in PUBLIC_NAMES.items():
        paragraphs.append(f"## `{module}`")
        for name in names:
            paragraphs += format_entry(name, getattr(import_module(module), name), 3)
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    API_FILE.write_text(format_reference(), "utf-8")
