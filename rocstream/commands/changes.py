"""What a restart under other settings means for the saved state. The option table decides."""

from pathlib import Path
from typing import Any

from rocstream.batch import VERSION_FIELD
from rocstream.commands.fields import event_fields
from rocstream.commands.options import Invalidates, Settings, flag, invalidating
from rocstream.logs import log
from rocstream.monitor.reference import Reference
from rocstream.pipeline.store import StateError


class SettingChanges:
    """An option that the saved state does not know of counts as having had its default."""

    def __init__(self, settings: Settings, reference: Reference | None, where: Path | None) -> None:
        self._settings, self._where = settings, where
        self._reference = reference.digest() if reference else None
        self._defaults = self._describe(Settings())
        self._now = self._describe(settings)

    def _describe(self, settings: Settings) -> dict[str, Any]:
        exact = invalidating(Invalidates.STATE | Invalidates.SEGMENTS)
        # A reference is known by its content, wherever it is read from.
        rest = [name for name in invalidating(Invalidates.RESULTS) if name != "reference"]
        return {name: settings.plain(name) for name in exact} | {
            "score": [*event_fields(settings).scores],
            # Summaries hold the events of a topic over again, and a file may too.
            "input": "summaries"
            if settings.summary_topic
            else "Kafka"
            if settings.kafka
            else "local",
            "windows": [[window.name, window.key] for window in settings.monitor().windows],
            "rest": {name: str(getattr(settings, name)) for name in rest},
            "reference": self._reference,
        }

    def describe(self) -> dict[str, Any]:
        return self._now | {"negative": self._settings.assumed_negative.label}

    def _changed(self, saved: dict[str, Any], names: list[str]) -> list[str]:
        return [name for name in names if saved.get(name, self._defaults[name]) != self._now[name]]

    def check(self, saved: dict[str, Any], decoded_events_wait: bool) -> None:
        saved, now = self._defaults | saved, self._now
        changed = self._changed(saved, [*invalidating(Invalidates.STATE), "input"])
        # Models may come and go, unless the join or the classes rely on each score's place.
        in_place = self._settings.id or self._settings.classes
        if saved["score"] != now["score"] if in_place else not {*saved["score"]} & {*now["score"]}:
            changed.append("score")
        if changed:
            differences = "; ".join(
                f"{'the input' if name == 'input' else flag(name)} was {saved[name]!r} "
                f"and is now {now[name]!r}"
                for name in changed
            )
            raise StateError(
                f"the settings contradict the state saved in {self._where}: "
                f"{differences}. Go back to those settings, or use another --state-dir"
            )
        reshaped = self._changed(saved, invalidating(Invalidates.SEGMENTS))
        if decoded_events_wait and reshaped:
            raise StateError(
                f"{self._where} holds posted events that were read with another "
                f"{flag(reshaped[0])}; run once with {saved[reshaped[0]]}, so that they are counted"
            )

    def change_results(self, saved: dict[str, Any]) -> bool:
        rest = self._defaults["rest"] | saved["rest"]
        return bool(
            self._changed(saved, [*invalidating(Invalidates.SEGMENTS), "reference"])
            or {key for _, key in self._now["windows"]} - {key for _, key in saved["windows"]}
            or any(rest[name] != value for name, value in self._now["rest"].items())
        )

    def take_up(self, saved: dict[str, Any]) -> set[str | None]:
        saved = self._defaults | saved
        self._settings.assumed_negative.label = saved.get("negative")
        wanted = {key for _, key in self._now["windows"]}
        for name in (name for name, key in saved["windows"] if key not in wanted):
            log.warning("the window %s is no longer asked for, and is dropped", name)
        dropped: set[str | None] = {*saved["by_each"]} - {*self._now["by_each"]}
        if self._changed(saved, ["by"]):
            log.warning("--by has changed, so segments start afresh; models keep their windows")
            dropped.add(None)
        if self._changed(saved, ["model_version"]):
            dropped.add(VERSION_FIELD)
        return dropped
