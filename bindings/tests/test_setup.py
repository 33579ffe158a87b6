"""The scripts and the build: what they find, what they remember, and that they drop no test in silence."""

import json
import re
import shutil
from pathlib import Path

import pytest
from shell import ROOT, attempt, run

PROJECT = """project('late', 'c')
cc = meson.get_compiler('c')
cc.has_header('late.h', include_directories: include_directories('.'), required: get_option('late'))
"""
OPTIONS = "option('late', type: 'feature')\noption('cutlass_include', type: 'string')\n"


def test_reconfiguring_finds_a_header_that_was_installed_since(tmp_path: Path) -> None:
    (tmp_path / "meson.build").write_text(PROJECT)
    (tmp_path / "meson.options").write_text(OPTIONS)
    configure = ["bash", "-c", 'source "$0" && root=$PWD && configure build "$@"', ROOT / "scripts/setup.sh"]
    run(tmp_path, *configure)
    assert "'late.h' not found" in attempt(tmp_path, *configure, "-Dlate=enabled").stderr
    (tmp_path / "late.h").touch()
    run(tmp_path, *configure, "-Dlate=enabled")


def test_the_suite_fails_without_rapidcheck(tmp_path: Path) -> None:
    compiler = tmp_path / "c++"  # it fails on any source that names rapidcheck.h
    compiler.write_text('#!/bin/sh\ngrep -qsI rapidcheck.h -- /dev/null "$@" && exit 1\nexec c++ "$@"\n')
    compiler.chmod(0o755)
    without = [f"-D{part}=disabled" for part in ("cuda", "tool", "java", "python", "rust")]
    run(tmp_path, "meson", "setup", "build", ROOT, *without, CXX=compiler)
    suite = attempt(tmp_path, "meson", "test", "-C", "build", "--no-rebuild", "suite")
    assert suite.returncode == 1 and "needs GoogleTest, RapidCheck" in suite.stdout
    required = attempt(tmp_path, "meson", "setup", "--reconfigure", "build", ROOT, "-Dtests=enabled")
    assert required.returncode == 1 and re.search("ERROR.*rapidcheck", required.stdout)


@pytest.mark.parametrize(
    ("result", "output", "ci", "last_line"),
    [
        ("OK", "3 passed, 0 failed, 2 skipped", "true", "4 passed, 0 failed, 2 skipped"),
        ("FAIL", "3 passed, 0 failed, 0 skipped", "", "4 passed, 1 failed, 0 skipped"),
        ("OK", "0 passed, 0 failed, 0 skipped", "", "1 passed, 1 failed, 0 skipped"),
        ("SKIP", "no JUnit", "", "1 passed, 0 failed, 1 skipped"),
        ("SKIP", "no JUnit", "true", "1 passed, 1 failed, 0 skipped"),
    ],
)
def test_counting(tmp_path: Path, result: str, output: str, ci: str, last_line: str) -> None:
    programs = [{"name": "first", "result": "OK"}, {"name": "second", "result": result, "stdout": output}]
    (tmp_path / "log").write_text("\n".join(map(json.dumps, programs)))
    counted = attempt(tmp_path, ROOT / "scripts/count-tests", "log", CI=ci)
    assert counted.stdout.splitlines()[-1] == last_line
    assert counted.returncode == (0 if " 0 failed" in last_line else 1)


def test_tidy_remembers_only_what_is_unchanged(tmp_path: Path) -> None:
    def tidy(checkout: str, header: str, check: str = "modernize-use-nullptr", *more: str) -> str:
        folder = tmp_path / checkout
        (folder / "build").mkdir(parents=True)
        (folder / ".clang-tidy").write_text(f"{{Checks: '-*,{check}', WarningsAsErrors: '*', HeaderFilterRegex: .*}}")
        (folder / "a.h").write_text(header)
        (folder / "a.cpp").write_text('#include "a.h"\n')
        entry = {"directory": str(folder / "build"), "file": "../a.cpp", "command": "c++ -c ../a.cpp"}
        (folder / "build/compile_commands.json").write_text(json.dumps([entry]))
        result = attempt(folder, ROOT / "scripts/tidy", "build", tmp_path / "cache", "a.cpp", *more)
        return "failed" if result.returncode else "remembered" if "0 files to check" in result.stdout else "checked"

    if shutil.which("clang-tidy") is None:
        pytest.skip("clang-tidy is not installed")
    wrong, excused = "int* pointer = 0;\n", "int* pointer = 0;  // NOLINT\n"
    assert tidy("the first", excused) == "checked"
    assert tidy("a clone", excused) == "remembered"
    assert tidy("without the comment", wrong) == "failed"
    assert tidy("once more", wrong) == "failed"
    assert tidy("under another check", wrong, "modernize-use-override") == "checked"
    assert tidy("with a stray file", excused, "modernize-use-nullptr", "b.cpp") == "failed"
