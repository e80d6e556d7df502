"""Sphinx's settings for `scripts/docs`. The README is the front page, and its table of pages is the menu."""

import importlib
import importlib.metadata
import inspect
import pkgutil
import re
import shutil
import sys
import typing
from dataclasses import fields, is_dataclass
from pathlib import Path

import httpx2
from sphinx.pycode import ModuleAnalyzer
from sphinx.util.inspect import stringify_signature

import actum
from actum.http.parts import Part, Settings
from actum.mcp import Binding, Changed, View
from actum.mcp._server.http import McpEndpoint

project, release = "Actum", importlib.metadata.version("actum")
root_doc = "README"
include_patterns = [
    "README.md",
    "CONTRIBUTING.md",
    "docs/*.md",
    "docs/site/api.rst",
    "docs/site/modules/*.rst",
]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 4
autodoc_member_order = "bysource"
napoleon_use_ivar = True  # Otherwise an attribute that also has a `#:` comment is described twice.
autodoc_typehints_format = "short"
python_maximum_signature_line_length = 90
toc_object_entries_show_parents = "hide"
html_theme, html_title = "furo", "Actum"
html_show_copyright = html_copy_source = False

#: Names that some annotations use, and that their modules import only for type checkers.
_IMPORTED_LATE = {"httpx2": httpx2, "Settings": Settings, "Part": Part, "McpEndpoint": McpEndpoint}
_IMPORTED_LATE |= {"Binding": Binding, "Changed": Changed, "View": View}


def _constants(module):
    """The docstring of each constant and alias. Autodoc looks for one only in the module that exports the name."""
    found, values = {}, {name: getattr(module, name) for name in module.__all__}
    names = [
        name for name, each in values.items() if not (inspect.isfunction(each) or isinstance(each, type))
    ]
    for source in [each for name, each in sys.modules.items() if name.partition(".")[0] == "actum"]:
        if vars(source).keys().isdisjoint(names):
            continue
        for (owner, name), lines in ModuleAnalyzer.for_module(source.__name__).find_attr_docs().items():
            if not owner and name in names and getattr(source, name, None) is values[name]:
                found[name] = _as_rst(lines)
    return found


def _public_names():
    """By module. A name that several modules export is described in the first alone."""
    names = (each.name for each in pkgutil.walk_packages(actum.__path__, "actum.") if "._" not in each.name)
    found, seen = {}, set()
    for name in ["actum", *sorted(names, key=lambda name: (name.startswith("actum.core"), name))]:
        module = importlib.import_module(name)
        exported = {each: (each, id(getattr(module, each))) for each in getattr(module, "__all__", ())}
        if own := [each for each, key in exported.items() if key not in seen]:
            found[name] = own
        seen.update(exported.values())
    return found


def _forget_overloads(value):
    """They are for type checkers. Autodoc would show them as written, and `_signature` would not be asked."""
    function = value.__init__ if isinstance(value, type) else value
    if inspect.isfunction(function) and typing.get_overloads(function):
        analyzer = ModuleAnalyzer.for_module(value.__module__)
        analyzer.analyze()
        for name, overloads in list(analyzer.overloads.items()):
            if "Unpack[" in str(overloads):
                del analyzer.overloads[name]


def _write_reference(app, config):
    """Write a page for each module. Git ignores their folder."""
    folder = Path(__file__).with_name("modules")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for name, own in _public_names().items():
        module = importlib.import_module(name)
        constants = _constants(module)
        for each in own:
            _forget_overloads(getattr(module, each))
        text = f"{name}\n{'=' * len(name)}\n\n.. automodule:: {name}\n"
        if members := [each for each in own if each not in constants]:
            text += f"   :members: {', '.join(members)}\n"
        for each in filter(constants.__contains__, own):
            text += f"\n.. py:data:: {each}\n\n" + "".join(f"   {line}\n" for line in constants[each])
        (folder / f"{name}.rst").write_text(text, encoding="utf-8")


def _page(app, name, source):
    if name == "docs/site/api":
        source[0] += "\n.. toctree::\n   :maxdepth: 2\n\n" + "".join(
            f"   modules/{each}\n" for each in _public_names()
        )
    # The examples are in the repository, and not on the site.
    source[0] = re.sub(r"\[([^]]*)\]\((?:\.\./)?examples/[^)]*\)", r"\1", source[0])
    source[0] = re.sub(r'```(\w+) title="([^"]*)"', r"```{code-block} \1\n:caption: \2\n", source[0])
    if name == root_doc:
        listed = set()
        rows = re.findall(
            r"^\| ([^|]+) \|(.*\]\(docs/.*)\|$", source[0].partition("## Manual")[2], re.MULTILINE
        )
        for topic, links in [*rows, ("Reference", "(docs/site/api.md)")]:
            pages = [page for page in re.findall(r"\(([^):#]*)\.md\)", links) if page not in listed]
            listed.update(pages)
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {topic}\n\n" + "\n".join(pages) + "\n```\n"


def _as_rst(lines):
    """Docstrings fence their examples as Markdown does, since editors show them so."""
    converted, is_code = [], False
    for line in lines:
        if line.strip().startswith("```"):
            is_code = not is_code
            converted += ["", f".. code-block:: {line.strip('` ') or 'python'}", ""] if is_code else [""]
        else:
            converted.append(f"   {line}" if is_code else re.sub(r"`([^`]+)`", r"``\1``\\ ", line))
    return converted


def _docstring(app, what, name, value, options, lines):
    lines[:] = _as_rst(lines)


def _signature(app, what, name, value, options, signature, returns):
    """Write each option as a parameter of its own, with its type linked, in place of `**options: Unpack[...]`."""
    if signature is None or not re.search(r"Unpack\[|<factory>|Annotated\[", signature):
        return None
    function = value.__init__ if inspect.isclass(value) else value
    hints, parameters = typing.get_type_hints(function, localns=_IMPORTED_LATE), []
    factories = {each.name: each.default_factory for each in fields(value)} if is_dataclass(value) else {}
    for each in inspect.signature(value).parameters.values():
        hint = hints.get(each.name, each.empty)
        if typing.get_origin(hint) is typing.Unpack:
            given = {each.name for each in parameters}
            parameters += [
                inspect.Parameter(option, each.KEYWORD_ONLY, default=_Omitted(), annotation=kind)
                for option, kind in typing.get_type_hints(typing.get_args(hint)[0]).items()
                if option not in given
            ]
        elif each.name not in ("self", "cls"):
            default = factories[each.name]() if repr(each.default) == "<factory>" else each.default
            parameters.append(each.replace(annotation=hint, default=default))
    return stringify_signature(inspect.Signature(parameters), unqualified_typehints=True), returns


class _Omitted:
    """The default of an option, which the text below its signature gives."""

    def __repr__(self):
        return "..."


def _front_page(app, error):
    if error is None:
        shutil.copy(Path(app.outdir, "README.html"), Path(app.outdir, "index.html"))


def setup(app):
    app.connect("config-inited", _write_reference)
    app.connect("autodoc-process-signature", _signature)
    app.connect("source-read", _page)
    app.connect("autodoc-process-docstring", _docstring, priority=400)
    app.connect("build-finished", _front_page)
