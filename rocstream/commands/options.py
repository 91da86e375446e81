"""Every option of the commands, once: its name, help, default and the commands that take it."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from enum import Flag, auto
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rocstream.batch import NO_NAME, VERSION_FIELD
from rocstream.commands import values
from rocstream.decode.fields import AssumedNegative
from rocstream.drift.settings import METHODS, DriftSettings
from rocstream.errors import UserError
from rocstream.eventtime.times import MAX_FUTURE_S, duration_s
from rocstream.monitor.settings import DEFAULT_WINDOWS, MAX_SERIES, PANE_BINS, MonitorSettings
from rocstream.scores.thresholds import Goal
from rocstream.windows.window_set import Window

if TYPE_CHECKING:
    from rocstream.monitor.routing import Layout

DEFAULT_LABEL_WAIT = "7d"


class Invalidates(Flag):
    """What becomes invalid when an option changes."""

    NOTHING = 0
    STATE = auto()
    """Old and new events would not mean the same, so the saved state is refused."""
    SEGMENTS = auto()
    """The series that it makes start afresh, and posted events that wait cannot be counted."""
    RESULTS = auto()
    """A file is read again. A stream can only go on."""
    SUMMARIES = auto()
    """Workers and their server must agree on it."""


class Option(NamedTuple):
    section: str
    commands: tuple[str, ...]
    metavar: str | None
    """None for a switch."""
    help: str
    parse: Callable[[str], Any]
    shown_default: str | None
    invalidates: Invalidates


def _section(
    title: str, *commands: str, usually: Invalidates = Invalidates.NOTHING
) -> Callable[..., Any]:
    def option(
        default: Any,
        metavar: str | None,
        help: str,
        parse: Callable[[str], Any] = str,
        *,
        only: tuple[str, ...] = commands,
        shown: str | None = None,
        invalidates: Invalidates = usually,
    ) -> Any:
        """A default of () makes an option repeatable."""
        if shown is None and metavar and default not in (None, ()):
            shown = str(default)
        parse = parse if metavar else values.switch
        described = Option(title, only, metavar, help, parse, shown, invalidates)
        return field(default=default, metadata={"option": described})

    return option


_STATE, _RESULTS, _SUMMARIES = Invalidates.STATE, Invalidates.RESULTS, Invalidates.SUMMARIES
_SEGMENTS = Invalidates.SEGMENTS | _SUMMARIES
_event = _section("fields of an event", "report", "serve", "reduce", usually=_STATE | _SUMMARIES)
_result = _section("results", "report", "serve")
_drift = _section("drift", "report", "serve", usually=_RESULTS)
_join = _section("labels that arrive apart", "report", "serve")
_service = _section("service", "serve")
_kafka = _section("Kafka", "serve", "reduce")
_report = _section("output", "report")
_SERVE = ("serve",)
_DRIFT = DriftSettings()


@dataclass(frozen=True)
class Settings:
    file: tuple[str, ...] = ()

    score: tuple[str, ...] = _event(
        (),
        "FIELD",
        "the score; a dot reaches into nested values; repeat for models",
        shown="score",
        invalidates=_SEGMENTS,
    )
    label: str = _event("label", "FIELD", "the true label")
    pos_label: str | None = _event(None, "LABEL", "the positive label, unless it is 1 or true")
    neg_label: tuple[str, ...] = _event(
        (),
        "LABEL",
        "a negative label, or '*' for every other label; repeatable",
        invalidates=_RESULTS | _SUMMARIES,
    )
    classes: tuple[str, ...] = _event((), "A,B,C", "the classes of a multiclass model")
    time: str = _event(
        "timestamp", "FIELD", "the event time: ISO 8601 or epoch s, ms, us or ns; '' for none"
    )
    time_format: str | None = _event(
        None,
        "FORMAT",
        "for ambiguous times: such as %d/%m/%Y, or %s for epoch, or excel",
        invalidates=_RESULTS | _SUMMARIES,
    )
    decimal: str | None = _event(
        None,
        "MARK",
        "for ambiguous numbers in CSV: . or ,",
        values.decimal_mark,
        only=("report", "serve"),
        invalidates=_RESULTS,
    )
    time_zone: str = _event(
        "UTC",
        "ZONE",
        "the zone of times that name none, such as Europe/Berlin",
        invalidates=_RESULTS | _SUMMARIES,
    )
    encoding: str = _event(
        "UTF-8",
        "NAME",
        "the encoding of text files",
        only=("report", "serve"),
        invalidates=_RESULTS,
    )
    model: str = _event("model", "FIELD", "the model's name")
    model_version: str = _event(
        VERSION_FIELD, "FIELD", "the model's version, if events have one", invalidates=_SEGMENTS
    )
    by: tuple[str, ...] = _event(
        (), "FIELD", "also report by this field; repeat to combine fields", invalidates=_SEGMENTS
    )
    by_each: tuple[str, ...] = _event(
        (), "FIELD", "also report by this field alone; repeatable", invalidates=_SEGMENTS
    )
    weight: str | None = _event(None, "FIELD", "the event's weight")
    max_future: float = _event(
        MAX_FUTURE_S,
        "DURATION",
        "refuse events dated further ahead of the clock",
        duration_s,
        only=("serve", "reduce"),
        shown="5m",
        invalidates=_RESULTS,
    )

    window: tuple[Window, ...] = _result(
        (),
        "WINDOW",
        "a duration such as 1h or 28d, a count of events, or all; repeatable",
        Window.parse,
        only=("report", "serve", "reduce"),
        shown=" and ".join(DEFAULT_WINDOWS) + " when serving",
    )
    threshold: tuple[tuple[str, float], ...] = _result(
        (),
        "[MODEL=]SCORE",
        "the threshold in use; repeat for models",
        values.threshold,
        only=("report", "serve", "reduce"),
        shown="0.5 for probabilities",
        invalidates=_RESULTS | _SUMMARIES,
    )
    best_threshold: Goal = _result(
        Goal(),
        "GOAL",
        "how to suggest a threshold: youden, closest, f1, fbeta:BETA, cost:FP,FN, "
        "precision:FLOOR, fpr:CAP, top:N or top:N%",
        Goal.parse,
        shown="youden",
    )
    champion: str | None = _result(
        None, "MODEL", "the model to beat", shown="the first", invalidates=_RESULTS
    )
    max_series: int = _result(
        MAX_SERIES, "N", "the most series to keep", values.count, invalidates=_RESULTS
    )
    idle: float | None = _result(
        None,
        "DURATION",
        "free the windows of a series quiet for this long",
        duration_s,
        only=_SERVE,
        shown="7d",
    )
    max_bins: int | None = _result(
        None,
        "N",
        "the most bins in a histogram",
        values.count,
        only=("report", "serve", "reduce"),
        shown=f"{PANE_BINS}; 65536 in a report",
        invalidates=_RESULTS | _SUMMARIES,
    )

    reference: tuple[str, ...] = _drift(
        (), "PATH", "labelled events, or a saved reference: for drift and estimates; repeatable"
    )
    unlabelled: bool = _drift(False, None, "accept events with no label, for score drift")
    no_drift: bool = _drift(False, None, "run no drift tests")
    drift_false_alarm_chance: float = _drift(
        _DRIFT.false_alarm_chance,
        "P",
        "the chance that an unchanged series ever alarms",
        values.number,
    )
    drift_min_auc_drop: float = _drift(
        _DRIFT.min_auc_drop, "X", "the smallest fall in ROC AUC that matters", values.number
    )
    drift_min_score_shift: float = _drift(
        _DRIFT.min_score_shift, "X", "the same for scores, as a KS distance", values.number
    )
    drift_min_prevalence_change: float = _drift(
        _DRIFT.min_prevalence_change, "X", "the same for prevalence, relative", values.number
    )
    drift_min_brier_rise: float = _drift(
        _DRIFT.min_brier_rise, "X", "the same for the Brier score, relative", values.number
    )
    drift_method: str = _drift(_DRIFT.method, "METHOD", "one of " + ", ".join(METHODS))

    id: str | None = _join(
        None, "FIELD", "join predictions to labels by this field", invalidates=_STATE
    )
    labels: tuple[str, ...] = _join((), "PATH", "read the labels from here; repeatable")
    label_topic: str | None = _join(None, "TOPIC", "read the labels from this topic", only=_SERVE)
    label_id: str | None = _join(
        None, "FIELD", "the id in a label", shown="as --id", invalidates=_STATE
    )
    label_time: str | None = _join(
        None, "FIELD", "the time in a label", shown="as --time", invalidates=_STATE
    )
    label_wait: float | None = _join(
        None,
        "DURATION",
        "how long in event time a prediction waits",
        duration_s,
        shown=f"{DEFAULT_LABEL_WAIT}; no limit in a report",
    )
    no_label_is_negative: bool = _join(
        False,
        None,
        "count a prediction as negative if its wait ends with no label",
        invalidates=_STATE,
    )
    max_pending_mb: int = _join(4096, "MB", "the most disk for waiting events", values.count)

    listen: tuple[str, int] = _service(
        ("127.0.0.1", 18762),
        "HOST:PORT",
        "where to serve",
        values.address,
        only=("serve", "reduce", "demo"),
        shown="127.0.0.1:18762",
    )
    allow_host: tuple[str, ...] = _service(
        (),
        "HOST",
        "on loopback, also answer requests for this host name; repeatable",
        only=("serve", "reduce", "demo"),
    )
    token_file: Path | None = _service(
        None, "FILE", "the bearer token for POST requests; or set ROCSTREAM_TOKEN", Path
    )
    state_dir: Path | None = _service(
        None, "DIR", "where to save state", Path, shown="rocstream-state/SOURCE"
    )
    no_state: bool = _service(False, None, "save nothing, and start afresh each time")
    max_body_mb: int = _service(16, "MB", "the largest body of a POST", values.count)
    max_queue: int = _service(1_000_000, "N", "the most posted events that may wait", values.count)

    kafka: str | None = _kafka(None, "BROKERS", "bootstrap servers, as host:port,host:port")
    topic: tuple[str, ...] = _kafka((), "TOPIC", "read events from this topic; repeatable")
    summary_topic: str | None = _kafka(None, "TOPIC", "where workers write their summaries")
    group: str | None = _kafka(
        None, "GROUP", "the consumer group", shown="rocstream; rocstream-reduce-SUMMARY_TOPIC"
    )
    kafka_option: tuple[str, ...] = _kafka(
        (), "KEY=VALUE", "any librdkafka setting; a value may be env:NAME or file:PATH; repeatable"
    )
    schema_registry: str | None = _kafka(
        None, "URL", "read Avro, Protobuf and JSON Schema through this registry"
    )
    registry_option: tuple[str, ...] = _kafka(
        (), "KEY=VALUE", "any setting of the registry's client, as for --kafka-option"
    )
    dead_letter_topic: str | None = _kafka(None, "TOPIC", "copy bad records to this topic")

    period: str | None = _report(None, "PERIOD", "also report each hour, day, week or month")
    require: tuple[str, ...] = _report(
        (), "CONDITION", "exit with status 3 unless every model meets this, such as roc_auc>=0.85"
    )
    json: bool = _report(False, None, "print JSON instead of tables")
    html: Path | None = _report(None, "PATH", "also write a page that opens offline", Path)

    def __post_init__(self) -> None:
        for name, needed in (
            ("labels", "id"),
            ("labels", "file"),
            ("label_topic", "id"),
            ("label_topic", "topic"),
            ("label_wait", "id"),
            ("label_id", "id"),
            ("label_time", "id"),
            ("no_label_is_negative", "id"),
            ("topic", "kafka"),
            ("summary_topic", "kafka"),
            ("schema_registry", "kafka"),
            ("dead_letter_topic", "kafka"),
        ):
            if getattr(self, name) and not getattr(self, needed):
                raise UserError(f"{flag(name)} needs {flag(needed)}")
        for name, other in (
            ("kafka", "file"),
            ("no_state", "state_dir"),
            ("classes", "pos_label"),
            ("classes", "no_label_is_negative"),
        ):
            if getattr(self, name) and getattr(self, other):
                raise UserError(f"{flag(name)} cannot be used with {flag(other)}")
        if self.kafka and not (self.topic or self.summary_topic):
            raise UserError("--kafka needs --topic or --summary-topic")
        topics = [*set(self.topic), self.label_topic, self.summary_topic, self.dead_letter_topic]
        for topic in filter(None, topics):
            if topics.count(topic) > 1:
                raise UserError(f"the topic {topic} is given for two purposes")
        if len(set(self.score)) < len(self.score):
            raise UserError("--score names the same field twice")
        if self.classes and len(self.score) not in (0, 1, len(self.classes)):
            raise UserError("with --classes, give one --score, or one for each class")

    @cached_property
    def assumed_negative(self) -> AssumedNegative:
        """All the inputs of a run share it."""
        return AssumedNegative()

    def plain(self, name: str) -> Any:
        """An option's value as it comes back from being stored."""
        value = getattr(self, name)
        return [*value] if isinstance(value, tuple) else value

    def layout(self) -> "Layout":
        from rocstream.monitor.routing import Layout  # so that --help loads no results

        name = self.score[0] if len(self.score) == 1 else "score"
        several = len(self.score) > 1 and not self.classes
        return Layout(self.score if several else (NO_NAME,), self.classes, name)

    def monitor(self) -> MonitorSettings:
        names = (it.name for it in fields(DriftSettings))
        drift = DriftSettings(**{name: getattr(self, f"drift_{name}") for name in names})
        if self.weight:
            drift.require_histogram("--weight")
        return MonitorSettings(
            windows=self.window or MonitorSettings.windows,
            classes=self.classes,
            thresholds=dict(self.threshold),
            goal=self.best_threshold,
            drift=None if self.no_drift else drift,
            champion=self.champion,
            max_series=self.max_series,
            idle_s=self.idle,
            max_bins=self.max_bins or PANE_BINS,
        )


OPTIONS: dict[str, Option] = {
    it.name: it.metadata["option"] for it in fields(Settings) if it.metadata
}
OPTIONAL_FIELDS = ("time", "model", "model_version", "label_time")
"""The options for which an empty value says that events have no such field."""
REPEATABLE = frozenset(it.name for it in fields(Settings) if it.default == ())


def invalidating(what: Invalidates) -> list[str]:
    """The options whose change invalidates any of this."""
    return [name for name, option in OPTIONS.items() if option.invalidates & what]


def flag(name: str) -> str:
    return "PATH" if name == "file" else "--" + name.replace("_", "-")
