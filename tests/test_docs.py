"""The manual's examples run, its links resolve, and its reference is complete."""

import inspect
import re
from pathlib import Path

import pytest

import jaxcart

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """The headings, as GitHub names them in links."""
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_examples_run_in_order(page, tmp_path, monkeypatch):
    plt = pytest.importorskip("matplotlib.pyplot")
    plt.switch_backend("Agg")
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in FENCED.finditer(text):
        if block[1] == "python":
            lines_above = "\n" * text.count("\n", 0, block.start(2))  # For true line numbers.
            exec(compile(lines_above + block[2], page, "exec"), namespace)
    plt.close("all")


@each_page
def test_relative_links_resolve(page):
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def public_names():
    """Each export, and the options and methods that jaxcart gives it."""
    yield from jaxcart.__all__
    yield from jaxcart.datasets.__all__
    for export in map(vars(jaxcart).get, jaxcart.__all__):
        if inspect.isfunction(export) or hasattr(export, "fit"):
            yield from inspect.signature(export).parameters
        if hasattr(export, "fit"):
            for name, method in inspect.getmembers(export, inspect.isfunction):
                if method.__module__.startswith("jaxcart") and not name.startswith("_"):
                    yield name


def test_reference_has_every_public_name():
    text = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    code = " ".join(re.findall(r"`+([^`]+)`+", text))

    assert set(public_names()) - set(re.findall(r"\w+", code)) == set()
