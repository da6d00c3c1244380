"""Elementwise functions for a `formula`. They accept NumPy arrays, torch tensors and, in kernels, scalars and Lanes."""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic, overload

from d2d_env.core.lanes import LanesType

Value = Any
"""An array, a tensor, a scalar or Lanes."""

_LOG2_E = 1 / math.log(2)
_INLINE = {"forceinline": True, "_nrt": False}


def minimum(x: Value, limit: Value) -> Value:
    """Clamp `x` to at most `limit`."""
    return x.clamp_max(limit) if hasattr(x, "clamp_max") else np.minimum(x, limit)


def log2(x: Value) -> Value:
    """Compute the base-2 logarithm."""
    return x.log() * _LOG2_E if hasattr(x, "log") else np.log2(x)


@overload(minimum, strict=False, jit_options=_INLINE)
def _overload_minimum(x: Any, limit: Any) -> Any:
    return (lambda x, limit: x.clamp_max(limit)) if isinstance(x, LanesType) else (lambda x, limit: min(x, limit))


@overload(log2, strict=False, jit_options=_INLINE)
def _overload_log2(x: Any) -> Any:
    return (lambda x: x.log() * _LOG2_E) if isinstance(x, LanesType) else (lambda x: _scalar_log2(x))


def _wrap_llvm_function(name: str) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.call(builder.module.declare_intrinsic(name, [args[0].type]), args, fastmath=["reassoc"])

    return intrinsic(lambda typing, x: (types.float64(types.float64), generate_code))


_scalar_log2 = _wrap_llvm_function("llvm.log2")

exp2 = _wrap_llvm_function("llvm.exp2")
"""2^x for a scalar in a kernel. LLVM simplifies exp2(log2(x)) to x."""
