"""The manual's examples run. Each page runs top to bottom in a folder of its own.

- A block with `title="name"` is written to that file. A Python one must import.
- A `diff` block with a title changes that file. A line `@@` separates two changes.
- Other `python` blocks run in one namespace, with top-level `await`.
- In a `console` block each `$ ` line runs, and must print the lines under it, in order; `...` matches
  anything. It must exit with 0, or with N if it ends in `# exits N`.
- A command that ends in `# keeps running` is a server. The page goes on once it has printed its lines, and
  the next such command stops it. On such a page, the port 8000 is replaced with a free one.
- A block that uses FastMCP, LangChain or the OpenAI Agents SDK runs only in a second pass, marked `once`.
  Their newest releases don't install beside the lowest versions of Actum's dependencies.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.pages import BLOCK, RECIPE

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page",
    [each for each in PAGES if re.search("```(python|console)", each.read_text())],
    ids=lambda page: page.name,
)
def test_a_pages_examples_run(page, tmp_path):
    run(page, tmp_path)


@pytest.mark.once
@pytest.mark.parametrize(
    "page", [each for each in PAGES if RECIPE.search(each.read_text())], ids=lambda page: page.name
)
def test_a_pages_recipes_run_with_the_real_libraries(page, tmp_path):
    run(page, tmp_path, "--recipes")


def run(page, tmp_path, *options):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT)])}
    command = [sys.executable, "-m", "tests.support.pages", page, *options]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, input="")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        found = page.parent / target if target else page
        assert found.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", found.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_readme_shows_the_quickstart_and_lists_every_page():
    readme = PAGES[0].read_text()
    assert (ROOT / "examples/quickstart.py").read_text() in readme
    # The site's menu is made from this table, so a link elsewhere in the README isn't enough.
    listed = re.findall(r"\((?:docs/)?([^)#]*)\)", readme.partition("## Manual")[2])
    assert {page.name for page in PAGES[1:]} - set(listed) == set()
    assert listed[0] == "tutorial.md"
