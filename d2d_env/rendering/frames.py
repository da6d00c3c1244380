"""One slot of a network as a picture, and a window that shows it."""

import colorsys
import math
from collections import Counter
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from d2d_env.radio.layout import LANE_WIDTH_M, compute_hexagon_sites, get_road_center_m
from d2d_env.radio.ordering import Nodes
from d2d_env.radio.simulator import Radio
from d2d_env.radio.topology import Topology

try:
    import matplotlib
    from PIL import Image, ImageDraw, ImageFont
except ImportError as error:
    raise ImportError(f"rendering needs matplotlib and pillow, which the extra [render] installs: {error}") from error

WIDTH, HEIGHT = 880, 520

Color = tuple[int, int, int]
FOREGROUND = 30, 36, 48
GREY = 130, 138, 150
BORDER = 212, 218, 226
BACKGROUND = 244, 246, 250
WHITE = 255, 255, 255
RED = 225, 20, 35

# Points are complex numbers x + iy in pixels, from the top left.
_MAP_CENTRE, _MAP_RADIUS = 260 + 260j, 248
_LEFT, _RIGHT = 540, 860  # The panel beside the map.
_COUNTS_TOP, _ROW_HEIGHT = 84, 28
_STRIP_TOP, _STRIP_BOTTOM = 352, 476
_OUTCOMES = "succeeded", "collided", "failed", "silent"
_DISC_VERTICES = 180  # The vertex count of a polygon that approximates a disc.
_OVERSAMPLING = 2  # Pillow does not smooth edges, so shapes are drawn larger and then reduced.


@cache
def get_channel_color(channel: int) -> Color:
    """Give adjacent channels distant hues. No channel is red, which marks collisions and failures."""
    hue, value = 0.07 + 0.8 * (channel * 0.618034 % 1), (0.88, 0.66)[channel % 2]
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.85, value))
    return red, green, blue


@cache
def _load_font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size * _OVERSAMPLING)


def _to_coordinates(*points: complex) -> list[float]:
    return [part * _OVERSAMPLING for point in points for part in (point.real, point.imag)]


class _Canvas:
    """Draws the symbols of the picture on an oversampled image."""

    def __init__(self, image: Image.Image) -> None:
        self._draw = ImageDraw.Draw(image)

    def draw_text(self, at: complex, text: str, size: int = 14, color: Color = FOREGROUND, anchor: str = "lm") -> None:
        x, y = _to_coordinates(at)
        self._draw.text((x, y), text, color, _load_font(size), anchor)

    def draw_line(self, start: complex, end: complex, color: Color, width: float = 1) -> None:
        self._draw.line(_to_coordinates(start, end), color, round(width * _OVERSAMPLING))

    def draw_circle(self, at: complex, radius: float, fill: Color | None, edge: Color, width: float = 1.5) -> None:
        corner = radius * (1 + 1j)
        self._draw.ellipse(_to_coordinates(at - corner, at + corner), fill, edge, round(width * _OVERSAMPLING))

    def draw_box(self, top_left: complex, bottom_right: complex, fill: Color, edge: Color | None = None) -> None:
        self._draw.rectangle(_to_coordinates(top_left, bottom_right), fill, edge, _OVERSAMPLING)

    def draw_area(self, corners: Iterable[complex]) -> None:
        self._draw.polygon(_to_coordinates(*corners), BACKGROUND, BORDER, round(1.5 * _OVERSAMPLING))

    def draw_base_station(self, at: complex) -> None:
        self._draw.polygon(_to_coordinates(at - 10j, at + 8 + 7j, at - 8 + 7j), FOREGROUND)

    def draw_cu(self, at: complex, color: Color) -> None:
        self.draw_box(at - 3.5 - 3.5j, at + 3.5 + 3.5j, color)

    def draw_pair(self, tx: complex, rx: complex, color: Color, outcome: str) -> None:
        middle = (tx + rx) / 2
        self.draw_line(tx, rx, color, 3)
        self.draw_circle(rx, 3.5, WHITE, color)
        self.draw_circle(tx, 4.5, color, color)
        if outcome == "collided":
            self.draw_circle(middle, abs(tx - middle) + 7, None, RED, 2)
        elif outcome == "failed":
            for arm in 6 + 6j, 6 - 6j:
                self.draw_line(middle - arm, middle + arm, RED, 2)


def _get_column_edges(channel: int, num_channels: int) -> tuple[float, float]:
    """Return the left and right edges of a channel in the strip."""
    width = (_RIGHT - _LEFT) / num_channels
    return _LEFT + width * (channel + 0.1), _LEFT + width * (channel + 0.85)


class _Viewport(NamedTuple):
    """The region that the map shows. It is constant within an episode."""

    centre_m: complex
    half_width_m: float
    areas_m: tuple[tuple[complex, ...], ...]  # The corners of each cell, or of the square.

    def convert_to_pixels(self, points_m: np.ndarray) -> list[complex]:
        return (_MAP_CENTRE + (points_m - self.centre_m).conj() * (_MAP_RADIUS / self.half_width_m)).tolist()


