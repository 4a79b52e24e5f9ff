import nbformat
import pytest
from nbclient import NotebookClient

from tests.support.environment import PROJECT
from tests.support.triton import require_triton


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def pictures(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


@pytest.mark.parametrize(("name", "picture_count"), [("walkthrough", 3), ("old_repository", 0), ("pytorch", 0)])
def test_notebook_runs_from_top_to_bottom(name, picture_count):
    require_triton()
    notebook = nbformat.read(PROJECT / "notebooks" / f"{name}.ipynb", as_version=4)
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code"), "run `make notebooks`"
    assert pictures(notebook) == picture_count

    NotebookClient(notebook, timeout=240, resources={"metadata": {"path": PROJECT / "notebooks"}}).execute()
    assert pictures(notebook) == picture_count
    assert [output.text for output in outputs(notebook) if output.get("name") == "stderr"] == []
