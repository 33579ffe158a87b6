"""Each file of a release does the main job outside the checkout, with no compiler on the path.

SHUNT_TEST_RELEASE names a folder that scripts/release has filled. Without it the tests pack the build under test, which
the system's own compilers made, and which therefore is not held to glibc 2.28.
"""

import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from shell import BUILD, EXAMPLES, HERE, QWEN, ROOT, attempt, check_example, run

GIVEN = os.environ.get("SHUNT_TEST_RELEASE")
NOTICES = ROOT / "THIRD_PARTY_NOTICES.txt"
NO_TOOLS = {"PATH": "/nonexistent"}


@pytest.fixture(scope="module")
def release(tmp_path_factory: pytest.TempPathFactory) -> Path:
    if GIVEN:
        return Path(GIVEN).resolve()
    folder = tmp_path_factory.mktemp("release")
    packed = attempt(folder, ROOT / "scripts/pack", BUILD, "the binaries")
    if "was built without" in packed.stderr:
        pytest.skip(packed.stderr.splitlines()[-1])
    assert packed.returncode == 0, packed.stderr[-4000:]
    return folder / "the binaries"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory: pytest.TempPathFactory, release: Path) -> Path:
    folder = tmp_path_factory.mktemp("unpacked")
    (tarball,) = release.glob("shunt-*.tar.gz")
    run(folder, "tar", "--extract", "--strip-components=1", "--file", tarball)
    return folder


def check_portable(binary: Path) -> None:
    """It looks for libraries in no folder of the machine that built it, and a release's asks for no newer glibc."""
    headers = run(binary.parent, "objdump", "--private-headers", binary)
    for paths in re.findall(r"^ +(?:RPATH|RUNPATH) +(.*)", headers, re.M):
        assert not any(path.startswith("/") for path in paths.split(":")), f"{binary.name} looks in {paths}"
    assert not GIVEN or max(map(int, re.findall(r"\bGLIBC_2\.(\d+)", headers))) <= 28


def test_tool_of_the_tarball(tmp_path: Path, prefix: Path) -> None:
    run(tmp_path, prefix / "bin/shunt", "run", QWEN, "--ranks", 2, "--check", **NO_TOOLS)
    assert (prefix / "share/doc/shunt" / NOTICES.name).read_bytes() == NOTICES.read_bytes()
    assert not list(prefix.rglob("*.py")) and not list(prefix.rglob("*.jar"))
    check_portable(prefix / "bin/shunt")
    check_portable(next(prefix.rglob("libshunt.so.1")))


def test_tarball_through_pkg_config(tmp_path: Path, prefix: Path) -> None:
    folder = next(prefix.rglob("shunt.pc")).parent
    flags = run(tmp_path, "pkg-config", "--cflags", "--libs", "shunt", PKG_CONFIG_PATH=folder)
    run(tmp_path, "cc", EXAMPLES / "layer.c", "-o", "layer", *flags.split())
    check_example(run(tmp_path, tmp_path / "layer", QWEN, **NO_TOOLS))


def test_tarball_through_find_package(tmp_path: Path, prefix: Path) -> None:
    configure = ["cmake", "-G", "Ninja", HERE / "find_package", f"-DCMAKE_PREFIX_PATH={prefix}"]
    assert "compatible with requested version" in " ".join(attempt(tmp_path, *configure, "-DLEAST=2.0").stderr.split())
    run(tmp_path, *configure, "-DLEAST=1.0")
    run(tmp_path, "cmake", "--build", ".")
    check_example(run(tmp_path, tmp_path / "layer", QWEN, **NO_TOOLS))


def test_wheel(tmp_path: Path, release: Path) -> None:
    (wheel,) = release.glob(f"shunt-*-abi3-manylinux_{'2_28_' if GIVEN else ''}*.whl")
    assert wheel.name.split("-")[2] == "cp310"
    python = tmp_path / "venv/bin/python"
    run(tmp_path, sys.executable, "-m", "venv", "venv")
    run(tmp_path, python, "-m", "pip", "install", "--only-binary=:all:", wheel, **NO_TOOLS)
    check_example(run(tmp_path, python, EXAMPLES / "layer.py", QWEN, **NO_TOOLS))
    (package,) = tmp_path.glob("venv/lib/*/site-packages/shunt")
    assert (package / NOTICES.name).read_bytes() == NOTICES.read_bytes()
    assert (package / "py.typed").exists()
    check_portable(package / "_wrappers.abi3.so")
    check_portable(package / "libshunt.so.1")


def test_jar(tmp_path: Path, release: Path) -> None:
    (jar,) = release.glob("shunt-*[0-9].jar")
    run(tmp_path, "javac", "-cp", jar, "-d", ".", EXAMPLES / "RunLayer.java")
    check_example(run(tmp_path, Path(shutil.which("java") or "java"), "-cp", f"{jar}:.", "RunLayer", QWEN, **NO_TOOLS))
    with zipfile.ZipFile(jar) as files:
        assert files.read(f"META-INF/{NOTICES.name}") == NOTICES.read_bytes()
        library, glue = (Path(files.extract(name, tmp_path)) for name in files.namelist() if ".so" in name)
    check_portable(library)
    check_portable(glue)
