"""Frames, the window and GIFs, checked by their pixels."""

import copy
import subprocess
import sys

import matplotlib
import numpy as np
import pytest
from env_cases import GRID
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from PIL import Image, ImageSequence

from d2d_env import MeanActionWrapper, Scenario, d2d_v0
from d2d_env.baselines import BASELINES, Contender
from d2d_env.rendering import write_gif
from d2d_env.rendering.frames import BORDER, HEIGHT, RED, WIDTH, get_channel_color

# Pair 0 is in the north-east, and pair 1 in the south-west. Pair 2, in the south-east, is too long to succeed.
POSITIONS = {
    "cu": [(-40, 40), (-60, 30), (-30, 60)],
    "tx": [(300, 300), (-300, -300), (100, -400)],
    "rx": [(315, 300), (-315, -300), (400, -100)],
}
NORTH_EAST, SOUTH_WEST, SOUTH_EAST = np.s_[:200, 320:520], np.s_[320:, :200], np.s_[290:, 290:520]
SILENT = 90


def render_after_step(*actions):
    env = d2d_v0.parallel_env(render_mode="rgb_array", positions=POSITIONS, fading=False, shadowing_db=0)
    env.reset(seed=0)
    infos = env.step(dict(zip(env.agents, actions, strict=True)))[4]
    return env.render(), [(info["success"], info["collision"]) for info in infos.values()]


def count_pixels(pixels, color):
    return (pixels == color).all(axis=-1).sum()


def count_strip_pixels(frame, color):
    return [count_pixels(column, color) for column in np.array_split(frame[350:477, 540:860], 3, axis=1)]


def test_links_are_drawn_at_their_positions_in_channel_color():
    frame, outcomes = render_after_step(0, 60, SILENT)
    assert outcomes == [(True, False), (True, False), (False, False)]
    for region, channel in (NORTH_EAST, 0), (SOUTH_WEST, 2):
        assert [count_pixels(frame[region], get_channel_color(i)) > 20 for i in range(3)] == [
            i == channel for i in range(3)
        ]
    assert count_pixels(frame[:, :520], RED) == 0
    assert [count_strip_pixels(frame, get_channel_color(i))[i] > 0 for i in range(3)] == [True, False, True]


def test_map_and_strip_mark_collisions_and_failures():
    frame, outcomes = render_after_step(30, 30, SILENT)
    assert outcomes == [(False, True), (False, True), (False, False)]
    assert [count_pixels(frame[region], RED) > 0 for region in (NORTH_EAST, SOUTH_WEST, SOUTH_EAST)] == [
        True,
        True,
        False,
    ]
    two_collided = count_strip_pixels(frame, RED)
    assert two_collided[0] == two_collided[2] == 0
    assert count_strip_pixels(render_after_step(30, 30, 30)[0], RED)[1] == pytest.approx(
        1.5 * two_collided[1], rel=0.05
    )

    frame, outcomes = render_after_step(0, SILENT, 60)
    assert outcomes == [(True, False), (False, False), (False, False)]
    assert [count_pixels(frame[region], RED) > 0 for region in (NORTH_EAST, SOUTH_WEST, SOUTH_EAST)] == [
        False,
        False,
        True,
    ]


def test_wrapper_aec_env_and_copy_render_same_frame():
    plain = d2d_v0.parallel_env(render_mode="rgb_array", num_pairs=2)
    wrapped, aec = MeanActionWrapper(copy.deepcopy(plain)), d2d_v0.env(render_mode="rgb_array", num_pairs=2)
    for env in plain, wrapped, aec:
        env.reset(seed=3)
        assert env.render_mode == "rgb_array"
        assert "rgb_array" in env.metadata["render_modes"]
    before = plain.render()
    for env in plain, wrapped:
        env.step({"pair_0": 5, "pair_1": 70})
    aec.step(5)
    aec.step(70)
    assert not np.array_equal(before, plain.render())
    for env in wrapped, aec, copy.deepcopy(wrapped):
        assert np.array_equal(env.render(), plain.render())


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    num_pairs=st.sampled_from([1, 7, 400]),
    num_channels=st.sampled_from([1, 30, 700]),
    cell_radius_m=st.sampled_from([35, 500, 100_000]),
    access=st.sampled_from(["collision", "sharing"]),
    mobility=st.booleans(),
)
def test_frame_size_is_constant(**scenario):
    env = d2d_v0.parallel_env(render_mode="rgb_array", **scenario)
    env.reset(seed=0)
    env.step(dict(zip(env.agents, np.random.default_rng(0).integers(31, size=env.num_agents), strict=True)))
    frame = env.render()
    assert (frame.shape, frame.dtype, frame.flags.writeable) == ((HEIGHT, WIDTH, 3), np.uint8, True)


@pytest.mark.filterwarnings("ignore:.*non-interactive")
def test_window_updates_on_step_and_closes():
    matplotlib.use("agg")
    human, array = (MeanActionWrapper(d2d_v0.parallel_env(render_mode=mode)) for mode in ("human", "rgb_array"))
    for env in human, array:
        env.reset(seed=0)
        env.step(dict.fromkeys(env.agents, 0))
    (number,) = pyplot.get_fignums()
    assert np.array_equal(pyplot.figure(number).images[0].get_array(), array.render())
    human.close()
    assert pyplot.get_fignums() == []


