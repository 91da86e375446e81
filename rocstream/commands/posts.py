"""The POST routes: events in, and resetting the drift reference."""

import os
import queue
from concurrent.futures import Future
from dataclasses import replace
from http import HTTPStatus

from rocstream.commands.fields import event_fields, label_fields
from rocstream.commands.http import RefusedError, Reply, Request, Route
from rocstream.commands.options import Settings
from rocstream.decode.errors import InputError
from rocstream.decode.fields import Fields
from rocstream.decode.messages import MessageDecoder
from rocstream.errors import UserError
from rocstream.pipeline.store import StateError
from rocstream.sources.inbox import Inbox, QueueFullError

_MAX_ERRORS = 100
_RETRY = "Retry-After", "1"

Reset = tuple[str | None, Future[int]]
"""The model to reset, or None for all, and where to say how many series that was."""


def read_token(settings: Settings) -> str | None:
    if settings.token_file is None:
        return os.environ.get("ROCSTREAM_TOKEN", "").strip() or None
    if token := settings.token_file.read_text(encoding="utf-8-sig").strip():
        return token
    raise UserError(f"{settings.token_file} holds no token")


def event_routes(settings: Settings, inbox: Inbox) -> dict[str, Route]:
    fields = {"/events": event_fields(settings)}
    if settings.id:
        fields = {
            "/events": replace(fields["/events"], expects="either"),
            "/predictions": replace(fields["/events"], expects="score"),
            "/labels": label_fields(settings),
        }
    return {path: _event_route(expected, inbox) for path, expected in fields.items()}


def _event_route(fields: Fields, inbox: Inbox) -> Route:
    decoder = MessageDecoder(fields)

    def route(request: Request) -> Reply:
        try:
            decoded = decoder.body(request.body)
            inbox.put(request.path, decoded)
        except InputError as error:
            raise RefusedError(HTTPStatus.BAD_REQUEST, str(error)) from error
        except QueueFullError as error:
            message = "the queue is full; nothing was taken, so send it again"
            raise RefusedError(HTTPStatus.TOO_MANY_REQUESTS, message, _RETRY) from error
        except StateError as error:
            message = "the events cannot be saved; nothing was taken, so send them again"
            raise RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, message, _RETRY) from error
        errors = [
            {"index": row, "reason": reason, "message": message}
            for row, reason, message in decoded.rejections[:_MAX_ERRORS]
        ]
        reply = {
            "accepted": len(decoded.batch),
            "rejected": len(decoded.rejections),
            "errors": errors,
        }
        usable = len(decoded.batch) or not errors
        return Reply.json(reply, HTTPStatus.OK if usable else HTTPStatus.BAD_REQUEST)

    return route


def reset_route(resets: queue.SimpleQueue[Reset]) -> Route:
    """The pipeline's thread does the reset, and saves it, before the reply."""

    def route(request: Request) -> Reply:
        if request.query.keys() - {"model"}:
            raise RefusedError(HTTPStatus.BAD_REQUEST, "the only parameter is model")
        model, done = request.query.get("model"), Future[int]()
        resets.put((model, done))
        series = done.result()
        if model is not None and not series:
            raise RefusedError(HTTPStatus.NOT_FOUND, f"there is no model {model!r:.100}")
        return Reply.json({"series_reset": series})

    return route
