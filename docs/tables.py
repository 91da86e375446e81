"""Rewrites the tables of options and of metrics from the code: ``python docs/tables.py``."""

import itertools
import statistics
from pathlib import Path

from rocstream import metrics
from rocstream.commands.options import OPTIONS, flag
from rocstream.outputs.wording import list_text

MARK = "<!-- The rest of this page is written by docs/tables.py. -->\n"


def _table(title, lead, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return "\n".join(filter(None, [f"\n### {title}\n", lead and lead + "\n", table]))


def _code(names):
    return list_text([f"`{name}`" for name in names])


def options():
    """A section says which commands take its options, and a row says where it differs."""
    for section, members in itertools.groupby(OPTIONS.items(), lambda item: item[1].section):
        chosen = dict(members)
        usual = statistics.mode(option.commands for option in chosen.values())
        rows = [
            (
                f"`{flag(name)} {option.metavar}`" if option.metavar else f"`{flag(name)}`",
                option.help
                + (f" (for {_code(option.commands)})" if option.commands != usual else ""),
                option.shown_default or "",
            )
            for name, option in chosen.items()
        ]
        title = section[0].upper() + section[1:]
        yield _table(
            title, f"These are for {_code(usual)}.", ("Option", "Meaning", "Default"), rows
        )


def gauges():
    """A section names the labels that all its metrics have, and a row names any others."""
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
        first, *others = (metric.labels for metric in chosen.values())
        shared = [label for label in first if all(label in labels for labels in others)]
        rows = []
        for name, metric in chosen.items():
            own = ",".join(label for label in metric.labels if label not in shared)
            rows.append((f"`{metrics.PREFIX}{name}{own and '{' + own + '}'}`", metric.help))
        lead = f"All are labelled with {_code(shared)}." if shared else ""
        yield _table(title, lead, ("Metric", "Meaning"), rows)


def pages():
    """Each page's path, and what it should hold."""
    for name, tables in (("commands.md", options), ("metrics.md", gauges)):
        path = Path(__file__).with_name(name)
        yield path, path.read_text().partition(MARK)[0] + MARK + "".join(tables())


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text)
