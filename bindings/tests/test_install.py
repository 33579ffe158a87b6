"""What `meson install` lays down, used from C, CMake, the shell and Java."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from shell import EXAMPLES, HERE, QWEN, ROOT, attempt, check_example, run


def compile_c(folder: Path, source: Path, pkg_config_path: Path, *queries: str) -> Path:
    flags = shlex.split(run(folder, "pkg-config", *queries, "shunt", PKG_CONFIG_PATH=pkg_config_path))
    run(folder, "cc", "-std=c99", "-Wall", "-Wextra", "-Werror", source, "-o", "program", *flags, "-ldl")
    return folder / "program"


def test_linked_example(tmp_path: Path, pkg_config_path: Path) -> None:
    program = compile_c(tmp_path, EXAMPLES / "layer.c", pkg_config_path, "--cflags", "--libs")
    check_example(run(tmp_path, program, QWEN))
    refused = attempt(tmp_path, program, "absent")
    assert refused.returncode == 1 and refused.stderr.startswith("SHUNT_ERROR_FILE") and "absent" in refused.stderr


def test_readme_shows_the_linked_example() -> None:
    blocks = re.findall(r"^```c\n(.*?)^```$", (ROOT / "README.md").read_text(encoding="utf-8"), re.M | re.S)
    assert blocks == [(EXAMPLES / "layer.c").read_text(encoding="utf-8")]


def test_dlopen_example(tmp_path: Path, pkg_config_path: Path) -> None:
    program = compile_c(tmp_path, EXAMPLES / "dlopen.c", pkg_config_path, "--cflags")
    check_example(run(tmp_path, program, QWEN, pkg_config_path.parent / "libshunt.so.1"))
    refused = attempt(tmp_path, program, QWEN, "./absent.so")
    assert refused.returncode == 1 and "absent.so" in refused.stderr


def test_two_ranks_from_c(tmp_path: Path, pkg_config_path: Path) -> None:
    program = compile_c(tmp_path, HERE / "two_ranks.c", pkg_config_path, "--cflags", "--libs")
    assert run(QWEN, program) == "both ranks are right\n"


def test_cmake(tmp_path: Path, pkg_config_path: Path) -> None:
    run(tmp_path, "cmake", "-G", "Ninja", HERE / "cmake", PKG_CONFIG_PATH=pkg_config_path)
    run(tmp_path, "cmake", "--build", ".")
    check_example(run(tmp_path, tmp_path / "layer", QWEN))


def test_tool_finds_its_library(tmp_path: Path, installed: Path) -> None:
    tool = installed / "bin/shunt"
    if not tool.exists():
        pytest.skip("the tool was not built")
    run(tmp_path, tool, "run", QWEN, "--input", QWEN / "input.safetensors", "--output", "y.safetensors", "--ranks", 2)
    assert (tmp_path / "y.safetensors").stat().st_size > 37 * 128 * 2
    assert str(installed) in run(tmp_path, "ldd", tool)


def test_jar_alone(tmp_path: Path, installed: Path) -> None:
    jar = installed / "share/java/shunt.jar"
    if not jar.exists():
        pytest.skip("the jar was not built")
    shutil.copy(jar, tmp_path)
    unpacked = tmp_path / "unpacked"
    unpacked.mkdir()
    for way in (["-cp", "shunt.jar"], ["-p", "shunt.jar", "--add-modules", "shunt"]):
        check_example(run(tmp_path, "java", f"-Djava.io.tmpdir={unpacked}", *way, EXAMPLES / "RunLayer.java", QWEN))
    assert not list(unpacked.iterdir())
    assert "META-INF/maven/shunt/shunt/pom.xml" in run(tmp_path, "jar", "--list", "--file", "shunt.jar")
