"""The HTML document, which is the same live and offline but for where its data comes from."""

import base64
import hashlib
import html
from importlib import resources, util
from pathlib import Path
from string import Template


def plotly_script() -> bytes:
    """Plotly's JavaScript, from its Python package, which is not imported."""
    package = util.find_spec("plotly")
    assert package is not None and package.origin is not None
    return (Path(package.origin).parent / "package_data" / "plotly.min.js").read_bytes()


def policy(*inline_scripts: str, live: bool) -> str:
    """A Content-Security-Policy that lets only the page's own scripts run, and nothing leave."""
    digests = (hashlib.sha256(script.encode()).digest() for script in inline_scripts)
    hashes = [f"'sha256-{base64.b64encode(digest).decode()}'" for digest in digests]
    directives = {
        "default-src": "'none'",
        "script-src": " ".join(["'self'"] * live + hashes),
        "connect-src": "'self'" if live else "'none'",
        # Plotly styles what it draws inline, and saves a picture by way of a blob.
        "style-src": "'unsafe-inline'",
        "img-src": "data: blob:",
        "base-uri": "'none'",
        "form-action": "'none'",
    }
    return "; ".join(f"{name} {sources}" for name, sources in directives.items())


def page_script() -> str:
    """The page's own JavaScript. Its files are joined into one module, and share its names."""
    names = "dom", "tables", "figures", "chooser", "accept", "cards", "page"
    return "\n".join(_asset(f"scripts/{name}.js") for name in names)


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def document(title: str, note: str, head: str, scripts: str) -> str:
    """`title` and `note` are text. `head` and `scripts` are HTML."""
    return Template(_asset("page.html")).substitute(
        title=html.escape(title),
        note=html.escape(note),
        head=head,
        style=_asset("page.css"),
        scripts=scripts,
    )