@pytest.mark.parametrize("name", ["adhoc", "multicell", "seven cells", "no base station", "own parts"])
def test_all_receivers_are_inside_map(name):
    env = d2d_v0.parallel_env(render_mode="rgb_array", **GRID[name])
    env.reset(seed=0)
    before, receivers = env.render(), env.radio.topology.nodes_by_kind_m.rx[0].copy()
    for j in range(len(receivers)):
        env.radio.topology.nodes_m = env.radio.topology.nodes_m.copy()
        env.radio.topology.nodes_by_kind_m.rx[0] = receivers * (1 - 0.3 * (np.arange(len(receivers)) == j))
        changed = (env.render() != before).any(axis=(0, 2))
        assert changed[:520].any()
        assert not changed[520:].any()


def test_render_without_reset_or_mode_is_reported():
    with pytest.raises(RuntimeError, match=r"call reset\(\) before render"):
        d2d_v0.parallel_env(render_mode="rgb_array").render()
    with pytest.warns(UserWarning, match="without a render_mode"):
        assert d2d_v0.parallel_env().render() is None


def test_only_rendering_requires_render_extra():
    code = "import sys; sys.modules.update(PIL=None, matplotlib=None); from d2d_env import d2d_v0\n"
    code += "env = d2d_v0.parallel_env(render_mode='rgb_array'); env.reset(); print('running'); env.render()"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert result.stdout == "running\n"
    assert "the extra [render]" in result.stderr.splitlines()[-1]


def test_gif_contains_episode_frames(tmp_path):
    played = []

    def act(obs, env, rng):
        played.append(BASELINES["keep-mean-action"].on(env).compute_actions(obs, None, rng)[0])
        return played[-1]

    env = d2d_v0.parallel_env(render_mode="rgb_array", max_cycles=4)
    write_gif(Contender(act, mean_field=True), env.scenario, tmp_path / "cell.gif", seed=5, num_slots=4)
    with Image.open(tmp_path / "cell.gif") as gif:
        frames = [np.array(frame.convert("RGB"), int) for frame in ImageSequence.Iterator(gif)]
    assert len(frames) == 4
    env.reset(seed=5)
    for frame, actions in zip(frames, played, strict=True):
        env.step(dict(zip(env.agents, actions[0], strict=True)))
        assert np.abs(frame - env.render()).max() < 80  # What 256 colours cost.


def test_write_gif_never_overwrites_and_cleans_up_on_error(tmp_path):
    scenario, path = Scenario.parse({}), tmp_path / "cell.gif"
    with pytest.raises(ValueError, match="1 to 1,000 slots"):
        write_gif(BASELINES["random"], scenario, path, num_slots=10**6)
    with pytest.raises(ValueError, match="outside"):
        write_gif(Contender(lambda obs, env, rng: np.full((1, 10), -1)), scenario, path)
    with pytest.raises(ValueError, match=r"must end in \.gif"):
        write_gif(BASELINES["random"], scenario, tmp_path / "cell.mp4")
    assert not list(tmp_path.iterdir())
    path.write_text("mine")
    with pytest.raises(FileExistsError):
        write_gif(BASELINES["random"], scenario, path)
    assert path.read_text() == "mine"


def test_absent_pairs_are_hidden_and_gif_ends_with_recording(tmp_path):
    permanent, late = "{t},tx,0,300,300\n{t},rx,0,280,300\n", "{t},tx,1,-300,-300\n{t},rx,1,-280,-300\n"
    rows = [permanent.format(t=0), permanent.format(t=4), late.format(t=2), late.format(t=4)]
    (tmp_path / "walk.csv").write_text("time_s,role,id,x_m,y_m\n" + "".join(rows))
    env = d2d_v0.parallel_env(render_mode="rgb_array", tracks=tmp_path / "walk.csv", slot_s=1, max_cycles=4)
    env.reset(seed=0)
    frames = [env.render() for _ in range(4) if env.step({"pair_0": 29, "pair_1": 89})]
    assert [count_pixels(frame[NORTH_EAST], get_channel_color(0)) > 20 for frame in frames] == [True] * 4
    assert [count_pixels(frame[SOUTH_WEST], get_channel_color(2)) > 20 for frame in frames] == [
        False,
        False,
        True,
        True,
    ]
    assert count_pixels(frames[0][SOUTH_WEST], BORDER) < count_pixels(
        frames[1][SOUTH_WEST], BORDER
    )  # It has come, and was still silent.
    write_gif(BASELINES["random"], env.scenario, tmp_path / "walk.gif")
    with Image.open(tmp_path / "walk.gif") as gif:
        assert gif.n_frames == 4


def test_cu_is_hidden_after_its_track_ends(tmp_path):
    rows = [f"{t},tx,0,-300,-300\n{t},rx,0,-280,-300\n" for t in (0, 4)] + [f"{t},cu,0,300,300\n" for t in (0, 1.5)]
    (tmp_path / "walk.csv").write_text("time_s,role,id,x_m,y_m\n0,bs,0,0,0\n4,bs,0,0,0\n" + "".join(rows))
    env = d2d_v0.parallel_env(render_mode="rgb_array", tracks=tmp_path / "walk.csv", slot_s=1, max_cycles=4)
    env.reset(seed=0)
    frames = [env.render() for _ in range(4) if env.step({"pair_0": 30})]
    assert [count_pixels(frame[NORTH_EAST], get_channel_color(0)) > 20 for frame in frames] == [
        True,
        True,
        False,
        False,
    ]
