"""Every public function and method documents its arguments and its result.

Ruff only checks an `Args:` section that is there, and has no stable rule for `Returns:`.
"""

import ast
from importlib import import_module
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "densenet_jax"
EXEMPT = {"property", "cached_property", "override", "overload"}  # By their decorator.


def list_public_functions(parent, owner):
    """Walk the syntax tree `parent` of the module or class `owner`. Overrides are left out."""
    bases = getattr(owner, "__mro__", ())[1:]
    for node in parent.body:
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
            yield from list_public_functions(node, getattr(owner, node.name))
        elif isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
            decorators = {ast.unparse(each).rpartition(".")[2] for each in node.decorator_list}
            if not (decorators & EXEMPT or any(hasattr(base, node.name) for base in bases)):
                yield node


def list_missing_sections(function):
    text = ast.get_docstring(function) or ""
    arguments = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    if arguments - {"self", "cls"} and "Args:" not in text:
        yield "Args"
    result = ast.unparse(function.returns)
    returns = result not in ("None", "NoReturn", "Iterator[None]")
    if returns and "Returns:" not in text and "Yields:" not in text:
        yield "Returns"


def test_public_functions_have_their_sections():
    missing = []
    for path in sorted(PACKAGE.rglob("[!_]*.py")):
        name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        tree = ast.parse(path.read_text(encoding="utf-8"))
        for function in list_public_functions(tree, import_module(name)):
            missing += [f"{name}.{function.name}: {s}" for s in list_missing_sections(function)]
    assert not missing, "\n".join(missing)


@pytest.mark.parametrize(
    ("source", "missing"),
    [
        ('def f(x) -> int: "A summary."', ["Args", "Returns"]),
        ('def f(*x) -> None: "A summary."', ["Args"]),
        ('def f(self) -> None: "A summary."', []),
    ],
)
def test_a_missing_section_is_noticed(source, missing):
    assert [*list_missing_sections(ast.parse(source).body[0])] == missing
