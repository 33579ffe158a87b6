import re
from pathlib import Path

import pytest
from shell import BUILD, run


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
