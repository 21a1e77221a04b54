"""For MkDocs: the files outside docs/ that pages link to become plain text files of the site."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

_ROOT = Path(__file__).parents[1]
_OUTWARD_LINK = re.compile(r"\]\(\.\./([^)#]+)[^)]*\)")


def on_files(files: Files, config: MkDocsConfig) -> None:
    pages = files.documentation_pages()
    for path in {x for page in pages for x in _OUTWARD_LINK.findall(page.content_string)}:
        files.append(File.generated(config, f"source/{path}.txt", abs_src_path=str(_ROOT / path)))


def on_page_markdown(markdown: str, **_: object) -> str:
    return _OUTWARD_LINK.sub(r"](source/\1.txt)", markdown)
