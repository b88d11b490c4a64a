"""Sphinx's settings for the manual, which `make docs` builds."""

import re
from pathlib import Path

from sphinx.application import Sphinx

project = html_title = "mocl_dist"
# The source folder is the repository's root. Were it docs/, Sphinx's own search.html would replace search.md.
root_doc = "docs/index"
include_patterns = ["*.md", "docs/*.md"]
exclude_patterns = [".*"]
extensions = ["myst_parser"]
myst_heading_anchors = 4  # the anchors that a Git host gives to headings, so one link works in both places
highlight_language = "text"
smartquotes = False  # they would turn the -- of an option into a dash
html_theme = "furo"
html_show_copyright = False
html_copy_source = False


def _add_navigation(app: Sphinx, page: str, source: list[str]) -> None:
    """Makes the sidebar from the sections of index.md, so that it can stay plain Markdown.

    Sphinx warns of a page that no section links to.
    """
    if page != root_doc:
        return
    for title, text in re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", source[0], re.MULTILINE | re.DOTALL):
        if pages := "\n".join(re.findall(r"\]\(([\w./-]+)\.md\)", text)):
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {title}\n\n{pages}\n```\n"


def _add_front_page(app: Sphinx, error: Exception | None) -> None:
    redirect = f'<!doctype html><meta http-equiv="refresh" content="0; url={root_doc}.html">\n'
    Path(app.outdir, "index.html").write_text(redirect, "utf-8")


def setup(app: Sphinx) -> None:
    app.connect("source-read", _add_navigation)
    app.connect("build-finished", _add_front_page)
