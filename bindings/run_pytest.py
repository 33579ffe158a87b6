"""Runs pytest with these arguments, and counts the tests on the last line."""

import sys
from importlib.util import find_spec
from typing import Any

SKIPPED = 77


class Tally:
    line = ""

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        kinds = ("passed", "failed", "error", "skipped")
        passed, failed, broken, skipped = (len(terminalreporter.stats.get(kind, [])) for kind in kinds)
        self.line = f"{passed} passed, {failed + broken} failed, {skipped} skipped"


def main() -> int:
    if not (find_spec("pytest") and find_spec("numpy")):
        print(f"{sys.executable} lacks pytest or NumPy")
        return SKIPPED
    import pytest

    tally = Tally()
    status = pytest.main(["-q", "-rs", "-p", "no:cacheprovider", *sys.argv[1:]], [tally])
    print(tally.line)
    return int(status)


if __name__ == "__main__":
    sys.exit(main())
