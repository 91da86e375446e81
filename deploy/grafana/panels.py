"""The kinds of panel that both dashboards use. Queries are given by legend, as {legend: PromQL}."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import Any

from grafana_foundation_sdk.builders import common, prometheus, stat, statetimeline, table, trend
from grafana_foundation_sdk.builders import dashboard as build
from grafana_foundation_sdk.builders import timeseries as series
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

Panel = Any  # the SDK's panel builders have no common type
Queries = Mapping[str, str]

# Grafana migrates a panel's options as those of an old release unless it names a version.
_GRAFANA_VERSION = "12.1.0"
_SOURCE = options.DataSourceRef(type_val="prometheus", uid="${datasource}")
_DASHED = {"fill": "dash", "dash": [8, 8]}


def dashboard(
    uid: str,
    title: str,
    variables: Sequence[build.QueryVariable],
    rows: Mapping[str, Sequence[Panel]],
    folded: Mapping[str, Sequence[Panel]],
) -> model.Dashboard:
    """`folded` rows are for features that are not always in use."""
    others = build.DashboardLink("rocstream").type(model.DashboardLinkType.DASHBOARDS)
    others.build().placement = None  # the SDK's default hides the link in a menu
    board = (
        build.Dashboard(title)
        .uid(uid)
        .tags(["rocstream"])
        .link(others.tags(["rocstream"]).keep_time(True))
        .time("now-1h", "now")
        .refresh("10s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .variables([build.DatasourceVariable("datasource").type("prometheus"), *variables])
    )
    for heading, panels in rows.items():
        board.with_row(build.Row(heading))
        for panel in panels:
            board.with_panel(panel)
    for heading, panels in folded.items():
        row = build.Row(heading)
        for panel in panels:
            row.with_panel(panel)
        board.with_row(row)
    built = board.build()
    everything = [one for top in built.panels for one in (top, *getattr(top, "panels", ()))]
    for number, panel in enumerate(everything, start=1):
        panel.id_val = number
    return built


def variable(label: str, selector: str, many: bool = False) -> build.QueryVariable:
    """A choice among the values of a label. With `many`, it starts at all of them."""
    choice = (
        build.QueryVariable(label)
        .datasource(_SOURCE)
        .query(f"label_values({selector}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )
    if many:
        everything = model.VariableOption(text="All", value="$__all")
        choice.multi(True).include_all(True).all_value(".*").current(everything)
    return choice


def _panel(panel: Panel, title: str, about: str, queries: Queries, mode: str = "range") -> Panel:
    panel.title(title).description(about).datasource(_SOURCE).span(8).height(8)
    for ref, (legend, expr) in zip(ascii_uppercase, queries.items(), strict=False):
        query = prometheus.Dataquery().ref_id(ref).datasource(_SOURCE).expr(expr)
        query = query.range() if mode == "range" else query.instant()
        if mode == "table":
            panel.with_target(query.format(PromQueryFormat.TABLE))
        else:
            panel.with_target(query.legend_format(legend))
    panel.build().plugin_version = _GRAFANA_VERSION
    return panel


def _with_legend(panel: Panel) -> Panel:
    legend = common.VizLegendOptions().show_legend(True)
    legend.display_mode(options.LegendDisplayMode.LIST).placement(options.LegendPlacement.BOTTOM)
    tooltip = common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI)
    return panel.legend(legend).tooltip(tooltip.sort(options.SortOrder.NONE))


def _color(color: str) -> dict[str, str]:
    return {"mode": "fixed", "fixedColor": color}


def _override(panel: Panel, name: str, properties: Mapping[str, object]) -> Panel:
    values = [model.DynamicConfigValue(key, value) for key, value in properties.items()]
    return panel.override_by_name(name, values)


def dashed(panel: Panel, name: str, color: str = "gray") -> Panel:
    """Draw one line as something to compare with, and not a measurement."""
    style = {"custom.lineStyle": _DASHED, "custom.showPoints": "never", "color": _color(color)}
    return _override(panel, name, style)


def number(title: str, about: str, expr: str, unit: str = "none") -> Panel:
    """An instant query, so that a value that is now undefined does not linger."""
    panel = _panel(stat.Panel(), title, about, {title: expr}, "instant")
    panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    return panel.color_mode(options.BigValueColorMode.NONE).unit(unit).span(4).height(4)


def lines(title: str, about: str, queries: Queries, unit: str = "none") -> Panel:
    panel = _with_legend(_panel(series.Panel(), title, about, queries))
    return panel.unit(unit).show_points(options.VisibilityMode.NEVER)


def band(
    title: str, about: str, name: str, value: str, lower: str, upper: str, of: str = "95%"
) -> Panel:
    """A line with a range shaded, which the legend names by `of`."""
    top, bottom = f"{of} upper", f"{of} lower"
    panel = lines(title, about, {name: value, top: upper, bottom: lower})
    edge = {"color": _color("blue"), "custom.lineWidth": 0}
    _override(panel, name, {"color": _color("blue"), "custom.lineWidth": 2})
    _override(panel, top, edge | {"custom.fillBelowTo": bottom, "custom.fillOpacity": 20})
    return _override(panel, bottom, edge)


def states(title: str, about: str, queries: Queries, names: Mapping[int, tuple[str, str]]) -> Panel:
    """A timeline of states. `names` gives the text and the colour of each value."""
    results = {
        str(value): model.ValueMappingResult(text, color) for value, (text, color) in names.items()
    }
    panel = _panel(statetimeline.Panel(), title, about, queries)
    # Under the default scheme, by thresholds, the panel would ignore the mappings.
    panel.color_scheme(build.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color("gray"))
    return panel.mappings([model.ValueMap(results)]).merge_values(True).fill_opacity(80)


def _merged(panel: Panel, queries: Queries, sort_by: str, *steps: tuple[str, object]) -> Panel:
    """One row for each set of labels, with a column for each query."""
    columns = zip(ascii_uppercase, queries, strict=False)
    names = {f"Value #{ref}" if len(queries) > 1 else "Value": name for ref, name in columns}
    for name, settings in (
        ("merge", {}),
        ("organize", {"excludeByName": {"Time": True}, "renameByName": names}),
        *steps,
        ("sortBy", {"sort": [{"field": sort_by}]}),
    ):
        panel.with_transformation(model.DataTransformerConfig(name, options=settings))
    return panel


def listing(title: str, about: str, queries: Queries, sort_by: str) -> Panel:
    panel = _panel(table.Panel(), title, about, queries, "table")
    return _merged(panel, queries, sort_by)


def curve(title: str, about: str, queries: Queries, x: str) -> Panel:
    """The present values against `x`, which is a numeric label or one of the queries."""
    panel = _with_legend(_panel(trend.Panel(), title, about, queries, "table"))
    numeric = {"conversions": [{"targetField": x, "destinationType": "number"}]}
    _merged(panel, queries, x, ("convertFieldType", numeric))
    return panel.x_field(x).line_width(2).show_points(options.VisibilityMode.ALWAYS).point_size(4)


def with_diagonal(panel: Panel, x: str, name: str) -> Panel:
    """Add the line y = x to a curve."""
    copy = {"mode": "reduceRow", "reduce": {"reducer": "sum", "include": [x]}, "alias": name}
    panel.with_transformation(model.DataTransformerConfig("calculateField", options=copy))
    return dashed(panel, name).min(0).max(1)
