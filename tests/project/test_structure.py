"""The order of imports is import-linter's to check: see pyproject.toml."""

import ast
import re
from pathlib import Path

PACKAGE = Path(__file__).parents[2] / "python" / "cnnkit"


def reaches_into_models(source):
    """Each `model._name`, also by way of `getattr` and the like."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(owner, name) | ast.Call(
                ast.Name("getattr" | "hasattr" | "setattr"), [owner, ast.Constant(str(name)), *_]
            ):
                is_model = re.search(r"(model|network)_?$", ast.unparse(owner))
                if is_model and re.match("_[a-z]", name):
                    yield node.lineno, name


def test_a_reach_is_found():
    source = "model._a; self.inner_model._b(); getattr(model, '_c', 0); self._d; model.__class__"
    assert sorted(name for _, name in reaches_into_models(source)) == ["_a", "_b", "_c"]


def test_nothing_reaches_into_a_model():
    found = [
        f"{path.relative_to(PACKAGE)}:{line} {name}"
        for path in sorted(PACKAGE.rglob("*.py"))
        for line, name in reaches_into_models(path.read_text(encoding="utf-8"))
    ]
    assert not found, "\n".join(found)
