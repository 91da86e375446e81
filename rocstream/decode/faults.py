"""The reasons for which events of one batch are left out, or lose a part."""

from rocstream.batch import Reason, Rejection
from rocstream.decode.advice import advice
from rocstream.decode.columns import RawEvents, RowErrors
from rocstream.decode.fields import Fields
from rocstream.decode.headers import absent_message, paths
from rocstream.decode.paths import splits
from rocstream.decode.values import MissingValueError
from rocstream.scores.labels import MissingLabelError

# Listing an event's fields means parsing it again, so only a batch's first few do.
_MOST_LISTINGS = 20
_SAMPLES = 5


class Faults:
    """The first fault of each event."""

    def __init__(self, raw: RawEvents, fields: Fields) -> None:
        self.fatal = {rejection.row: rejection for rejection in raw.unreadable}
        self._partial: dict[int, Rejection] = {}
        self._raw, self._fields, self._listings = raw, fields, 0

    def rejections(self) -> list[Rejection]:
        return sorted((self._partial | self.fatal).values())

    def add(self, reason: Reason, name: str, errors: RowErrors, *, kept: str = "") -> None:
        """With `kept`, which says what they still count for, the events are not left out."""
        if not errors:
            return
        faults = self._partial if kept else self.fatal
        rows = [row for row in errors if row not in self.fatal and row not in faults]
        ending = f"; the event still counts {kept}" if kept else self._advice(reason, rows)
        told = {
            error: (_reason(error, reason), f"field {name!r}: {error}{ending}")
            for error in {errors[row] for row in rows}
        }
        faults |= {row: Rejection(row, *told[errors[row]]) for row in rows}
        for row in () if kept else rows[:_MOST_LISTINGS]:
            if absent := self._absent(row, name, errors[row], ending):
                faults[row] = faults[row]._replace(message=absent)

    def _advice(self, reason: Reason, rows: list[int]) -> str:
        """Where most events have a bad score or label, the options may be at fault."""
        source = self._raw.source
        if not source or reason not in ("bad_score", "bad_label") or 2 * len(rows) < self._raw.size:
            return ""
        return advice([*map(source, rows[:_SAMPLES])], self._fields)

    def _absent(self, row: int, name: str, error: ValueError, ending: str) -> str | None:
        """A list of the event's fields, if it lacks this one."""
        missing = isinstance(error, MissingValueError | MissingLabelError)
        source, fields = self._raw.source, self._fields
        if not (missing and source and name in fields.names and self._listings < _MOST_LISTINGS):
            return None
        self._listings += 1
        found = [*paths(event := source(row))]
        if event is None or splits(fields.spelled(name))[0][0] in found:
            return None
        return absent_message(name, fields.names[name], found, ending)


def _reason(error: ValueError, otherwise: Reason) -> Reason:
    return "missing_label" if isinstance(error, MissingLabelError) else otherwise
