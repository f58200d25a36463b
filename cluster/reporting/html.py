"""The elements of `report.html`: a single file without scripts, for phone screens as well as MLflow's iframe."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape

from PIL import Image

from .charts import COLOURS

_MIN_IMAGE_SCALE = 0.75
_STYLE = """
body{font:15px/1.45 system-ui,sans-serif;max-width:78em;margin:1em auto;padding:0 1em;color:#222;background:#fff;
  overflow-wrap:anywhere}
h1{font-size:1.5em;margin:0}h2{font-size:1.2em;margin:1.4em 0 .3em}.lead{font-size:1.1em;font-weight:600}
img{max-width:100%}figure{margin:0 0 1.5em}.scroll{overflow-x:auto}figcaption{font-weight:600}
.charts{display:grid;gap:1em;grid-template-columns:repeat(auto-fill,minmax(min(100%,19em),1fr))}
.legend{list-style:none;padding:0}.legend li{padding-left:2em;text-indent:-2em}
.legend i{display:inline-block;width:1.5em;height:.35em;margin-right:.5em;vertical-align:middle}
table{border-collapse:collapse}td,th{padding:.3em .6em;border-bottom:1px solid #ddd;text-align:left;vertical-align:top}
td,th{overflow-wrap:break-word}td:nth-child(2),td:last-child{overflow-wrap:anywhere;min-width:8em}
.narrow-only{display:none;color:#666}
@media (max-width:52em){
  .narrow-only{display:block}
  table,tbody{display:block}thead,td:empty{display:none}tr{display:flex;flex-wrap:wrap;gap:0 1em;padding:.5em 0;
  border-bottom:1px solid #ddd}td{padding:0;border:0;overflow-wrap:anywhere}
  td:nth-child(-n+2){font-weight:600}td:nth-child(2){flex:1 0 80%}
  td:nth-child(n+3)::before{content:attr(data-name) " ";color:#666}
}"""


def render_page(title: str, elements: Iterable[str]) -> bytes:
    head = '<!doctype html><html lang="en"><meta charset="utf-8">'
    head += '<meta name="viewport" content="width=device-width, initial-scale=1">'
    head += f"<title>{escape(title)}</title><style>{_STYLE}</style><h1>{escape(title)}</h1>"
    return "\n".join([head, *elements]).encode()


def render_heading(text: str) -> str:
    return f"<h2>{escape(text)}</h2>"


def render_paragraph(text: str, css_class: str = "") -> str:
    return f'<p class="{css_class}">{escape(text)}</p>'


def render_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def render_cells(row: Sequence[str]) -> str:
        pairs = zip(header, row, strict=True)
        return "".join(f'<td data-name="{escape(name)}">{escape(text)}</td>' for name, text in pairs)

    head = "".join(f"<th>{escape(name)}</th>" for name in header)
    body = "\n".join(f"<tr>{render_cells(row)}</tr>" for row in rows)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def render_details(title: str, html: str) -> str:
    return f"<details><summary>{escape(title)}</summary>{html}</details>"


def render_legend(names: Sequence[str]) -> str:
    pairs = zip(COLOURS, names, strict=False)
    items = "".join(f'<li><i style="background:{colour}"></i>{escape(name)}</li>' for colour, name in pairs)
    return f'<ul class="legend">{items}</ul>'


def render_image(content: bytes, alt_text: str, image_format: str = "png") -> str:
    return f'<img src="data:image/{image_format};base64,{base64.b64encode(content).decode()}" alt="{escape(alt_text)}">'


def render_figure(content: bytes, caption: str, image_format: str) -> str:
    """Render a captioned image. One that is much wider than the screen scrolls, so that its text stays legible."""
    with Image.open(io.BytesIO(content)) as image:
        style = f"min-width:{round(image.width * _MIN_IMAGE_SCALE)}px"
    scroller = f'<div class="scroll"><div style="{style}">{render_image(content, caption, image_format)}</div></div>'
    return f"<figure><figcaption>{escape(caption)}</figcaption>{scroller}</figure>"


def render_grid(images: Iterable[str]) -> str:
    return f'<div class="charts">{"".join(images)}</div>'
