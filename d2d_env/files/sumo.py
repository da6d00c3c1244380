"""Reading SUMO's floating-car data (`--fcd-output`), as XML or CSV."""

import csv
import math
import re
from array import array
from collections import defaultdict
from collections.abc import Mapping
from itertools import count
from typing import Any, BinaryIO, TextIO
from xml.parsers import expat

import numpy as np

from d2d_env.files.tables import MAX_LINE_LENGTH
from d2d_env.files.times import parse_timestamp
from d2d_env.files.track_files import DeviceKey, Samples, check_device_count

_GEO_OPTION = re.compile(r'<fcd-output\.geo value="(true|yes|on|1|x|t)"', re.IGNORECASE)
_CSV_HEADER = re.compile(r"timestep_time(\W)|time(\W)id\2x\2y\2.*\b(?:lane|edge)\b")  # The second: a plain header.


class _SampleCollector:
    """Accumulates the vehicles and persons of each time step."""

    def __init__(self) -> None:
        self.indices: defaultdict[str, int] = defaultdict(count().__next__)
        self.devices, self.lines, self.steps = array("i"), array("i"), array("i")
        self.times_s, self.coordinates, self.speeds_mps = array("d"), array("d"), array("d")
        self.has_geo_option = False

    def add_step(self, attributes: Mapping[str, str]) -> None:
        text = attributes.get("time", "")
        timestamp = parse_timestamp(text) if ":" in text else None  # --human-readable-time
        self.times_s.append(timestamp[0] if timestamp else _parse_attribute(attributes, "time"))
        check_device_count(len(self.indices))

    def add_sample(self, tag: str, attributes: Mapping[str, str], line: int) -> None:
        if not self.times_s or "id" not in attributes:
            raise ValueError(f"a <{tag}> needs an id, and must be inside a <timestep>")
        if tag == "person" and attributes.get("vehicle"):  # A passenger, if --fcd-output.attributes has "vehicle".
            return
        self.coordinates.extend((_parse_attribute(attributes, "x"), _parse_attribute(attributes, "y")))
        self.speeds_mps.append(_parse_attribute(attributes, "speed") if attributes.get("speed") else math.nan)
        self.devices.append(self.indices[f"{tag} {attributes['id']}"])
        self.lines.append(line)
        self.steps.append(len(self.times_s) - 1)

    def build_samples(self) -> Samples:
        times_s, step_indices = np.unique(self.times_s, return_inverse=True)
        step, device = step_indices[np.asarray(self.steps)], np.asarray(self.devices)
        point, speed_mps = np.asarray(self.coordinates).view(complex), np.asarray(self.speeds_mps)
        keys = [DeviceKey("", name) for name in self.indices]
        samples = Samples(keys, device, np.asarray(self.lines), times_s[step], point, False, False, step, speed_mps)
        samples = samples._replace(in_degrees=_detect_degrees(samples, self.has_geo_option))
        is_person = np.array([name.startswith("person") for name in self.indices], bool)[device]
        return samples.select_rows(~_find_passengers(step, point, is_person)) if is_person.any() else samples


def _parse_attribute(attributes: Mapping[str, str], name: str) -> float:
    try:
        if math.isfinite(value := float(attributes[name])):
            return value
    except KeyError, ValueError:
        pass
    raise ValueError(f"{name} must be a number, not {attributes.get(name)!r:.40}")


def _find_passengers(step: np.ndarray, point: np.ndarray, is_person: np.ndarray) -> np.ndarray:
    """Mask each person at exactly the position of a vehicle or an earlier person, which is how SUMO writes a rider."""
    order = np.lexsort((is_person, point.imag, point.real, step))
    is_duplicate = np.zeros(len(order), bool)
    is_duplicate[order[1:]] = (np.diff(step[order]) == 0) & (np.diff(point[order]) == 0)
    return is_duplicate & is_person