def _make_polygon(centre_m: complex, radius_m: float, corners: int) -> tuple[complex, ...]:
    return tuple(centre_m + radius_m * np.exp(2j * np.pi * (np.arange(corners) + 0.5) / corners))


def _make_rectangle(low_m: complex, high_m: complex) -> tuple[complex, ...]:
    return low_m, complex(high_m.real, low_m.imag), high_m, complex(low_m.real, high_m.imag)


def _compute_viewport(topology: Topology) -> _Viewport:
    scenario, start_m = topology.scenario, topology.start_m[0]
    sites = scenario.num_base_stations
    margin_m = 0 if scenario.downlink else scenario.max_pair_distance_m  # A receiver may lie outside its cell.
    if scenario.tracks and topology.playback:
        low_m, high_m = (corner_m - topology.playback.origin_m for corner_m in scenario.tracks.corners_m)
        areas_m, margin_m = [_make_rectangle(low_m, high_m)], max(abs(low_m), abs(high_m), 1) / 15
    elif scenario.drawn_layout == "square":
        areas_m, margin_m = [_make_polygon(0, scenario.square_side_m / math.sqrt(2), 4)], scenario.square_side_m / 20
    elif scenario.drawn_layout == "highway":
        centre_m = 1j * get_road_center_m(scenario)
        half_m = complex(scenario.road_length_m / 2, scenario.num_lanes * LANE_WIDTH_M)
        areas_m, margin_m = [_make_rectangle(centre_m - half_m, centre_m + half_m)], abs(centre_m + half_m) / 15
    elif scenario.drawn_layout == "cells":
        centres_m = compute_hexagon_sites(max(sites, 1), scenario.cell_radius_m)
        corners = 6 if sites > 1 else _DISC_VERTICES
        areas_m = [_make_polygon(centre_m, scenario.cell_radius_m, corners) for centre_m in centres_m]
    else:  # A disc around the devices, and around where they may walk to.
        centre_m = start_m[: sites or None].mean()
        mobility_radius_m = abs(start_m[:sites] - centre_m).max(initial=0) + scenario.cell_radius_m
        min_radius_m = mobility_radius_m if scenario.mobility and scenario.positions else 1
        radius_m = max(abs(start_m - centre_m).max(), min_radius_m)
        areas_m, margin_m = [_make_polygon(centre_m, radius_m, _DISC_VERTICES)], radius_m / 10
    corners_m = np.concatenate([*areas_m, start_m[:sites]])
    low, high = (complex(edge(corners_m.real), edge(corners_m.imag)) for edge in (np.min, np.max))
    return _Viewport((low + high) / 2, max((high - low).real, (high - low).imag) / 2 + margin_m, tuple(areas_m))


@lru_cache(maxsize=2)
def _draw_background(view: _Viewport, num_channels: int, has_cus: bool, has_bs: bool, title: str) -> Image.Image:
    """Draw the part of a frame that is constant between slots."""
    image = Image.new("RGB", (WIDTH * _OVERSAMPLING, HEIGHT * _OVERSAMPLING), WHITE)
    canvas, pixels_per_m = _Canvas(image), _MAP_RADIUS / view.half_width_m
    for corners_m in view.areas_m:
        canvas.draw_area(view.convert_to_pixels(np.array(corners_m)))
    bar_m = 10 ** math.floor(math.log10(view.half_width_m / 2))
    canvas.draw_line(14 + 504j, 14 + bar_m * pixels_per_m + 504j, GREY, 2)
    canvas.draw_text(14 + 492j, f"{bar_m:g} m", 12, GREY)

    canvas.draw_text(_LEFT + 28j, title, 18)
    for row, outcome in enumerate(_OUTCOMES):
        at = complex(_LEFT, _COUNTS_TOP + _ROW_HEIGHT * (row + 0.25))
        canvas.draw_pair(at + 8, at + 20, BORDER if outcome == "silent" else get_channel_color(1), outcome)
        canvas.draw_text(at + 40, f"Pairs that {outcome}" if outcome != "silent" else "Silent pairs")
    canvas.draw_text(_LEFT + 40 + 204j, "Gain, bit/s/Hz")
    canvas.draw_line(_LEFT + 226j, _RIGHT + 226j, BORDER)
    if has_bs:
        canvas.draw_base_station(_LEFT + 14 + 249j)
        canvas.draw_text(_LEFT + 40 + 248j, "Base station", 13, GREY)
    if has_cus:
        canvas.draw_cu(_LEFT + 14 + 272j, get_channel_color(1))
        canvas.draw_text(_LEFT + 40 + 272j, "Cellular user, in its channel's colour", 13, GREY)
        canvas.draw_line(_LEFT + 4 + 296j, _LEFT + 24 + 296j, get_channel_color(1), 0.5)
        canvas.draw_text(_LEFT + 40 + 296j, "From a pair to the user it shares with", 13, GREY)

    canvas.draw_text(complex(_LEFT, _STRIP_TOP - 18), "Pairs on each channel")
    for channel in range(num_channels):
        left, right = _get_column_edges(channel, num_channels)
        canvas.draw_box(complex(left, _STRIP_TOP), complex(right, _STRIP_BOTTOM), BACKGROUND)
        canvas.draw_box(complex(left, _STRIP_BOTTOM + 3), complex(right, _STRIP_BOTTOM + 9), get_channel_color(channel))
        if channel % math.ceil(num_channels / 6) == 0:
            canvas.draw_text(complex((left + right) / 2, _STRIP_BOTTOM + 22), str(channel), 12, GREY, "mm")
    return image


