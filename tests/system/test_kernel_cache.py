"""The disk cache of compiled kernels is invalidated when their source or a dependency changes."""

import subprocess
import sys

import pytest

KERNEL_SOURCE = """
from d2d_env.core.jit import kernel
from example import inputs, middle

@kernel
def scale_value(arguments):
    return middle.FACTOR * arguments.value
"""
ARGUMENTS_SOURCE = "from collections import namedtuple\n{0} = namedtuple('{0}', 'value')\narguments = {0}(1)"
PROGRAM = """
from example.top import scale_value
from example.inputs import arguments
print(scale_value(arguments), sum(scale_value.stats.cache_hits.values()))
"""


def run_kernel(package):
    """Returns the kernel's result and its number of cache hits, from a new process."""
    output = subprocess.check_output([sys.executable, "-B", "-c", PROGRAM], cwd=package.parent, text=True)
    return tuple(map(int, output.split()))


@pytest.fixture
def package(tmp_path):
    sources = {
        "top": KERNEL_SOURCE,
        "middle": "from example.bottom import FACTOR",
        "bottom": "FACTOR = 2",
        "inputs": ARGUMENTS_SOURCE.format("OldName"),
    }
    (package := tmp_path / "example").mkdir()
    for name, source in sources.items():
        (package / f"{name}.py").write_text(source)
    assert run_kernel(package) == (2, 0)
    return package


def test_change_to_indirect_import_recompiles_kernel(package):
    assert run_kernel(package) == (2, 1)
    (package / "bottom.py").write_text("FACTOR = 3")
    assert run_kernel(package) == (3, 0)


def test_renamed_argument_class_recompiles_kernel(package):
    (package / "inputs.py").write_text(ARGUMENTS_SOURCE.format("NewName"))
    assert run_kernel(package) == (2, 0)
