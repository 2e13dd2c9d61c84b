"""The manual's commands take flags that exist, and its links lead somewhere."""

import re
import shlex

import pytest
import typer

from streamdistill.cli.app import app
from tests.support.running import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_flags(page):
    text, commands = page.read_text(encoding="utf-8"), typer.main.get_command(app).commands
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists()
        headings = re.findall("^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    for name, rest in re.findall(r"streamdistill ([a-z]+) (--[^`\n|]*)", text.replace("\\\n", "")):
        known = {flag for parameter in commands[name].params for flag in parameter.opts}
        assert {word for word in shlex.split(rest, comments=True) if word.startswith("--")} <= known
