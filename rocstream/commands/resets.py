"""``POST /reference/reset``. The pipeline's thread resets, and saves, before the reply."""

import queue
from collections.abc import Callable
from concurrent.futures import Future
from http import HTTPStatus

from rocstream.commands.http import RefusedError, Reply, Request


class Resets:
    def __init__(self) -> None:
        self._asked: queue.SimpleQueue[tuple[dict[str, str], Future[int]]] = queue.SimpleQueue()

    def route(self, request: Request) -> Reply:
        scope = request.query
        if scope.keys() - {"model", "segment", "field"}:
            message = "the only parameters are model, segment and field"
            raise RefusedError(HTTPStatus.BAD_REQUEST, message)
        if "field" in scope and "segment" not in scope:
            raise RefusedError(HTTPStatus.BAD_REQUEST, "a field needs a segment")
        done = Future[int]()
        self._asked.put((scope, done))
        series = done.result()
        if scope and not series:
            named = " with ".join(f"{part} {name!r:.100}" for part, name in scope.items())
            raise RefusedError(HTTPStatus.NOT_FOUND, f"there is no {named}")
        return Reply.json({"series_reset": series})

    def carry_out(self, reset: Callable[..., int]) -> None:
        """`reset` takes any of `model`, `segment` and `field`, and says how many series matched."""
        while not self._asked.empty():
            scope, done = self._asked.get()
            done.set_result(reset(**scope))
