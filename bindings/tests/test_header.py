"""Holds the bindings to capi.h: nothing is stale, and no function, field or constant is out of reach."""

import re
import shutil

import pytest
from shell import ROOT, run

HEADER = re.sub(r"/\*.*?\*/", "", (ROOT / "include/capi.h").read_text(encoding="utf-8"), flags=re.S)
FUNCTIONS = set(re.findall(r"\b(shunt_\w+)\(", HEADER))
CONSTANTS = set(re.findall(r"\b(SHUNT_\w+) = \d", HEADER)) - {"SHUNT_OK"}
STRUCTS = "".join(re.findall(r"typedef struct \w+ \{(.*?)\}", HEADER, re.S))
FIELDS = set(re.findall(r"(\w+);", STRUCTS)) - {"struct_size", "reserved"}

LAYERS = {
    "rust": ["rust/shunt/src/*.rs"],
    "java": ["java/src/**/*.java", "java/glue.c"],
    "python": ["python/shunt/*.py", "python/python.i"],
}


def words_in(*patterns: str) -> set[str]:
    files = [file for pattern in patterns for file in (ROOT / "bindings").glob(pattern)]
    return {word for file in files for word in re.findall(r"\w+", file.read_text(encoding="utf-8"))}


def test_shunt_sys_has_every_function() -> None:
    assert len(FUNCTIONS) == len(re.findall(r"^[\w *]+ shunt_\w+\(", HEADER, re.M)) > 0
    assert FUNCTIONS - words_in("rust/shunt-sys/src/capi.rs") == set()


def test_shunt_sys_is_what_bindgen_writes() -> None:
    if shutil.which("bindgen") is None:
        pytest.skip("bindgen is not installed")
    run(ROOT, ROOT / "bindings/rust/generate", "--check")


def test_crates_have_the_headers_version() -> None:
    (version,) = map(int, re.findall(r"#define SHUNT_VERSION (\d+)", HEADER))
    for crate in ("shunt", "shunt-sys"):
        manifest = (ROOT / "bindings/rust" / crate / "Cargo.toml").read_text(encoding="utf-8")
        assert f'\nversion = "{version // 10000}.{version // 100 % 100}.{version % 100}"' in manifest


@pytest.mark.parametrize("language", LAYERS)
def test_idiomatic_layer_covers_the_header(language: str) -> None:
    words = words_in(*LAYERS[language])
    assert FUNCTIONS - words == {"shunt_status_name"}  # each language's own enum has the names
    if language != "java":  # whose enums are checked by ordinal, in HeaderTest
        assert CONSTANTS - words == set()
    spelled = {re.sub("^[gs]et(?=[A-Z])|_", "", word).lower() for word in words}
    optional = {"user_data"} if language == "python" else set()  # closures need none
    assert {field for field in FIELDS - optional if field.replace("_", "") not in spelled} == set()
