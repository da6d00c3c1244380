"""The report of a run: one self-contained HTML page."""

import json
from base64 import b64encode
from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from rllib_models.plots import render_png
from rllib_models.tasks.base import Task
from rllib_models.training.metrics_log import read_metrics
from rllib_models.training.run_directory import RunDirectory, write_atomically

_TEMPLATES = Environment(
    loader=PackageLoader("rllib_models", "training"), autoescape=True, trim_blocks=True, undefined=StrictUndefined
)


def write_report(task: Task, run_directory: RunDirectory, policy: Any, results: Mapping[str, Any]) -> None:
    """Write evaluation.json, the figures, and report.html, which embeds them."""
    write_atomically(run_directory.evaluation_file, json.dumps(results, indent=1).encode())
    metrics = read_metrics(run_directory.path)
    about = ", ".join(filter(None, [task.config.algo.upper(), task.describe_actor(), f"seed {task.config.seed}"]))
    if len(metrics.get("steps", ())):
        about += f": {metrics['steps'][-1]:,.0f} steps in {metrics['elapsed_s'][-1]:,.0f} s"
    if origin := run_directory.read_origin():
        about += f", from the weights of {origin.get('run')}"
    figures, images = task.draw_figures(metrics, results, policy), {}
    for name in sorted(figures, key=task.figure_names.index):
        write_atomically(run_directory.path / f"{name}.png", image := render_png(figures[name]))
        images[name] = b64encode(image).decode()
    page = _TEMPLATES.get_template("report.html.jinja").render(
        title=run_directory.path.resolve().name,
        about=about,
        summary=task.summarize(results),
        images=images,
        config=run_directory.config_file.read_text("utf-8"),
    )
    # A file name that is not UTF-8 holds surrogates, which HTML writes as character references.
    write_atomically(run_directory.report_file, page.encode("utf-8", "xmlcharrefreplace"))


def evaluate_and_report(task: Task, run_directory: RunDirectory) -> dict[str, Any]:
    """Evaluate the stored weights, write the report, and return the results."""
    policy = task.load_policy(run_directory.read_weights())
    write_report(task, run_directory, policy, results := task.evaluate(policy, task.config.eval_episodes))
    return results
