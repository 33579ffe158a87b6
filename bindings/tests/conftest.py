import os
import re
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest
from shell import BUILD, run


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport() -> Generator[None, Any, None]:
    """The tests of this folder skip only for want of a tool, and CI must have them all."""
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome, report.longrepr = "failed", f"CI skips nothing here: {report.longrepr}"


@pytest.fixture(scope="session")
def installed(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder into which the build has been installed, as if it were the prefix."""
    stage = tmp_path_factory.mktemp("stage")
    run(stage, "meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", stage, "--tags=runtime,devel,java")
    (prefix,) = (header.parents[2] for header in stage.rglob("include/shunt/capi.h"))
    (package,) = prefix.rglob("shunt.pc")
    package.write_text(re.sub("^prefix=.*", f"prefix={prefix}", package.read_text()))
    return prefix


@pytest.fixture(scope="session")
def pkg_config_path(installed: Path) -> Path:
    return next(installed.rglob("shunt.pc")).parent
