"""The committed rules and dashboards, as Prometheus and Grafana would read them."""

import json

import yaml

from tests.support import ROOT

DEPLOY = ROOT / "deploy"
RULES = DEPLOY / "prometheus" / "rules.yml"
DASHBOARDS = ("quality", "health")


def rule_groups():
    return yaml.safe_load(RULES.read_text())["groups"]


def rules():
    return [rule for group in rule_groups() for rule in group["rules"]]


def alerts():
    return {rule["alert"]: rule for rule in rules() if "alert" in rule}


def dashboard(name):
    return json.loads((DEPLOY / "grafana" / "dashboards" / f"{name}.json").read_text())


def panels(name):
    """Every panel, with those of folded rows."""
    tops = dashboard(name)["panels"]
    return [one for top in tops for one in (top, *top.get("panels", ())) if one["type"] != "row"]


def queries(name):
    return [(panel["title"], query["expr"]) for panel in panels(name) for query in panel["targets"]]
