"""The code in the README, the manual, the docstrings and the examples runs."""

import doctest
import importlib
import os
import pkgutil
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import afsolvers
import afsolvers_backends

ROOT = Path(__file__).parents[1]
MODULES = [
    module.name
    for package in (afsolvers, afsolvers_backends)
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + ".")
    if not module.name.endswith(".arrayfire")  # importing it needs the native library
]


def files(*patterns):
    paths = sorted(path for pattern in patterns for path in ROOT.glob(pattern))
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT), str(ROOT / "backends")]))
    yield
    pyplot.close("all")


@pytest.mark.parametrize("name", MODULES)
def test_docstrings(name):
    assert not doctest.testmod(importlib.import_module(name)).failed


@files("README.md", "docs/*.md")
def test_pages(path):
    text = path.read_text(encoding="utf-8")
    Path("page.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)), "utf-8")
    runpy.run_path("page.py")
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (path.parent / link).exists()


@files("examples/*.py")
def test_scripts(path):
    for package in re.findall(r"^(?:import|from) (\w+)", path.read_text("utf-8"), re.M):
        pytest.importorskip(package)
    subprocess.run([sys.executable, path], check=True)


@files("examples/*.ipynb")
def test_notebooks(path):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbclient.execute(nbformat.read(path, 4), timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
