"""Rules, dashboards and their docs agree with the product, and with their sources."""

import re

import pytest

from deploy.generate import generated
from rocstream.commands.options import OPTIONS, flag
from rocstream.metrics import METRICS
from tests.deploy.files import DASHBOARDS, RULES, alerts, dashboard, panels, queries, rules
from tests.support import ROOT

DOCS = [ROOT / "docs" / "alerts.md", ROOT / "docs" / "deployment.md"]
TEXTS = {path.name: path for path in (RULES, *generated(), *DOCS)}
TARGET_LABELS = {"job", "instance"}


def metric(name):
    histogram = METRICS.get(name.removesuffix("_bucket"))
    return histogram if histogram and histogram.type == "histogram" else METRICS.get(name)


def expressions():
    return [rule["expr"] for rule in rules()] + [e for n in DASHBOARDS for _, e in queries(n)]


def test_generated_files_are_up_to_date():
    stale = [path.name for path, text in generated().items() if path.read_text() != text]
    assert not stale, "run python -m deploy.generate"


@pytest.mark.parametrize("path", TEXTS.values(), ids=TEXTS)
def test_only_real_metrics_records_and_alerts_are_named(path):
    text = path.read_text()
    assert [name for name in re.findall(r"\brocstream_(\w+)", text) if not metric(name)] == []
    recorded = {rule.get("record") for rule in rules()}
    assert set(re.findall(r"\brocstream:[a-z][\w:]+\w", text)) <= recorded
    assert set(re.findall(r"\bRocstream[A-Z]\w+", text)) <= set(alerts())


def test_selectors_use_only_the_labels_that_a_metric_has():
    selectors = re.findall(r"rocstream_(\w+)\{(.*?)\}", "\n".join(expressions()))
    assert len(selectors) > 100
    for name, matchers in selectors:
        labels = set(re.findall(r"(\w+)[=!]~?", matchers))
        assert labels <= {*metric(name).labels, *TARGET_LABELS}, name


def test_rates_are_taken_of_counters_only():
    rated = re.findall(r"(?:rate|increase)\(rocstream_(\w+)", "\n".join(expressions()))
    assert {metric(name).type for name in rated} == {"counter", "histogram"}


def test_no_query_adds_up_or_averages_replicas():
    for expr in expressions():
        for how, labels, inside in re.findall(r"\b(?:sum|avg)\b ?(\w*) ?\((.*?)\)(.*)", expr):
            apart = how == ("by" if "instance" in labels else "without")
            already_folded = inside.startswith(" (max by")
            assert apart or already_folded or "rocstream_worker_" in inside, expr


def test_the_docs_give_each_alert_its_severity_hold_time_and_section():
    text = DOCS[0].read_text()
    for name, rule in alerts().items():
        assert f"[{name}](#{name.lower()}) | {rule['labels']['severity']} | {rule['for']} |" in text
        assert f"\n### {name}\n" in text


@pytest.mark.parametrize("name", ["quality.json", "health.json", "alerts.md"])
def test_only_real_options_are_named(name):
    named = set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", TEXTS[name].read_text()))
    assert named and named <= set(map(flag, OPTIONS))


@pytest.mark.parametrize("name", DASHBOARDS)
def test_a_dashboard_can_be_provisioned_from_its_file(name):
    board = dashboard(name)
    assert board["uid"] == f"rocstream-{name}" and not {"id", "__inputs"} & set(board)
    defined = {variable["name"] for variable in board["templating"]["list"]}
    used = set(re.findall(r"\$\{?([a-z]\w*)", str(board)))
    assert used == defined
    cells = []
    for panel in panels(name):
        assert panel["description"] and panel["pluginVersion"]
        x, y, width, height = map(panel["gridPos"].get, "xywh")
        assert x + width <= 24, panel["title"]
        cells += [(i, j) for i in range(x, x + width) for j in range(y, y + height)]
    assert len(cells) == len(set(cells)), "panels overlap"


def test_an_estimate_is_never_shown_as_a_measurement():
    titles = {title for title, expr in queries("quality") if "estimated_" in expr}
    assert titles and all(title.startswith("ESTIMATED") for title in titles)
    assert not any("estimated_" in rule["expr"] for rule in rules())
