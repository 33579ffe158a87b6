"""The main job from an archive, a wheel and a git URL of the last commit.

The install and the wheel compile with the very commands of the build under test. Where that has put its kernels in the
compiler cache, they are therefore built whole. Otherwise they are built without CUDA and unoptimised, to save time, as
the subproject is, whose paths differ. SHUNT_TEST_PACKAGE_CUDA=enabled gives all three CUDA in any case.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from shell import BUILD, EXAMPLES, HERE, QWEN, ROOT, check_example, run

pytestmark = pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is no git checkout")


def has_cached_kernels() -> bool:
    compilations = json.loads((BUILD / "compile_commands.json").read_text(encoding="utf-8"))
    return any(entry["file"].endswith(".cu") and "ccache " in entry["command"] for entry in compilations)


QUICK_CUDA, QUICK_FLAGS = os.environ.get("SHUNT_TEST_PACKAGE_CUDA", "disabled"), {"CXXFLAGS": "-O0"}
CUDA, FLAGS = ("enabled", {}) if has_cached_kernels() else (QUICK_CUDA, QUICK_FLAGS)


@pytest.fixture(scope="module")
def archive(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("dist")
    run(folder, "meson", "setup", "-Dcuda=disabled", "-Dtests=disabled", folder, ROOT)
    run(folder, "meson", "dist", "--allow-dirty", "--no-tests", "--formats", "gztar")
    return next(folder.glob("meson-dist/*.tar.gz"))


def unpack(archive: Path, folder: Path) -> Path:
    folder.mkdir(parents=True)
    run(folder, "tar", "--extract", "--strip-components=1", "--file", archive)
    return folder


def test_archive_installs(tmp_path: Path, archive: Path) -> None:
    source, prefix = unpack(archive, tmp_path / "source"), tmp_path / "the prefix"
    run(tmp_path, source / "scripts/install", prefix.name, f"-Dcuda={CUDA}", **FLAGS)
    shutil.rmtree(source)
    assert (prefix / "share/java/shunt.jar").exists() == (shutil.which("javac") is not None)
    run(tmp_path, prefix / "bin/shunt", "run", QWEN, "--ranks", 8)
    compile_example = 'eval "cc \\"$0\\" -o layer $(pkg-config --cflags --libs shunt)"'  # eval honours escaped spaces
    run(tmp_path, "sh", "-c", compile_example, EXAMPLES / "layer.c", PKG_CONFIG_PATH=prefix / "lib/pkgconfig")
    check_example(run(tmp_path, tmp_path / "layer", QWEN))


def test_archive_as_a_meson_subproject(tmp_path: Path, archive: Path) -> None:
    unpack(archive, tmp_path / "subprojects/shunt")
    shutil.copy(HERE / "subproject/meson.build", tmp_path)
    shutil.copy(EXAMPLES / "layer.c", tmp_path)
    options = ["--force-fallback-for=shunt", f"-Dshunt:cuda={QUICK_CUDA}", "-Ddebug=false"]
    run(tmp_path, "meson", "setup", "build", *options, **QUICK_FLAGS)
    run(tmp_path, "meson", "compile", "-C", "build")
    check_example(run(tmp_path, tmp_path / "build/layer", QWEN))


def test_wheel_from_a_git_url(tmp_path: Path) -> None:
    run(tmp_path, sys.executable, "-m", "venv", "venv")
    python = tmp_path / "venv/bin/python"
    settings = f"--config-settings=setup-args=-Dcuda={CUDA}"
    run(tmp_path, python, "-m", "pip", "wheel", "--no-deps", settings, f"git+{ROOT.as_uri()}", **FLAGS)
    run(tmp_path, python, "-m", "pip", "install", *tmp_path.glob("shunt-*.whl"))
    check_example(run(tmp_path, python, EXAMPLES / "layer.py", QWEN))
    assert list(tmp_path.glob("venv/lib/*/site-packages/shunt/py.typed"))


def test_cargo_git_dependency(tmp_path: Path, pkg_config_path: Path) -> None:
    (tmp_path / "src").mkdir()
    shutil.copy(EXAMPLES / "layer.rs", tmp_path / "src/main.rs")
    package = '[package]\nname = "engine"\nversion = "0.1.0"\nedition = "2021"\n'
    (tmp_path / "Cargo.toml").write_text(f'{package}[dependencies]\nshunt = {{ git = "{ROOT.as_uri()}" }}\n')
    check_example(run(tmp_path, "cargo", "run", QWEN, PKG_CONFIG_PATH=pkg_config_path, CARGO_HOME=tmp_path / "home"))
