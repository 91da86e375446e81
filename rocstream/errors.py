"""The errors that a user can mend. The commands print these, and show any other as a bug."""


class UserError(ValueError):
    """The input, the settings or the saved state are at fault. The message says how."""
