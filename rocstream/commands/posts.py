"""The POST routes that take events."""

import os
from dataclasses import replace
from http import HTTPStatus

from xxhash import xxh3_128_digest

from rocstream.batch import Decoded
from rocstream.commands.fields import event_fields, label_fields
from rocstream.commands.http import RefusedError, Reply, Request, Route
from rocstream.commands.options import Settings
from rocstream.decode.errors import InputError
from rocstream.decode.fields import Fields
from rocstream.decode.messages import MessageDecoder
from rocstream.errors import UserError
from rocstream.pipeline.store import StateError
from rocstream.sources.inbox import Inbox, QueueFullError
from rocstream.sources.receipts import Receipt

_MAX_ERRORS = 100
_RETRY = "Retry-After", "1"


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
            decoded = decoder.body(request.body, request.headers)
            receipt = _receipt(request, decoded)
            earlier = inbox.put(request.path, decoded, receipt) if decoded.read else None
        except InputError as error:
            raise RefusedError(HTTPStatus.BAD_REQUEST, str(error)) from error
        except QueueFullError as error:
            message = "the queue is full; nothing was taken, so send it again"
            raise RefusedError(HTTPStatus.TOO_MANY_REQUESTS, message, _RETRY) from error
        except StateError as error:
            message = "the events cannot be saved; nothing was taken, so send them again"
            raise RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, message, _RETRY) from error
        accepted, rejected = len(decoded.batch), len(decoded.rejections)
        if earlier and receipt:
            if earlier.content != receipt.content:
                message = "this Idempotency-Key came before with another body; nothing was taken"
                raise RefusedError(HTTPStatus.UNPROCESSABLE_ENTITY, message)
            accepted, rejected = earlier.accepted, earlier.rejected
        errors = [
            {"index": row, "reason": reason, "message": message}
            for row, reason, message in decoded.rejections[:_MAX_ERRORS]
        ]
        reply = {"accepted": accepted, "rejected": rejected, "errors": errors}
        usable = accepted or not rejected
        return Reply.json(reply, HTTPStatus.OK if usable else HTTPStatus.BAD_REQUEST)

    return route


def _receipt(request: Request, decoded: Decoded) -> Receipt | None:
    """A post with no usable event uses up no key, so it can be mended and sent again."""
    if not ((key := request.headers.get("idempotency-key")) and len(decoded.batch)):
        return None
    hashes = xxh3_128_digest(f"{request.path} {key}".encode()), xxh3_128_digest(request.body)
    return Receipt(*hashes, len(decoded.batch), len(decoded.rejections))
