"""A package of kernels under PyInstaller, Sphinx and an editable install that rebuilds."""

import os
import shutil
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest

import dlspan
from support import ROOT, kernels

SITE = Path(dlspan.__file__).parent.parent


def run(*command, cwd, path=()):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [SITE, *path]))}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def project(tmp_path):
    (tmp_path / "bags").mkdir()
    shutil.copy(kernels("protocols"), tmp_path / "bags/libbags.so")
    load = 'import dlspan\nglobals().update(vars(dlspan.load("libbags.so", module=__name__)))\n'
    (tmp_path / "bags/__init__.py").write_text(load)
    return tmp_path


def test_pyinstaller_bundles_what_is_imported_by_name(project):
    # A build in the checkout has no metadata, so this gives it the entry point that a wheel has.
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    (metadata := project / "dlspan-0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: dlspan\nVersion: 0\n")
    hooks = declared["pyinstaller40"]["hook-dirs"]
    (metadata / "entry_points.txt").write_text(f"[pyinstaller40]\nhook-dirs = {hooks}\n")
    (project / "app.py").write_text(
        "import pickle, numpy, bags\nbag = bags.Bag()\nbag.items = [1, 2]\n"
        "print(pickle.loads(pickle.dumps(bag)).sum, bags.hypotenuse(3, 4))\n"
    )
    options = "--log-level=WARN", "--collect-binaries", "bags"
    run(sys.executable, "-m", "PyInstaller", *options, "app.py", cwd=project, path=[project])
    assert run(project / "dist/app/app", cwd="/") == "3.0 5.0\n"
    assert not {"torch", "jax"} & {each.name for each in project.glob("dist/app/_internal/*")}


def test_sphinx_shows_methods_and_properties(project):
    (project / "conf.py").write_text('extensions = ["sphinx.ext.autodoc", "sphinx.ext.napoleon"]')
    (project / "index.rst").write_text(".. automodule:: bags\n   :members:\n   :undoc-members:\n")
    run(sys.executable, "-m", "sphinx", "-qW", "-btext", ".", "out", cwd=project, path=[project])
    text = " ".join((project / "out/index.txt").read_text().split())
    for expected in (
        "class bags.Bag(limit=3)",
        "push(item) Adds an item. Bag.push: self, item Returns: The same bag. Return type: Bag ",
        "static empty()",
        "property limit The most items.",
        "bags.fuller(a, b)",
    ):
        assert expected in text


def test_editable_install_rebuilds_an_edited_kernel(tmp_path):
    source = shutil.copytree(ROOT / "examples/wheel", tmp_path / "source")
    settings = (
        "editable.rebuild=true",
        "build-dir=build",
        f"cmake.define.dlspan_DIR={SITE}/dlspan/cmake",
    )
    install = "-m pip install --no-deps --no-build-isolation --target installed --editable source"
    run(sys.executable, *install.split(), *(f"-C{each}" for each in settings), cwd=tmp_path)
    time.sleep(1.1)  # CMake installs no file that is within a second of the old one.
    with (source / "src/peaks.cpp").open("a") as file:
        file.write('DLSPAN_EXPORT_AS("answer", "", [] { return 42; });\n')
    use = "import site; site.addsitedir('installed'); import smoothing; print(smoothing.answer())"
    assert run(sys.executable, "-c", use, cwd=tmp_path).splitlines()[-1] == "42"
