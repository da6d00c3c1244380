"""Conversions between decibels and linear values."""

import math
from typing import Any

import numpy as np

DB_PER_NEPER = 10 / math.log(10)


def db_to_linear(value_db: Any) -> Any:
    """Convert dB to a power ratio, or dBm to milliwatts."""
    return np.exp(value_db * (1 / DB_PER_NEPER))


def linear_to_db(value: Any) -> Any:
    """Convert a power ratio to dB, or milliwatts to dBm."""
    return 10 * np.log10(value)
