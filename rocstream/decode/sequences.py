"""What reading an input in order tells: how its dates are written, and its local times."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from rocstream.batch import Decoded
from rocstream.decode.checks import Checker
from rocstream.decode.columns import Column, RawEvents, RepeatedColumn
from rocstream.decode.errors import InputError
from rocstream.decode.fields import Fields
from rocstream.decode.list_columns import ListColumn
from rocstream.decode.timestamps import (
    DAY_AND_MONTH,
    TimeReader,
    either_order_message,
    refuse_numbered_dates,
)
from rocstream.decode.zones import LocalZone


class InOrderChecker:
    """Checks the blocks of one file, pipe or table, one after another.

    `again` reads the input once more from its start, if that can be done. It is called only for
    dates such as 01/02/2024, to look for one whose day is above 12.
    """

    def __init__(
        self, fields: Fields, again: Callable[[], Iterable[RawEvents]] | None = None
    ) -> None:
        self._time, self._again = fields.time, again
        self._times_in_doubt = fields.time_format is None
        self._day_first: bool | None = None
        zone = LocalZone(fields.time_zone, in_order=True)
        self._times = TimeReader(fields.time_format, self._is_day_first if again else None, zone)
        self._local = not zone.is_utc
        self._checker = Checker(fields, self._times)

    def check(self, raw: RawEvents) -> Decoded:
        if self._times_in_doubt and raw.size and self._time in raw.columns:
            refuse_numbered_dates(raw.columns[self._time])
            self._times_in_doubt = False
        return self._checker.check(raw)

    def pass_over(self, raw: RawEvents) -> None:
        """Note a block that is not wanted. It may show that clocks have been put back."""
        if self._local and raw.size and self._time in raw.columns:
            self._times.read(raw.columns[self._time])

    def _is_day_first(self, text: str) -> bool:
        if self._day_first is None:
            self._day_first = next(self._telling_dates(), None)
        if self._day_first is None:
            raise InputError(either_order_message(text))
        return self._day_first

    def _telling_dates(self) -> Iterator[bool]:
        for raw in self._again() if self._again else ():
            column = raw.columns.get(self._time)
            for value in [] if column is None else column.distinct()[1]:
                if isinstance(value, str) and (date := DAY_AND_MONTH.match(value)):
                    first, second = int(date[1]), int(date[3])
                    if 0 < min(first, second) <= 12 < max(first, second) <= 31:
                        yield first > 12


def constant_columns(constants: Mapping[str, object], size: int) -> dict[str, Column]:
    """Fields that all events of a file share, such as the keys in its directory's name."""
    origins = np.zeros(size if constants else 0, np.int64)
    return {name: RepeatedColumn(ListColumn([value]), origins) for name, value in constants.items()}
