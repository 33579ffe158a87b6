"""Runs commands as a user would: outside the checkout, and with no LD_LIBRARY_PATH."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BUILD = Path(os.environ.get("SHUNT_BUILD", ROOT / "build")).resolve()
EXAMPLES = ROOT / "examples"
QWEN = ROOT / "tests/data/checkpoints/qwen3_moe"

# What transformers' block returns in F32 for the examples' first token, and 2% of the RMS of that token's values.
EXAMPLE_OUTPUT, EXAMPLE_TOLERANCE = [-0.014299, -0.038933, 0.004753], 0.0023


def attempt(folder: Path, *command: object, **variables: object) -> subprocess.CompletedProcess[str]:
    if shutil.which(str(command[0])) is None and not isinstance(command[0], Path):
        pytest.skip(f"{command[0]} is not installed")
    hidden = ("LD_LIBRARY_PATH", "PYTHONPATH", "PKG_CONFIG_PATH", "CARGO_TARGET_DIR", "DESTDIR")
    environment = {name: value for name, value in os.environ.items() if name not in hidden}
    environment |= {name: str(value) for name, value in variables.items()}
    return subprocess.run(list(map(str, command)), cwd=folder, env=environment, capture_output=True, text=True)


def run(folder: Path, *command: object, **variables: object) -> str:
    result = attempt(folder, *command, **variables)
    assert result.returncode == 0, f"{result.stdout[-4000:]}\n{result.stderr[-4000:]}"
    return result.stdout


def check_example(output: str) -> None:
    printed = re.search(r"y\[0\] = (\S+) (\S+) (\S+) \.\.\.", output)
    assert printed, output
    assert list(map(float, printed.groups())) == pytest.approx(EXAMPLE_OUTPUT, abs=EXAMPLE_TOLERANCE)
