"""Rules for the package's layout that the import contract can't state."""

import ast
import re
from collections import Counter

import pytest

import migrate
from tests.support.environment import PROJECT

PACKAGE = PROJECT / "migrate"


def test_no_module_has_the_name_of_a_public_function():
    """Importing it would put the module in the function's place."""
    assert not {path.stem for path in PACKAGE.iterdir()} & set(migrate.__all__)


def test_each_class_name_has_one_meaning():
    trees = (ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py"))
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    # Triton's Python backend prescribes this one.
    assert [name for name, count in names.items() if count > 1] == ["TritonPythonModel"]


@pytest.mark.parametrize(
    ("pattern", "homes"),
    [
        (r"options\.(backend|lookup|plugin)\b", set()),
        (r"^\s*(import|from) redis\b", {"tables"}),
        (r"os\.environ\b.*FILES_VARIABLE", {"tables"}),
    ],
)
def test_a_question_is_asked_in_one_place(pattern, homes):
    """Other code asks a Target or a TableStore."""
    asking = (path for path in PACKAGE.rglob("*.py") if re.search(pattern, path.read_text(), re.MULTILINE))
    assert {path.relative_to(PACKAGE).parts[0] for path in asking} == homes
