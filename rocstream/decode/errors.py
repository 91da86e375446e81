"""The error that stops the reading of an input, and the limits on one event."""

from rocstream.errors import UserError

MAX_EVENT_BYTES = 8 << 20
"""The longest line, row, message or element of a JSON array."""
MAX_NAME_CHARS = 200
"""The longest model or segment value."""
TOO_LARGE = f"the event is longer than {MAX_EVENT_BYTES >> 20} MiB"


class InputError(UserError):
    """An input cannot be read as asked. The message is written for the user."""