def _detect_degrees(samples: Samples, has_geo_option: bool) -> bool:
    """Compare displacements with SUMO's speeds, since a CSV file lists no options. Without speeds, trust the option."""
    assert samples.speed_mps is not None
    order = np.argsort(samples.device, kind="stable")
    expected_m = samples.speed_mps[order][1:] * np.diff(samples.time_s[order])
    is_moving = (np.diff(samples.device[order]) == 0) & (expected_m > 0)
    if not is_moving.any():
        return has_geo_option
    ratio = abs(np.diff(samples.point[order]))[is_moving].sum() / expected_m[is_moving].sum()
    return bool(0 < ratio < 1e-3)  # About 1 for metres, and 1e-5 for degrees.


def read_sumo_xml(file: BinaryIO) -> Samples:
    """Read an <fcd-export> document."""
    collector, parser = _SampleCollector(), expat.ParserCreate()

    def reject_doctype(*_: Any) -> None:  # Entities can only be declared in a document type.
        raise ValueError("XML entities and document types are refused; SUMO writes none")

    def read_options(text: str) -> None:
        collector.has_geo_option |= bool(_GEO_OPTION.search(text))

    def read_root(tag: str, _: dict[str, str]) -> None:
        if tag != "fcd-export":
            raise ValueError(f"expected <fcd-export>, as sumo --fcd-output writes it, not <{tag:.40}>")
        parser.StartElementHandler = read_element

    def read_element(tag: str, attributes: dict[str, str]) -> None:
        if tag in ("vehicle", "person"):
            collector.add_sample(tag, attributes, parser.CurrentLineNumber)
        elif tag == "timestep":
            collector.add_step(attributes)
        elif tag == "fcd-output.geo":  # --write-metadata moves the options from a comment to <metadata>.
            read_options(f'<{tag} value="{attributes.get("value")}"')

    parser.StartDoctypeDeclHandler, parser.CommentHandler = reject_doctype, read_options
    parser.StartElementHandler = read_root
    try:
        parser.ParseFile(file)
    except expat.ExpatError as error:
        raise ValueError(f"line {error.lineno} is not valid XML, or the file is truncated: {error}") from None
    except (ValueError, LookupError) as error:
        raise ValueError(f"line {parser.CurrentLineNumber}: {error}") from None
    return collector.build_samples()


def detect_sumo_delimiter(file: TextIO) -> str | None:
    """Return the delimiter if `file` starts with SUMO's CSV header, or else None. Rewinds the file."""
    header = _CSV_HEADER.match(file.readline(MAX_LINE_LENGTH))
    file.seek(0)
    return (header[1] or header[2]) if header else None


def read_sumo_csv(file: TextIO, delimiter: str) -> Samples:
    """Read SUMO's CSV output, or that of its xml2csv tool, which has separate columns for persons."""
    collector, reader, previous_time = _SampleCollector(), csv.reader(file, delimiter=delimiter), None
    header = next(reader)
    columns: defaultdict[str, dict[str, int]] = defaultdict(dict)  # The column of each attribute, by tag.
    for index, name in enumerate(header):
        tag, _, attribute = name.rpartition("_")
        if attribute in ("id", "x", "y", "speed", "edge", "vehicle") and tag in ("", "vehicle", "person"):
            columns[tag or "vehicle"][attribute] = index
    try:
        for cells in filter(None, reader):
            if cells[0] != previous_time:
                collector.add_step({"time": (previous_time := cells[0])})
            if len(cells) != len(header) and any(cells[1:]):
                raise ValueError(f"expected {len(header)} values, not {len(cells)}; is the file truncated?")
            for tag, indices in columns.items() if any(cells[1:]) else ():
                attributes = {name: cells[index] for name, index in indices.items()}
                if attributes.get("id"):
                    # SUMO's own CSV lists both kinds under one tag. A vehicle is on a lane, and a person on an edge.
                    is_person = attributes.get("edge", True) if len(columns) == 1 else tag == "person"
                    collector.add_sample("person" if is_person else "vehicle", attributes, reader.line_num)
    except (ValueError, csv.Error) as error:
        raise ValueError(f"line {reader.line_num}: {error}") from None
    return collector.build_samples()
