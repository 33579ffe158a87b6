"""The set-up that the scripts share."""

from pathlib import Path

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
