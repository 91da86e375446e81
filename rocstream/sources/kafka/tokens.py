"""OAuth tokens from a function that the user names."""

import pkgutil
import time
from collections.abc import Callable
from typing import Any

from rocstream.errors import UserError
from rocstream.sources.kafka.settings import ClientOptions

_RETRY_S = 10.0


class Tokens:
    """The function is tried at once, so that a mistake in it stops the command with its cause."""

    def __init__(self, name: str, options: ClientOptions, warn: Callable[[str, str], None]) -> None:
        self._warn = warn
        try:
            self._function = pkgutil.resolve_name(name)
            self._last = self._ask(options.values.get("sasl.oauthbearer.config"))
        except Exception as error:  # The user's code may raise anything.
            raise UserError(
                f"--kafka-option oauth_cb={name} gave no token: {options.redacted(repr(error))}. "
                "It must name a MODULE:FUNCTION on Python's path that takes one argument, and "
                "returns the token and its expiry in epoch seconds"
            ) from None

    def get(self, config: str | None) -> tuple[Any, ...]:
        """If the function fails, the last token is offered, and the client soon asks again."""
        try:
            self._last = self._ask(config)
        except Exception as error:
            self._warn("the token callback failed", repr(error))
            return (self._last[0], time.time() + _RETRY_S, *self._last[2:])
        return self._last

    def _ask(self, config: str | None) -> tuple[Any, ...]:
        match self._function(config):
            case (str(token), int(expiry_s) | float(expiry_s), *rest) if expiry_s > time.time():
                return (token, float(expiry_s), *rest)
        raise ValueError("its result is not a token with an expiry in the future")
