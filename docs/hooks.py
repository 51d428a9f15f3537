"""MkDocs hooks that make a site of pages which are written to be read in the repository.

- The README, the changelog and CONTRIBUTING.md lie outside docs/, and become pages.
- Each notebook becomes a page. None is run, and none is stored with its output.
- In docs/api/, a table row links a name to its source file. The site links it to its docstring instead,
  which mkdocstrings puts under the table.
- Any other link to a file outside docs/ leads to a page that lists that file.
"""

import json
import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent
OUTSIDE = {"README.md": "index.md", "CHANGELOG.md": "changelog.md", "CONTRIBUTING.md": "contributing.md"}

_LINK = re.compile(r"(?<=\]\()(?!https?:)([^)#\s]+)(?=[)#])")
_API_ROW = re.compile(
    r"^\| \[`([\w.]+)`\]\(\.\./\.\./([\w/]+)\.py\) \| (.*?)(?:\. Members: (.*))? \|$", re.MULTILINE
)


def on_files(files, config):
    """Replace each page by its form for the site."""
    pages = {f"docs/{file.src_uri}": file.content_string for file in files.documentation_pages()}
    pages |= {path: _read(path) for path in OUTSIDE}
    pages |= {f"docs/{path.name}": _notebook(path) for path in ROOT.glob("docs/*.ipynb")}

    listed = set()
    for path, text in pages.items():
        if path.startswith("docs/api/"):
            text = _with_docstrings(text)
        listed |= {target for target in _targets(text, path) if _uri(target).startswith("source/")}
        if written := files.get_file_from_path(_uri(path)):
            files.remove(written)
        text = _with_plain_pipes(_with_site_links(text, path))
        files.append(File.generated(config, _uri(path), content=_with_download(text, path)))
    for path in listed:
        listing = f"# {path}\n\n````{Path(path).suffix[1:] or 'text'}\n{_read(path)}````\n"
        files.append(File.generated(config, _uri(path), content=listing))
    return files


def _read(path):
    return (ROOT / path).read_text(encoding="utf-8")


def _uri(path):
    """Where the site has a file of the repository."""
    if path in OUTSIDE:
        return OUTSIDE[path]
    if path.startswith("docs/"):
        return path.removeprefix("docs/").replace(".ipynb", ".md")
    return f"source/{path}.md"


def _resolved(link, page):
    return posixpath.normpath(posixpath.join(posixpath.dirname(page), link))


def _targets(text, page):
    """The files that a page links to. MkDocs itself reports those that do not exist."""
    paths = (_resolved(link, page) for link in _LINK.findall(text))
    return [path for path in paths if (ROOT / path).is_file()]


def _with_site_links(text, page):
    targets = _targets(text, page)

    def on_site(link):
        target = _resolved(link[0], page)
        if target not in targets:
            return link[0]
        return posixpath.relpath(_uri(target), posixpath.dirname(_uri(page)) or ".")

    return _LINK.sub(on_site, text)


def _with_plain_pipes(text):
    """In a table's code, GitHub needs a backslash before `|`, and MkDocs would print that backslash."""

    def in_row(row):
        return re.sub(r"`[^`]*`", lambda code: code[0].replace(r"\|", "|"), row[0])

    return re.sub(r"^\|.*", in_row, text, flags=re.MULTILINE)


def _notebook(path):
    cells = []
    for cell in json.loads(path.read_bytes())["cells"]:
        source = "".join(cell["source"])
        cells.append(f"```python\n{source}\n```" if cell["cell_type"] == "code" else source)
    return "\n\n".join(cells)


def _with_download(text, page):
    """A notebook's page offers the notebook itself, under its title."""
    if not page.endswith(".ipynb"):
        return text
    title, rest = text.split("\n", 1)
    note = f"[Download this notebook]({posixpath.basename(page)}) and run it to see its output."
    return f"{title}\n\n*{note}*\n{rest}"


def _with_docstrings(text):
    directives = []

    def documented(row):
        name, path, purpose, members = row.groups()
        identifier, last = path.replace("/", "."), name.rpartition(".")[2]
        if re.search(rf"^(def|class) {last}\b", _read(f"{path}.py"), re.MULTILINE):
            identifier += f".{last}"  # otherwise the name is that of the module
        options = {"heading": name, "toc_label": name, "members": re.findall(r"\w+", members or "")}
        directives.append(f"::: {identifier}\n    options: {json.dumps(options)}\n")
        return f"| [`{name}`][{identifier}] | {purpose} |"

    return "\n".join([_API_ROW.sub(documented, text), *directives])
