"""docs/reference/python-api.md, from the signatures and docstrings of the public API.

It reads the source, because neither a field's docstring nor a name that is imported under
TYPE_CHECKING exists at run time.
"""

import ast
import importlib
import inspect
import pkgutil
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import Any

import tpuctl
from scripts.generate_docs.markdown import code, page, table
from tpuctl import errors, testing


@dataclass(frozen=True)
class Member:
    """A function, a method, a property or a field."""

    signature: str
    type: str
    """For a function, what it returns."""
    text: str
    module: str
    is_property: bool = False
    """Unlike fields, properties are not in the JSON output."""


def python_api() -> str:
    public = [getattr(tpuctl, name) for name in tpuctl.__all__]
    functions = [_function(_node(f), f.__module__) for f in public if inspect.isfunction(f)]
    classes = [each for each in public if inspect.isclass(each) and each is not errors.TpuctlError]
    classes = list(dict.fromkeys([*classes, testing.Simulation, *_classes_used(functions)]))
    blocks = ["## Functions", _list(functions)]
    # The list grows in the loop, by the plans and the other results that have no public name.
    for cls in classes:
        members = list(_members(cls))
        blocks += filter(None, (f"## {cls.__name__}", _docstring(_node(cls)), _list(members)))
        if cls is not tpuctl.Settings:
            classes += [used for used in _classes_used(members) if used not in classes]
    return page(
        "Python API reference",
        "For an introduction, see [Use tpuctl from Python](python.md). `Simulation` is the type of "
        "the pytest fixture `tpuctl_sim`.",
        *blocks,
        "## Errors",
        "These are in `tpuctl.errors`. With `--json`, the class name is the error's `type`.",
        _errors(),
    )


@cache
def _source(module: str) -> ast.Module:
    return ast.parse(inspect.getsource(importlib.import_module(module)))


def _node(thing: Any) -> Any:
    nodes = _source(thing.__module__).body
    return next(node for node in nodes if getattr(node, "name", "") == thing.__name__)


def _members(cls: type) -> Iterator[Member]:
    for base in (base for base in cls.__mro__ if base.__module__.startswith("tpuctl.")):
        for node, after in pairwise([*_node(base).body, None]):
            if isinstance(node, ast.AnnAssign) and (name := ast.unparse(node.target))[0] != "_":
                text = ast.literal_eval(after.value) if isinstance(after, ast.Expr) else ""
                yield Member(name, _type(node.annotation), " ".join(text.split()), base.__module__)
            elif isinstance(node, ast.FunctionDef) and _is_for_users(node, cls):
                method = _function(node, base.__module__)
                yield replace(method, signature=method.signature.replace("__init__", "Client"))


def _is_for_users(method: ast.FunctionDef, cls: type) -> bool:
    """Users construct only a Client, so other constructors, and class methods, are internal."""
    if method.name == "__init__":
        return cls is tpuctl.Client
    return method.name[0] != "_" and not _is_decorated(method, "classmethod")


def _is_decorated(node: ast.FunctionDef, word: str) -> bool:
    return any(word in ast.unparse(decorator) for decorator in node.decorator_list)


def _function(node: ast.FunctionDef, module: str) -> Member:
    for argument in (each for each in ast.walk(node.args) if isinstance(each, ast.arg)):
        argument.annotation = None
    arguments = re.sub(r"^self(, )?", "", ast.unparse(node.args))
    returns, text = _type(node.returns), _docstring(node)
    if _is_decorated(node, "property"):
        return Member(node.name, returns, text, module, is_property=True)
    return Member(f"{node.name}({arguments})", returns, text, module)


def _type(annotation: Any) -> str:
    text = (
        str(annotation.value) if isinstance(annotation, ast.Constant) else ast.unparse(annotation)
    )
    return text if "Literal" in text else text.replace("'", "")


def _docstring(node: Any) -> str:
    return " ".join((ast.get_docstring(node) or "").split())


def _classes_used(members: Iterable[Member]) -> list[type]:
    members = (member for member in members if not member.is_property)
    names = ((m.module, name) for m in members for name in re.findall(r"[\w.]+", m.type))
    found = dict.fromkeys(_resolve(module, name) for module, name in names)
    ours = (c for c in found if inspect.isclass(c) and c.__module__.startswith("tpuctl."))
    return [cls for cls in ours if not issubclass(cls, Exception)]


def _resolve(module: str, name: str) -> object:
    first = name.partition(".")[0]
    for node in ast.walk(_source(module)):
        if isinstance(node, ast.ImportFrom) and first in (alias.name for alias in node.names):
            return pkgutil.resolve_name(f"{node.module}.{name}")
    return getattr(importlib.import_module(module), name, None)


def _list(members: Iterable[Member]) -> str:
    return "\n".join(
        f"- `{m.signature}{' ->' if '(' in m.signature else ':'} {m.type}`"
        + (" (property)" if m.is_property else "")
        + (f"<br>{m.text}" if m.text else "")
        for m in members
    )


def _errors() -> str:
    classes = (each for each in vars(errors).values() if inspect.isclass(each))
    rows = [
        (code(c.__name__), code(c.__bases__[0].__name__), str(c.exit_code), _docstring(_node(c)))
        for c in classes
        if issubclass(c, errors.TpuctlError)
    ]
    return table(("Class", "Base class", "Exit code", "Meaning"), rows)
