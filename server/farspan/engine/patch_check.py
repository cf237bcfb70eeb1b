"""Checks `patches` against the installed source, which it reads and does not import."""

import ast
import importlib.util
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path

from farspan.engine.patches import PATCHES, Patch, Process
from farspan.errors import IncompatibleEngine

_Function = ast.FunctionDef | ast.AsyncFunctionDef


def check_patches(*processes: Process) -> None:
    patches = (patch for process in processes for patch in PATCHES[process])
    if found := list(faults(patches, source_of)):
        raise IncompatibleEngine("; ".join(found))


def source_of(module: str) -> str:
    """Empty if there is no such module."""
    package, *inner = module.split(".")
    spec = importlib.util.find_spec(package)
    path = Path(spec.origin or "").parent.joinpath(*inner) if spec else Path(package)
    file = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return file.read_text("utf-8") if file.exists() else ""


def faults(patches: Iterable[Patch], source_of: Callable[[str], str]) -> Iterator[str]:
    parsed = cache(lambda module: ast.parse(source_of(module)))
    for patch in patches:
        module, _, name = patch.place.partition(":")
        body = parsed(module).body
        scope = [node for node in body if not name or getattr(node, "name", "") == name]
        if not scope:
            yield f"{patch.place} is missing"
            continue
        nodes = [node for statement in scope for node in ast.walk(statement)]
        functions = [node for node in nodes if isinstance(node, _Function)]
        for target in patch.targets:
            if fault := _fault(target, nodes, functions):
                yield f"in {patch.place}, {fault}"


def _fault(target: str, nodes: list[ast.AST], functions: list[_Function]) -> str | None:
    if match := re.fullmatch(r"only (.+) use (\w+)", target):
        allowed = match[1].split(", ")
        others = {f.name for f in functions if f.name not in allowed and _uses(f, match[2])}
        return f"{match[2]} is now used by {', '.join(sorted(others))}" if others else None
    if match := re.fullmatch(r"(\w+) uses (\w+)", target):
        uses = any(f.name == match[1] and _uses(f, match[2]) for f in functions)
        return None if uses else f"{match[1]} no longer uses {match[2]}"
    name, is_function, _ = target.partition("(")
    if not is_function:
        return None if name in map(_defined, nodes) else f"{name} is missing"
    signatures = [_signature(function) for function in functions if function.name == name]
    if not signatures:
        return f"{name} is missing"
    return None if target in signatures else f"{target} has become {signatures[-1]}"


def _uses(function: _Function, name: str) -> bool:
    return any(isinstance(node, ast.Attribute) and node.attr == name for node in ast.walk(function))


def _defined(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name, ctx=ast.Store()) | ast.Attribute(attr=name, ctx=ast.Store()):
            return name
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.alias():
            return node.name
    return None


def _signature(function: _Function) -> str:
    given = function.args
    names = [a.arg for a in (*given.posonlyargs, *given.args) if a.arg not in ("self", "cls")]
    if given.vararg or given.kwonlyargs:
        names.append(f"*{given.vararg.arg if given.vararg else ''}")
    names += [argument.arg for argument in given.kwonlyargs]
    names += [f"**{given.kwarg.arg}"] if given.kwarg else []
    return f"{function.name}({', '.join(names)})"
