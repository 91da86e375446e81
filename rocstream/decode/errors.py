"""The error that stops the reading of an input, and the limits on one event."""

from rocstream.errors import UserError

MAX_EVENT_BYTES = 8 << 20
"""The longest line, row, message or element of a JSON array."""
MAX_CONTAINERS = 1_000_000
"""The most lists and objects in one JSON event. Each takes 25 times its two bytes once parsed."""
MAX_ROWS = 100_000
"""The most events that ``*`` may make of one message."""
MAX_NAME_CHARS = 200
"""The longest model or segment value."""
TOO_LARGE = f"the event is longer than {MAX_EVENT_BYTES >> 20} MiB"


class InputError(UserError):
    """An input cannot be read as asked. The message is written for the user."""
