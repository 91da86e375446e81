"""Rewrites the tables of options and of metrics from the code: ``python docs/tables.py``."""

import itertools
from pathlib import Path

from rocstream import metrics
from rocstream.commands.options import OPTIONS, flag

MARK = "<!-- The rest of this page is written by docs/tables.py. -->\n"


def _table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return f"\n### {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def options():
    for section, members in itertools.groupby(OPTIONS.items(), lambda item: item[1].section):
        rows = [
            (
                f"`{flag(name)} {option.metavar}`" if option.metavar else f"`{flag(name)}`",
                option.help,
                option.shown_default or "",
                ", ".join(option.commands),
            )
            for name, option in members
        ]
        yield _table(
            section[0].upper() + section[1:], ("Option", "Meaning", "Default", "For"), rows
        )


def gauges():
    for title, names in {
        "Incidents": metrics.INCIDENTS,
        "Every series": metrics.CORE,
        "Unsegmented series": metrics.DETAIL,
        "Multiclass models and their segments": [
            n for n in metrics.MULTICLASS if n not in metrics.CORE
        ],
        "Challengers": [*metrics.VERDICT, *metrics.COMPARISON],
        "Drift, for every series": metrics.DRIFT,
        "Curves": metrics.CURVES,
        "The stream": metrics.STREAM,
        "The service": metrics.SERVICE,
        "The label join": metrics.JOIN,
        "Kafka": metrics.KAFKA,
        "Workers": metrics.WORKER,
    }.items():
        chosen = {name: metrics.METRICS[name] for name in names}
        rows = [(f"`{metrics.PREFIX}{n}`", ", ".join(m.labels), m.help) for n, m in chosen.items()]
        yield _table(title, ("Metric", "Labels", "Meaning"), rows)


def pages():
    """Each page's path, and what it should hold."""
    for name, tables in (("commands.md", options), ("metrics.md", gauges)):
        path = Path(__file__).with_name(name)
        yield path, path.read_text().partition(MARK)[0] + MARK + "".join(tables())


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text)
