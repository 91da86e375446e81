"""A report as one HTML file, with every view and the plotting library inside."""

import base64
import gzip
from typing import Any

import msgspec

from rocstream.outputs.page.document import document, page_script, plotly_script, policy
from rocstream.outputs.page.views import Views, encode
from rocstream.outputs.report import Report
from rocstream.outputs.wording import printable


def offline_page(report: Report) -> str:
    library, script = plotly_script().decode(), page_script()
    rules = policy(library, script, live=False)
    packed = gzip.compress(encode(_all_views(report)), compresslevel=6, mtime=0)
    views = base64.b64encode(packed).decode()
    return document(
        printable(report.title),
        note="",
        head=f'<meta http-equiv="Content-Security-Policy" content="{rules}">',
        scripts=f'<script type="text/plain" id="views">{views}</script>\n'
        f'<script>{library}</script>\n<script type="module">{script}</script>',
    )


def _all_views(report: Report) -> dict[str, Any]:
    """Views share most of their parts, so each part is stored once and named by its index."""
    parts: dict[bytes, int] = {}

    def index(part: object) -> int:
        return parts.setdefault(encode(part), len(parts))

    views = [
        view | {"options": index(view["options"]), "cards": [*map(index, view["cards"])]}
        for view in Views(report).every_view()
    ]
    return {"views": views, "parts": [*map(msgspec.Raw, parts)]}
