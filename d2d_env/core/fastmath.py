"""Single-precision functions and random numbers that vectorise inside numba loops.

libm calls and NumPy's generators are scalar, and would take four fifths of a step. Random numbers are counter-based
(SplitMix64): draw `n` of a stream depends only on its key and on `n`, so an episode does not depend on its batch.
"""

import math

import numpy as np
from numpy import float32, int32, uint64

from d2d_env.core.jit import inline, simd_inline, simd_kernel

SQRT_HALF_BITS = 0x3F3504F3
MIN_EXPONENT, LOG2_E = float32(-40), float32(1 / math.log(2))


@simd_inline
def log(x: float32) -> float32:
    """Natural logarithm of a positive float32, to about 2e-7; zero gives −88."""
    shifted = int32(float32(x).view(int32) - int32(SQRT_HALF_BITS))
    mantissa = int32((shifted & int32(0x007FFFFF)) + int32(SQRT_HALF_BITS)).view(float32)
    return evaluate_log_series(float32(int32(shifted >> 23)), mantissa)


@simd_inline
def evaluate_log_series(exponent: float32, mantissa: float32) -> float32:
    """Natural logarithm of 2^exponent · mantissa, for a mantissa in [√½, √2)."""
    z = (mantissa - float32(1)) / (mantissa + float32(1))
    zz = z * z
    series = float32(2) + zz * (float32(2 / 3) + zz * (float32(2 / 5) + zz * (float32(2 / 7) + zz * float32(2 / 9))))
    return exponent * float32(math.log(2)) + z * series


@inline
def log64(x: float) -> float:
    """Natural logarithm of a positive float64, to about 1e-15; zero gives −709."""
    shifted = np.float64(x).view(np.int64) - 0x3FE6A09E667F3BCD
    mantissa = np.int64((shifted & 0x000FFFFFFFFFFFFF) + 0x3FE6A09E667F3BCD).view(np.float64)
    z = (mantissa - 1) / (mantissa + 1)
    series = 0.0
    for power in range(19, 0, -2):
        series = series * (z * z) + 2 / power
    return np.int32(shifted >> 52) * math.log(2) + z * series


@simd_inline
def exp(x: float32) -> float32:
    """e^x for a float32 below 88, to about 1e-6 relative. It is clamped at e^−40, to avoid subnormals."""
    exponent = (MIN_EXPONENT if x < MIN_EXPONENT else x) * LOG2_E
    rounded = np.floor(exponent + float32(0.5))
    return evaluate_exp2_series(exponent - rounded) * int32((int32(rounded) + int32(127)) << 23).view(float32)


@simd_inline
def evaluate_exp2_series(fraction: float32) -> float32:
    """2^fraction, for a fraction in [−½, ½]."""
    r = fraction * float32(math.log(2))
    tail = float32(1 / 24) + r * (float32(1 / 120) + r * float32(1 / 720))
    return float32(1) + r * (float32(1) + r * (float32(1 / 2) + r * (float32(1 / 6) + r * tail)))


@simd_inline
def draw_bits(key: uint64, n: int) -> uint64:
    """Return draw `n` of the stream `key`, as 64 random bits."""
    z = uint64(key) + uint64(n + 1) * uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> uint64(27))) * uint64(0x94D049BB133111EB)
    return z ^ (z >> uint64(31))


@simd_inline
def convert_to_uniform(bits: uint64) -> float32:
    """Convert the upper 31 bits of a draw to a uniform variate in (0, 1]."""
    return (float32(int32(bits >> uint64(33))) + float32(0.5)) * float32(2.0**-31)


@simd_inline
def convert_to_complex_normal(bits: uint64) -> tuple[float32, float32]:
    """Convert a draw to the real and imaginary parts of a CN(0, 1) variate (Box–Muller)."""
    radius = np.sqrt(-log(convert_to_uniform(bits)))
    x = float32(int32(bits & uint64(0xFFFFFFFF))) * float32(math.pi * 2.0**-32)  # Half the angle.
    xx = x * x
    sin_tail = float32(-1 / 5040) + xx * (float32(1 / 362880) - xx * float32(1 / 39916800))
    sin = x * (float32(1) + xx * (float32(-1 / 6) + xx * (float32(1 / 120) + xx * sin_tail)))
    cos_tail = float32(-1 / 720) + xx * (float32(1 / 40320) - xx * float32(1 / 3628800))
    cos = float32(1) + xx * (float32(-1 / 2) + xx * (float32(1 / 24) + xx * cos_tail))
    return radius * (float32(1) - float32(2) * sin * sin), radius * float32(2) * sin * cos


@simd_kernel
def derive_child_keys(keys: np.ndarray, n: int) -> np.ndarray:
    """Derive the key of independent substream `n` from each of `keys`."""
    out = np.empty_like(keys)
    for b in range(len(keys)):
        out[b] = draw_bits(draw_bits(keys[b], n), 0)
    return out


@simd_kernel
def draw_uniforms(keys: np.ndarray, count: int) -> np.ndarray:
    """Draw uniform variates in (0, 1], shape (len(keys), count)."""
    out = np.empty((len(keys), count))
    for b in range(len(keys)):
        for n in range(count):
            out[b, n] = convert_to_uniform(draw_bits(keys[b], n))
    return out


@simd_kernel
def draw_normals(keys: np.ndarray, count: int) -> np.ndarray:
    """Draw standard normal variates, shape (len(keys), count)."""
    out = np.empty((len(keys), count), float32)
    for b in range(len(keys)):
        key = keys[b]
        for n in range(count):
            out[b, n] = convert_to_complex_normal(draw_bits(key, n))[0] * float32(math.sqrt(2))
    return out
