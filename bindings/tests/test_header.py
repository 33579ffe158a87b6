"""Holds the bindings to capi.h: nothing is stale, and no function, field or constant is out of reach."""

import hashlib
import re
import shutil

import pytest
import struct_fields
from shell import ROOT, run
from struct_fields import Field, without_comments

HEADER = without_comments((ROOT / "include/capi.h").read_text(encoding="utf-8"))
FUNCTIONS = set(re.findall(r"\b(shunt_\w+)\(", HEADER))
CONSTANTS = set(re.findall(r"\b(SHUNT_\w+) = \d", HEADER)) - {"SHUNT_OK"}
FIELDS = struct_fields.in_header(HEADER)

SOURCES = {"rust": "rust/shunt/src/*.rs", "java": "java/src/shunt/*.java", "python": "python/shunt/*.py"}
GLUE = {"rust": [], "java": ["java/glue.c"], "python": ["python/python.i"]}
READERS = {"rust": struct_fields.in_rust, "java": struct_fields.in_java, "python": struct_fields.in_python}

# The SHA-256 of each program that was written against version 1.0. If one no longer runs, mend the binding.
FROZEN_CLIENTS = {
    "client.rs": "91fed6176e513f2e1b9cab40e58b786549056d6d21d38799c57abce58eb33744",
    "Client.java": "3e7166a4b679de08356fb458795515613714e4654c22da3496c544c7043ecba8",
    "client.py": "60b0d65fafd58421128015d9d1429bbd037faf3fbd6d624be251c75645c22477",
}


def read(pattern: str) -> dict[str, str]:
    return {file.name: file.read_text(encoding="utf-8") for file in (ROOT / "bindings").glob(pattern)}


def words_in(*patterns: str) -> set[str]:
    """The names in the code, without those in comments."""
    sources = [source for pattern in patterns for source in read(pattern).items()]
    python_comments = re.compile(r'#[^\n]*|""".*?"""', re.S)
    code = (python_comments.sub("", text) if name.endswith(".py") else without_comments(text) for name, text in sources)
    return set(re.findall(r"\w+", " ".join(code)))


def missing_fields(language: str, sources: dict[str, str]) -> set[Field]:
    return FIELDS - READERS[language](sources.values())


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


@pytest.mark.parametrize("name", FROZEN_CLIENTS)
def test_frozen_client_is_unedited(name: str) -> None:
    assert hashlib.sha256((ROOT / "tests/abi/frozen" / name).read_bytes()).hexdigest() == FROZEN_CLIENTS[name]


@pytest.mark.parametrize("language", SOURCES)
def test_binding_uses_every_function_and_constant(language: str) -> None:
    words = words_in(SOURCES[language], *GLUE[language])
    assert FUNCTIONS - words == {"shunt_status_name"}  # each language's own enum has the names
    if language != "java":  # whose enums are checked by ordinal, in HeaderTest
        assert CONSTANTS - words == set()


@pytest.mark.parametrize("language", SOURCES)
def test_binding_has_exactly_the_fields_of_each_struct(language: str) -> None:
    assert ("shunt_moe_desc", "top_k") in FIELDS
    assert READERS[language](read(SOURCES[language]).values()) == FIELDS


@pytest.mark.parametrize(("language", "file"), [("rust", "moe.rs"), ("java", "Moe.java"), ("python", "descs.py")])
def test_a_deleted_file_is_noticed(language: str, file: str) -> None:
    sources = read(SOURCES[language])
    del sources[file]
    assert {field for field in FIELDS if field[0] == "shunt_moe_desc"} <= missing_fields(language, sources)


# Other structs have fields of these names too.
@pytest.mark.parametrize(
    ("language", "file", "code", "field"),
    [
        ("rust", "moe.rs", "top_k: usize,", ("shunt_moe_desc", "top_k")),
        ("rust", "moe.rs", "input_stride: input.row_stride,", ("shunt_moe_args", "input_stride")),
        ("java", "Moe.java", "public int topK;", ("shunt_moe_desc", "top_k")),
        ("java", "Moe.java", "struct.setNumTokens(tokens);", ("shunt_moe_args", "num_tokens")),
        ("java", "Context.java", ", int smBudget", ("shunt_context_info", "sm_budget")),
        ("python", "descs.py", "max_rows: int = 0", ("shunt_gemm_desc", "max_rows")),
        ("python", "moe.py", "input_stride=input_stride,", ("shunt_moe_args", "input_stride")),
    ],
)
def test_a_dropped_field_is_noticed(language: str, file: str, code: str, field: Field) -> None:
    sources = read(SOURCES[language])
    sources[file] = sources[file].replace(code, "", 1)
    assert missing_fields(language, sources) == {field}