def _draw_map(canvas: _Canvas, radio: Radio, view: _Viewport, channels: list[int], outcomes: list[str]) -> None:
    at = Nodes(*(view.convert_to_pixels(kind[0]) for kind in radio.topology.nodes_by_kind_m))
    num_channels, cu_present = radio.scenario.num_channels, radio.last.cu_present[0]
    for tx, cell, channel, outcome in zip(at.tx, radio.pair_cells, channels, outcomes, strict=True):
        if at.cu and outcome != "silent" and cu_present[cell * num_channels + channel]:
            canvas.draw_line(tx, at.cu[cell * num_channels + channel], get_channel_color(channel), 0.5)
    for index in np.flatnonzero(cu_present).tolist():
        canvas.draw_cu(at.cu[index], get_channel_color(index % num_channels))
    absent = radio.topology.absent_pairs
    for pair, (tx, rx, channel, outcome) in enumerate(zip(at.tx, at.rx, channels, outcomes, strict=True)):
        if outcome != "silent" or absent is None or not absent[0, pair]:
            canvas.draw_pair(tx, rx, BORDER if outcome == "silent" else get_channel_color(channel), outcome)
    for bs in at.bs:
        canvas.draw_base_station(bs)


def _draw_strip(canvas: _Canvas, num_channels: int, channels: list[int], outcomes: list[str]) -> None:
    """One block for each pair that chose a channel: red if it collided, and a red outline if it failed."""
    blocks = [(channel, outcome) for channel, outcome in zip(channels, outcomes, strict=True) if outcome != "silent"]
    remaining_blocks = Counter(channel for channel, _ in blocks)
    height = (_STRIP_BOTTOM - _STRIP_TOP) / max(4, 3 * len(channels) // num_channels, *remaining_blocks.values())
    for channel, outcome in sorted(blocks, key=lambda block: block[1]):  # Successes at the bottom.
        left, right = _get_column_edges(channel, num_channels)
        top = _STRIP_BOTTOM - height * remaining_blocks[channel]
        fill = {"succeeded": get_channel_color(channel), "collided": RED, "failed": WHITE}[outcome]
        edge = RED if outcome == "failed" else None
        canvas.draw_box(complex(left, top + height / 10), complex(right, top + height), fill, edge)
        remaining_blocks[channel] -= 1


def draw_frame(radio: Radio, title: str | None = None) -> Image.Image:
    """Draw the first env's last slot, as an RGB image of `WIDTH` by `HEIGHT`."""
    radio.require_reset("render()")
    scenario, last, view = radio.scenario, radio.last, _compute_viewport(radio.topology)
    sites = scenario.num_base_stations
    title = title or ("Ad hoc links" if not sites else "D2D cell" if sites == 1 else f"{sites} cells")
    channels = last.channel[0].tolist()
    outcomes = np.select([last.success[0], last.collision[0], last.power[0] > 0], _OUTCOMES[:3], "silent").tolist()
    image = _draw_background(view, scenario.num_channels, scenario.cus_per_channel > 0, sites > 0, title).copy()
    canvas = _Canvas(image)
    _draw_map(canvas, radio, view, channels, outcomes)
    _draw_strip(canvas, scenario.num_channels, channels, outcomes)
    if scenario.gains and scenario.positions is None:
        canvas.draw_text(14 + 12j, "The gains come without positions, so this map is synthetic", 12, GREY)
    canvas.draw_text(_LEFT + 54j, f"Slot {radio.slot_number}", 14, GREY)
    for row, outcome in enumerate(_OUTCOMES):
        at = complex(_RIGHT, _COUNTS_TOP + _ROW_HEIGHT * (row + 0.25))
        canvas.draw_text(at, str(outcomes.count(outcome)), anchor="rm")
    canvas.draw_text(_RIGHT + 204j, f"{last.gain[0]:.1f}", anchor="rm")
    return image.reduce(_OVERSAMPLING)


def show_frame(frame: np.ndarray, window: str, seconds: float) -> None:
    """Show `frame` in the named window, opening it if necessary, and pause for `seconds`."""
    from matplotlib import pyplot

    figure = pyplot.figure(window)
    if not figure.images:
        figure.figimage(frame, resize=True)
    figure.images[0].set_data(frame)
    pyplot.pause(seconds)


def close_window(window: str) -> None:
    """Close the named window, if it is open."""
    from matplotlib import pyplot

    pyplot.close(window)
