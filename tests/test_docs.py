"""The manual's examples run and print what their comments say, and the notebooks run."""

import inspect
import re
import sys
from collections import defaultdict
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import jaxmph as mph

ROOT = Path(__file__).parent.parent
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text("utf-8")
]


def printed_by_line(page):
    """Run the page's examples, keeping their line numbers."""
    pieces = re.split(r"(?s)(?<=```python)(\n.*?)(?=```)", page.read_text("utf-8"))
    code = "".join(piece if i % 2 else "\n" * piece.count("\n") for i, piece in enumerate(pieces))
    printed = defaultdict(list)

    def record(*values):
        printed[inspect.stack()[1].lineno].append(" ".join(map(str, values)))

    exec(compile(code, page.name, "exec"), {"print": record, "__name__": "example"})
    return {line: "; ".join(texts) for line, texts in printed.items()}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page):
    lines, printed = page.read_text("utf-8").splitlines(), printed_by_line(page)
    assert printed
    for line, text in printed.items():
        assert lines[line - 1].endswith(f"# {text}") or lines[line].strip() == f"# {text}"


def test_every_public_name_is_in_the_manual():
    manual = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))
    modules = (mph, mph.stats, mph.links, mph.models, mph.plots, mph.datasets)
    names = [name for module in modules for name in module.__all__ if name != "Estimate"]
    names += [
        name
        for owner in (mph.Fit, mph.Model)
        for name in dir(owner)
        if not name.startswith(("_", "tree_"))
    ]
    assert not [name for name in names if not re.search(rf"\b{name}\b", manual)]


# What each notebook must print, and how many pictures it must draw.
NOTEBOOKS = {
    "1_tour": (["HLP model for a 2 x 3 table", "is not homogeneous"], 1),
    "2_custom_constraint": (["df=2, converged"], 2),
    "3_simulation_study": (["coverage", "likelihood"], 2),
    "4_bootstrap": (["χ² gives 0.662", "replicates=200000, failed=0"], 2),
    "5_marginal_models": (["drug[T.new]:score(margin)", "16 variables"], 1),
}


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebook(path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    notebook = NotebookClient(nbformat.read(path, 4), timeout=600, kernel_name="python3").execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = [output.get("data") or {"text": output["text"]} for output in outputs]
    text = "".join(str(value) for data in shown for kind, value in data.items() if "text" in kind)
    phrases, pictures = NOTEBOOKS[path.stem]
    assert not [phrase for phrase in phrases if phrase not in text] and "Warning" not in text
    assert sum("image/png" in data for data in shown) == pictures
