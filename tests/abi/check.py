#!/usr/bin/env python3
"""Guards the ABI.

check.py header|exports|baseline|frozen|load LIBRARY   runs one guard
check.py accept                                        makes today's header the baseline, after an addition
"""

import ctypes
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

HERE = Path(__file__).resolve().parent
HEADER = HERE.parents[1] / "include" / "capi.h"
VERSION_SCRIPT = HERE.parents[1] / "src" / "api" / "shunt.map"
FROZEN = HERE / "frozen" / "capi.h"
BASELINE = HERE / "baseline.abi"

SONAME = "libshunt.so.1"
SKIPPED = 77
PROTOTYPE = re.compile(r"^(?!typedef)(\w[\w *]*?\b(shunt_\w+)\([^;]*\));", re.MULTILINE)
SYSTEM_LIBRARY = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+))\.so\.\d+")


def require(condition: bool, message: str) -> None:
    if not condition:
        sys.exit(message)


def run(*command: str | Path, source: str = "") -> str:
    result = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    require(result.returncode == 0, f"{shlex.join(map(str, command))} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def compile_with(header: Path, source: str, *options: str | Path, language: str = "c") -> None:
    compiler = shlex.split(os.environ.get("CC", "cc"))
    run(*compiler, "-I", header.parent, *options, "-x", language, "-", source=f'#include "capi.h"\n{source}')


def declarations(header: Path) -> str:
    return re.sub(r"/\*.*?\*/", "", header.read_text(encoding="utf-8"), flags=re.DOTALL)


def prototypes(header: Path) -> dict[str, str]:
    return {name: prototype for prototype, name in PROTOTYPE.findall(declarations(header))}


def structs(header: Path) -> dict[str, list[str]]:
    bodies = re.findall(r"typedef struct (\w+) \{(.*?)\}", declarations(header), flags=re.DOTALL)
    return {name: re.findall(r"(\w+);", body) for name, body in bodies}


def build_stub(folder: Path) -> Path:
    """The header's functions with empty bodies. Unlike the library it has debug information, which abidiff needs; the
    library's own definitions are compiled against the same header, and check_exports counts them."""
    stub = folder / SONAME
    bodies = "".join(f"{prototype} {{ __builtin_trap(); }}\n" for prototype in prototypes(HEADER).values())
    link = f"-Wl,-soname,{SONAME},--version-script,{VERSION_SCRIPT}"
    compile_with(HEADER, bodies, "-std=c99", "-g", "-shared", "-fPIC", "-nostdlib", link, "-o", stub)
    return stub


def check_header(_library: Path, _folder: Path) -> None:
    """It is strict C99 and C++11, and its structs lead with their size and hide no padding."""
    variables = "".join(f"{name} a_{name};\n" for name in structs(HEADER))
    warnings = ("-fsyntax-only", "-Wall", "-Wextra", "-Wpadded", "-pedantic", "-Werror")
    compile_with(HEADER, variables, "-std=c99", "-Wstrict-prototypes", *warnings)
    compile_with(HEADER, variables, "-std=c++11", *warnings, language="c++")
    for name, fields in structs(HEADER).items():
        require(fields[0] == "struct_size", f"{name} does not start with struct_size")
    forbidden = re.search(r"\bunion\b|\.\.\.|: *\d+;|#define \w+\(", declarations(HEADER))
    require(forbidden is None, f"the ABI has no unions, varargs, bit-fields or function-like macros: {forbidden}")


def check_exports(library: Path, _folder: Path) -> None:
    """The library exports the header's functions, each under a version, and nothing else."""
    symbols = [line.split() for line in run("nm", "--dynamic", "--defined-only", library).splitlines()]
    exported = {name for _address, kind, name in symbols if kind != "A"}  # a version's own name is absolute
    unversioned = {name for name in exported if "@@SHUNT_" not in name}
    require(not unversioned, f"exported without a version: {sorted(unversioned)}")
    names = {name.partition("@")[0] for name in exported}
    declared = set(prototypes(HEADER))
    require(names == declared, f"missing: {sorted(declared - names)}; not declared: {sorted(names - declared)}")


def check_baseline(_library: Path, folder: Path) -> None:
    """Nothing has changed, not even harmlessly, that was not accepted on purpose."""
    if shutil.which("abidiff") is None:
        print("abidiff is not installed")
        sys.exit(SKIPPED)
    run("abidiff", "--harmless", "--no-architecture", "--no-default-suppression", BASELINE, build_stub(folder))


def check_frozen(_library: Path, folder: Path) -> None:
    """Every function, constant and field of the frozen header is still the same."""
    compile_with(HEADER, ";\n".join(prototypes(FROZEN).values()) + ";\n", "-fsyntax-only")  # a change conflicts
    lost = prototypes(FROZEN).keys() - prototypes(HEADER).keys()
    require(not lost, f"functions are gone: {sorted(lost)}")

    facts = sorted(set(re.findall(r"\bSHUNT_[A-Z0-9_]+", declarations(FROZEN))) - {"SHUNT_CAPI_H", "SHUNT_VERSION"})
    for name, fields in structs(FROZEN).items():
        for field in fields:
            facts += [f"offsetof({name}, {field})", f"sizeof((({name}*)0)->{field})"]
    prints = "".join(f'printf("{fact} = %lld\\n", (long long)({fact}));\n' for fact in facts)

    def values(header: Path) -> set[str]:
        compile_with(header, f"#include <stdio.h>\nint main(void) {{\n{prints}}}\n", "-o", folder / "facts")
        return set(run(folder / "facts").splitlines())

    broken = values(FROZEN) - values(HEADER)
    require(not broken, "these have ceased to hold:\n" + "\n".join(sorted(broken)))


def check_load(library: Path, _folder: Path) -> None:
    """It needs only the C and C++ runtimes, and with no GPU in sight it runs on the CPU and refuses CUDA."""
    dynamic = run("readelf", "--dynamic", library)
    require(f"[{SONAME}]" in dynamic, f"the soname is not {SONAME}")
    for needed in re.findall(r"\(NEEDED\).*\[(.*)\]", dynamic):
        require(SYSTEM_LIBRARY.fullmatch(needed) is not None, f"the library needs {needed}")

    class ContextDesc(ctypes.Structure):
        _fields_ = (("struct_size", ctypes.c_size_t), ("backend", ctypes.c_int32), ("device", ctypes.c_int32))

    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    shunt = ctypes.CDLL(str(library.resolve()), mode=os.RTLD_NOW)
    context = ctypes.c_void_p()
    backend_cuda, unsupported = 1, 2
    desc = ContextDesc(ctypes.sizeof(ContextDesc), backend_cuda)
    require(shunt.shunt_version() > 0, "the version is not positive")
    require(
        shunt.shunt_context_create(ctypes.byref(desc), ctypes.byref(context)) == unsupported, "CUDA was not refused"
    )
    require(shunt.shunt_context_create(None, ctypes.byref(context)) == 0, "the default context failed")
    shunt.shunt_context_destroy(context)


GUARDS: dict[str, Callable[[Path, Path], None]] = {
    "header": check_header,
    "exports": check_exports,
    "baseline": check_baseline,
    "frozen": check_frozen,
    "load": check_load,
}


def write_baseline(folder: Path) -> None:
    machine_free = ("--no-corpus-path", "--no-comp-dir-path", "--no-show-locs", "--no-architecture", "--short-locs")
    BASELINE.write_text(run("abidw", *machine_free, "--type-id-style", "hash", build_stub(folder)), encoding="utf-8")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        match sys.argv[1:]:
            case ["accept"]:
                write_baseline(Path(name))
            case [guard, library] if guard in GUARDS:
                GUARDS[guard](Path(library), Path(name))
            case _:
                sys.exit(__doc__)


if __name__ == "__main__":
    main()
