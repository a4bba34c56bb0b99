"""The manual's pages: their code blocks, commands, links and anchors."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PYTHON = ("python", "py", "pycon")
# An indented block names no language.
SHELL = ("sh", "bash", "shell", "console", "dockerfile", "")


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    # How many lines of the page come before the text.
    offset: int


def blocks(page):
    return [
        Block(token.info.strip(), token.content, token.map[0] + (token.type == "fence"))
        for token in _tokens(page)
        if token.type in ("fence", "code_block")
    ]


def commands(block):
    """Each command of a shell block, with the output shown under it."""
    text = re.sub(r"\\\n\s*", "", block.text)
    if block.language == "dockerfile":
        return [(command, "") for command in re.findall(r"^RUN (.*)", text, re.M)]
    if text.startswith("$ "):
        return [part.partition("\n")[::2] for part in re.split(r"^\$ ", text, flags=re.M)[1:]]
    return [(line, "") for line in text.splitlines() if line.strip() and not line.startswith("#")]


def links(page):
    inline = [child for token in _tokens(page) for child in token.children or ()]
    return [token.attrs.get("href") or token.attrs["src"] for token in inline if token.type in ("link_open", "image")]


def anchors(page):
    """The names that GitHub gives the headings."""
    tokens = _tokens(page)
    titles = [tokens[i + 1].content for i, token in enumerate(tokens) if token.type == "heading_open"]
    counts = Counter(re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles)
    return {f"{name}-{repeat}" if repeat else name for name, count in counts.items() for repeat in range(count)}


def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())
