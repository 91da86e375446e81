"""What the figures share. A figure is a plain dict, so that a service never imports Plotly.

A trace's ``meta`` names the columns of a table of its values, each with the attribute that holds
it. The page shows that table to those who cannot point at a figure.

Figures set no background or text colour, and their own colours read well on light and on dark.
"""

import html
import itertools
import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rocstream.outputs.wording import printable

Spec = dict[str, Any]
"""A figure, or a part of one, in Plotly's JSON form."""

# After Okabe and Ito's palette, which people with any common colour blindness can tell apart.
BLUE, ORANGE, GREEN, PINK, SKY, RED = COLOURS = (
    "#1a7fc4",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#d55e00",
)
GREY = "#8a919c"
CHANCE = {"color": GREY, "width": 1, "dash": "dot"}
# The margin keeps a curve that runs along an edge in sight.
UNIT_RANGE = [-0.015, 1.015]

_DASHES = ("solid", "dash", "dot")
_MAX_NAME_CHARS = 28


class NothingToDrawError(ValueError):
    """The message tells a reader why."""


class Pen(NamedTuple):
    """How one model or class is drawn, alike in every figure."""

    name: str
    place: int = 0
    short_name: str = ""

    @property
    def label(self) -> str:
        return as_text(self.short_name or self.name)

    @property
    def group(self) -> str:
        """What its traces have in common."""
        return f"{zlib.crc32(ascii(self.name).encode()):x}"

    @property
    def colour(self) -> str:
        return COLOURS[self.place % len(COLOURS)]

    @property
    def line(self) -> Spec:
        dash = _DASHES[self.place // len(COLOURS) % len(_DASHES)]
        return {"color": self.colour, "width": 2, "dash": dash}

    def trace(self, part: str, **attributes: Any) -> Spec:
        """One of this pen's traces. A click on the legend hides them all, across refreshes."""
        names = {"uid": f"{part}-{self.group}", "legendgroup": self.group, "name": self.label}
        return {"type": "scatter", "showlegend": False} | names | attributes

    def hover(self, *lines: str) -> str:
        return hover(*[f"<b>{self.label}</b>"] * bool(self.name), *lines)


def pens(names: Iterable[str]) -> list[Pen]:
    shortened = short_names(names, _MAX_NAME_CHARS)
    return [Pen(name, place, short) for place, (name, short) in enumerate(shortened.items())]


def short_names(names: Iterable[str], max_chars: int) -> dict[str, str]:
    """Long names with their middles cut out, but for the part that tells them from each other.

    >>> names = "payments-risk-emea-model-final", "payments-risk-apac-model-final"
    >>> list(short_names(names, 14).values())
    ['paymen…k-emea…l-final', 'paymen…k-apac…l-final']
    """
    kept = max_chars // 2
    shortened = {
        name: name if len(name) <= max_chars else f"{name[: kept - 1]}…{name[-kept:]}"
        for name in names
    }
    alike: dict[str, list[str]] = {}
    for name, short in shortened.items():
        alike.setdefault(short, []).append(name)
    for group in (group for group in alike.values() if len(group) > 1):
        by_place = enumerate(itertools.zip_longest(*group))
        start = next(place for place, chars in by_place if len(set(chars)) > 1) - 2
        rests = short_names([name[start:] for name in group], max_chars)
        shortened |= {name: f"{name[: kept - 1]}…{rests[name[start:]]}" for name in group}
    return shortened


def as_text(name: str) -> str:
    """A name for Plotly, which would otherwise read tags, templates and TeX in it.

    >>> as_text("<b>%{x} $1")
    '&lt;b&gt;&#37;{x} &#36;1'
    """
    return html.escape(printable(name), quote=False).replace("%", "&#37;").replace("$", "&#36;")


def hover(*lines: str) -> str:
    return "<br>".join(lines) + "<extra></extra>"


def key(name: str, **attributes: Any) -> Spec:
    """A trace that only explains a symbol in the legend."""
    return {"type": "scatter", "x": [None], "y": [None], "name": name} | attributes


def faded(colour: str, opacity: float) -> str:
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgba({red},{green},{blue},{opacity})"


def rounded(values: ArrayLike) -> list[float]:
    """Rates to six places, which keeps the JSON short."""
    numbers: list[float] = np.asarray(values).round(6).tolist()
    return numbers


def axis(title: str, **attributes: Any) -> Spec:
    return {
        "title": {"text": title, "standoff": 8},
        "gridcolor": faded(GREY, 0.18),
        "zeroline": False,
        "automargin": True,
    } | attributes


def figure(data: list[Spec], xaxis: Spec, yaxis: Spec, **layout: Any) -> Spec:
    common = {
        "margin": {"l": 48, "r": 12, "t": 8, "b": 40},
        "showlegend": True,
        "legend": {
            "orientation": "h",
            "x": 0,
            "y": 1.01,
            "yanchor": "bottom",
            "traceorder": "normal",
        },
        "hovermode": "closest",
    }
    return {"data": data, "layout": common | {"xaxis": xaxis, "yaxis": yaxis} | layout}
