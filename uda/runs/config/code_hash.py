"""A hash of a user's own method, which changes when its code does."""

import ast
import hashlib
import inspect
import sys
import sysconfig
import textwrap
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

PLAIN = (bool, int, float, str, tuple, list, dict)
LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def code_hash(code: Callable[..., Any]) -> str:
    """Covers the class or function, and the user's bases, functions and constants that it names.

    Comments, layout and the rest of its file do not count.
    """
    pieces = _pieces(code, code.__module__.partition(".")[0], set())
    return hashlib.sha256("\n".join(pieces).encode()).hexdigest()[:16]


def own_functions(code: Callable[..., Any]) -> Iterator[ast.AST]:
    """The functions that `code_hash` covers, parsed. One without a source stands as a write."""
    if not is_installed(code):
        for piece in _pieces(code, code.__module__.partition(".")[0], set()):
            if piece.startswith(("def ", "@", "(b")):
                yield ast.parse("setattr()" if piece.startswith("(") else piece)


def is_installed(code: Any) -> bool:
    """Whether it is Python's, torch's, Lightning's or uda's."""
    top = code.__module__.partition(".")[0]
    return top in ("uda", "torch", "lightning") or top in sys.stdlib_module_names


def _pieces(item: Any, package: str, seen: set[int]) -> Iterator[str]:
    item = item.fget if isinstance(item, property) else item
    item = inspect.unwrap(item)
    if isinstance(item, PLAIN):
        if " at 0x" not in repr(item):
            yield repr(item)
    elif id(item) not in seen and _is_own(item, package):
        seen.add(id(item))
        if inspect.isclass(item):
            members = (value for name, value in vars(item).items() if name not in _BOOKKEEPING)
            named = [*item.__bases__, *members]
        else:
            yield _text(item)
            names = list(_names(item.__code__))
            named = [item.__globals__[name] for name in names if name in item.__globals__]
            modules = [vars(module) for module in named if inspect.ismodule(module)]
            named += [m[n] for m in modules for n in names if inspect.isroutine(m.get(n))]
        for other in named:
            yield from _pieces(other, package, seen)


_BOOKKEEPING = ("__module__", "__doc__", "__annotations__", "__firstlineno__", "__slotnames__")


def _is_own(item: Any, package: str) -> bool:
    """In the method's own package, or in any file that is neither uda's nor installed."""
    if not (inspect.isclass(item) or inspect.isfunction(item)):
        return False
    top = (item.__module__ or "").partition(".")[0]
    file = getattr(sys.modules.get(top), "__file__", None)
    return top == package or (top != "uda" and file is not None and not file.startswith(LIBRARIES))


def _text(function: Any) -> str:
    try:
        return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(function))))
    except (OSError, SyntaxError):  # Typed at a prompt, so there is no source.
        code = function.__code__
        constants = [value for value in code.co_consts if not isinstance(value, CodeType)]
        return repr((code.co_code, code.co_names, constants, function.__kwdefaults__))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)
