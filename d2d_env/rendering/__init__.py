"""Pictures of a network: frames, a window, or a GIF. Needs the `render` extra, so import it only to draw."""

import os
from collections.abc import Iterator
from numbers import Integral
from pathlib import Path

import numpy as np

from d2d_env.baselines import Contender
from d2d_env.rendering.frames import Image, draw_frame
from d2d_env.scenario import Scenario

MAX_GIF_SLOTS = 1000

_FRAME_MS = 200


def _render_frames(
    contender: Contender, scenario: Scenario, seed: int, num_slots: int, title: str | None
) -> Iterator[Image.Image]:
    num_slots = int(min(num_slots, max(scenario.recorded_slots - 1, 1)))
    # One slot more than is drawn, or the env would begin a new episode before the last frame is drawn.
    env = contender.make_env(scenario.replace(max_cycles=num_slots + 1), 1)
    obs, _ = env.reset(seed)
    policy, rng = contender.on(env), np.random.default_rng(seed)
    state = policy.get_initial_state(1)
    palette = draw_frame(env.radio, title).quantize()  # With one palette, the file stores only what changes.
    for _ in range(num_slots):
        actions, state = policy.compute_actions(obs, state, rng)
        obs = env.step(actions)[0]
        yield draw_frame(env.radio, title).quantize(palette=palette, dither=Image.Dither.NONE)


def write_gif(
    contender: Contender,
    scenario: Scenario,
    path: str | os.PathLike[str],
    seed: int = 0,
    num_slots: int = 50,
    title: str | None = None,
) -> None:
    """Run one episode and write it as a looping GIF.

    Args:
        contender: A baseline, or `policy.contender()`.
        scenario: The network to simulate.
        path: The output file. It must end in .gif and must not exist.
        seed: The seed of the episode and of the contender's random numbers. Default: 0.
        num_slots: The number of frames, 1 to 1,000. A recording that ends sooner gives fewer. Default: 50.
        title: The heading of each frame. Default: None, for the kind of network.
    """
    if not isinstance(num_slots, Integral) or not 1 <= num_slots <= MAX_GIF_SLOTS:
        raise ValueError(f"a GIF holds 1 to {MAX_GIF_SLOTS:,} slots, not {num_slots!r}")
    target = Path(path).expanduser()
    if target.suffix.lower() != ".gif":
        raise ValueError(f"only GIF files are written, so {os.fspath(path)!r} must end in .gif")
    file = target.open("xb")
    try:
        with file:
            frames = _render_frames(contender, scenario, seed, num_slots, title)
            next(frames).save(file, "GIF", save_all=True, append_images=frames, duration=_FRAME_MS, loop=0)
    except BaseException:
        target.unlink()
        raise
