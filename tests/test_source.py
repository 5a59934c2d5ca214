"""Rules for the source that no linter holds."""

import ast
import re
from pathlib import Path

import jaxmph

PACKAGE = Path(jaxmph.__file__).parent
SOURCES = {path: path.read_text("utf-8") for path in PACKAGE.rglob("*.py")}
FORMATTING = ("_tolerances.py", "summary.py")  # the second only chooses how to print numbers


def test_no_tolerance_is_unnamed():
    unnamed = [
        f"{path.name}:{node.lineno}"
        for path, text in SOURCES.items()
        if path.name not in FORMATTING
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Constant) and isinstance(node.value, float)
        if 0 < node.value < 0.005 or node.value >= 1000
    ]
    assert not unnamed


def test_every_tolerance_is_used():
    named = set(re.findall(r"^([A-Z]\w+) =", SOURCES[PACKAGE / "_tolerances.py"], re.M))
    assert named == set(re.findall(r"\btol\.(\w+)", "".join(SOURCES.values())))


def test_no_import_of_ours_is_hidden_in_a_function():
    assert not [
        f"{path.name}:{node.lineno}"
        for path, text in SOURCES.items()
        for function in ast.walk(ast.parse(text))
        if isinstance(function, ast.FunctionDef)
        for node in ast.walk(function)
        if isinstance(node, ast.ImportFrom) and node.level
    ]


def test_code_for_both_libraries_changes_no_array_in_place():
    assert not [
        f"{path.name}:{node.lineno}"
        for path, text in SOURCES.items()
        if re.search(r"namespace import [^.]*\bxp\b", text) and path.name != "pricing.py"
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.AugAssign)
    ]
