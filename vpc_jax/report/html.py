"""The parts of a page that opens offline. Text is escaped here, unless a name says it is markup."""

from collections.abc import Iterable, Sequence
from html import escape

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff; max-width: 66rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
.answer { font-size: 1.25rem }
.note, dt, figcaption, small { color: #555 }
.scroll { overflow-x: auto; margin: 1rem 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: pre }
th, td { padding: .3rem .8rem; vertical-align: top; line-height: 1.3;
  text-align: right; border-bottom: 1px solid #ddd }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
.grid { display: grid; gap: 1rem; grid-template-columns: repeat(auto-fill, minmax(18rem, 1fr)) }
.gallery { display: grid; gap: .5rem; max-width: 50rem;
  grid-template-columns: repeat(auto-fill, minmax(min(22%, 5.6rem), 1fr)) }
figure { margin: 0 } figcaption { font-size: .75rem } h3 { font-size: 1rem; margin-bottom: .4rem }
svg, img { width: 100%; height: auto } img { image-rendering: pixelated; display: block }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .2rem 1rem } dd { margin: 0 }
"""


def tag(name: str, text: str, kind: str = "") -> str:
    opening = f'{name} class="{kind}"' if kind else name
    return f"<{opening}>{escape(text)}</{name}>"


def note(text: str) -> str:
    return tag("p", text, "note")


def table(rows: Sequence[Sequence[str]]) -> str:
    lines = (
        "<tr>" + "".join(tag("td" if index else "th", cell) for cell in row) + "</tr>"
        for index, row in enumerate(rows)
    )
    return f'<div class="scroll"><table>{"".join(lines)}</table></div>'


def grid(markup: Iterable[str], kind: str = "grid") -> str:
    return f'<div class="{kind}">{"".join(f"<div>{cell}</div>" for cell in markup)}</div>'


def document(title: str, answer: str, markup: Iterable[str]) -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"{tag('title', title)}<style>{_STYLE}</style>"
        f"<body>{tag('h1', title)}{tag('p', answer, 'answer')}{''.join(markup)}</body></html>"
    )
