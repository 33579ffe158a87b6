"""Finds, in a binding's sources, which fields of which struct of capi.h it passes or reads.

Each reader takes the text of every source file, and returns pairs such as ("shunt_moe_desc", "top_k"). A name counts
only where the code ties it to that struct: a field of the same name in another struct, or a comment, does not.
"""

import ast
import re
from collections.abc import Iterable, Iterator

Field = tuple[str, str]


def without_comments(source: str) -> str:
    """Removes the comments and strings of C, Rust or Java."""
    return re.sub(r'/\*.*?\*/|//[^\n]*|"(?:[^"\\]|\\.)*"', "", source, flags=re.S)


def _top_level(source: str, start: int) -> str:
    """The text inside the bracket that opens before `start`, less whatever is in nested brackets."""
    kept, depth = [], 0
    for character in source[start:]:
        depth -= character in ")]}"
        if depth < 0:
            break
        if depth == 0:
            kept.append(character)
        depth += character in "([{"
    return "".join(kept)


def in_header(header: str) -> set[Field]:
    structs = re.findall(r"typedef struct (\w+) \{(.*?)\}", without_comments(header), re.S)
    fields = {(name, field) for name, body in structs for field in re.findall(r"(\w+);", body)}
    return {(name, field) for name, field in fields if field not in ("struct_size", "reserved")}


def in_rust(sources: Iterable[str]) -> set[Field]:
    """Reads `shunt_name { field, ... }`, which is how literals, patterns and the crate's macros all name fields."""
    found: set[Field] = set()
    for source in map(without_comments, sources):
        for struct in re.finditer(r"(?<!-> sys::)\b(shunt_\w+) \{", source):
            names = re.findall(r"(?:^|,)\s*(\w+)\s*(?=[:,]|$)", _top_level(source, struct.end()))
            found |= {(struct[1], name) for name in names}
    return found


def _java_fields(source: str) -> Iterator[Field]:
    def struct_of(variable: str, position: int) -> str | None:
        declarations = re.findall(rf"(\w+) {variable}\s*[=,)]", source[:position])
        return declarations[-1] if declarations and declarations[-1].startswith("shunt_") else None

    # Accessors are called on a variable of the struct's type.
    for call in re.finditer(r"(\w+)\.[gs]et([A-Z]\w*)\(", source):
        if struct := struct_of(call[1], call.start()):
            yield struct, call[2]

    # Reflection passes every public field of a class that extends Fields.
    for subclass in re.finditer(r"extends Fields \{", source):
        if made := re.compile(r"Struct newStruct\(\) \{[^}]*?new (shunt_\w+)").search(source, subclass.end()):
            for name in re.findall(r"public [\w.\[\]]+ (\w+)[ ;]", _top_level(source, subclass.end())):
                yield made[1], name

    # Reflection fills every component of a record.
    for read in re.finditer(r"(\w+)\.class,\s*(?:new (shunt_\w+)|(\w+)\))", source):
        record = re.search(rf"record {read[1]}\((.*?)\)", source, re.S)
        if record and (struct := read[2] or struct_of(read[3], read.start())):
            for component in record[1].split(","):
                yield struct, component.split()[-1]


def in_java(sources: Iterable[str]) -> set[Field]:
    fields = (field for source in sources for field in _java_fields(without_comments(source)))
    return {(struct, re.sub("(?<=.)(?=[A-Z])", "_", name).lower()) for struct, name in fields}


def _struct_made_by(node: ast.AST) -> str | None:
    match node:
        case ast.Call(ast.Name("struct"), [ast.Constant(str(name))]):
            return f"shunt_{name}"
    return None


def _function_fields(function: ast.FunctionDef) -> Iterator[Field]:
    """Reads the keywords of `struct("name", ...)`, and the attributes of the variable that it is assigned to."""
    variables = {}
    for node in ast.walk(function):
        match node:
            case ast.Assign([ast.Name(variable)], value) if struct := _struct_made_by(value):
                variables[variable] = struct
            case ast.Call(_, _, keywords) if struct := _struct_made_by(node):
                yield from ((struct, keyword.arg) for keyword in keywords if keyword.arg)
    for node in ast.walk(function):
        match node:
            case ast.Attribute(ast.Name(variable), name) if variable in variables:
                yield variables[variable], name


def _record_names(record: ast.ClassDef, classes: dict[str, ast.ClassDef]) -> Iterator[str]:
    """Reads a Record's dataclass fields, the keys that its `_fields` adds, and those of its bases."""
    for node in record.body:
        match node:
            case ast.AnnAssign(ast.Name(name)) if not name.startswith("_"):
                yield name
            case ast.FunctionDef("_fields"):
                keys = (key for part in ast.walk(node) if isinstance(part, ast.Dict) for key in part.keys)
                yield from (str(key.value) for key in keys if isinstance(key, ast.Constant))
    for base in record.bases:
        if isinstance(base, ast.Name) and base.id in classes:
            yield from _record_names(classes[base.id], classes)


def in_python(sources: Iterable[str]) -> set[Field]:
    nodes = [node for source in sources for node in ast.walk(ast.parse(source))]
    found = {field for node in nodes if isinstance(node, ast.FunctionDef) for field in _function_fields(node)}
    classes = {node.name: node for node in nodes if isinstance(node, ast.ClassDef)}
    for record in classes.values():
        for node in record.body:
            match node:
                case ast.Assign([ast.Name("_struct")], ast.Constant(str(struct))):
                    found |= {(f"shunt_{struct}", name) for name in _record_names(record, classes)}
    return found
