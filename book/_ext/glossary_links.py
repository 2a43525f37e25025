"""Links the first use of each glossary term in a chapter, so that the links survive edits to the prose."""

import re
from fnmatch import fnmatch

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.nodes import make_refnode

_MARKUP = (nodes.emphasis, nodes.strong)


def link_first_uses(app: Sphinx, doctree: nodes.document, page: str) -> None:
    if not any(fnmatch(page, pattern) for pattern in app.config.glossary_pages):
        return
    places = {name: place for (kind, name), place in app.env.domains["std"].objects.items() if kind == "term"}
    linked = {link.get("refuri", "").partition("#")[2] for link in doctree.findall(nodes.reference)}
    # A page that speaks of the KV cache may mean that by "cache".
    shortened = {name.split()[-1] for name, (_, anchor) in places.items() if anchor in linked}
    waiting = {
        name.lower(): name
        for name, (_, anchor) in places.items()
        if anchor not in linked and name not in {*shortened, *app.config.glossary_ambiguous}
    }
    if not waiting:
        return
    # The longest first, so that "KV cache" is not taken for "cache".
    names = "|".join(map(re.escape, sorted(waiting, key=len, reverse=True)))
    names = names.replace(r"\ ", r"\s")
    pattern = re.compile(rf"(?<![\w/-])({names})(?:e?s)?(?![\w/-])", re.IGNORECASE)
    for text in list(doctree.findall(_is_prose)):
        pieces: list[nodes.Node] = []
        done = 0
        for match in pattern.finditer(text):
            if name := waiting.pop(" ".join(match[1].lower().split()), None):
                word = nodes.inline(text=match[0], classes=["std-term"])
                link = make_refnode(app.builder, page, *places[name], word)
                pieces += [nodes.Text(text[done : match.start()]), link]
                done = match.end()
        if pieces:
            text.parent.replace(text, [*pieces, nodes.Text(text[done:])])


def _is_prose(node: nodes.Node) -> bool:
    """Text of a paragraph or a caption, and not of a heading, a link, code or a formula."""
    if not isinstance(node, nodes.Text):
        return False
    parent = node.parent
    while isinstance(parent, _MARKUP):
        parent = parent.parent
    return isinstance(parent, nodes.paragraph | nodes.caption | nodes.term)


def setup(app: Sphinx) -> dict[str, bool]:
    app.add_config_value("glossary_pages", [], "html")
    app.add_config_value("glossary_ambiguous", [], "html")
    app.connect("doctree-resolved", link_first_uses)
    return {"parallel_read_safe": True}
