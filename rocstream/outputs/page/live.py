"""The page that a service shows, which asks for a new view every two seconds."""

import threading
import time
import zlib
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from rocstream.outputs.page.document import document, page_script, plotly_script, policy
from rocstream.outputs.page.links import linked_key
from rocstream.outputs.page.views import Built, Views, encode
from rocstream.outputs.report import Report

# A part is served again until building it has taken no more than this share of the time since.
# The cards of all segments are one part, within that of the whole view.
_VIEW_SHARE, _SEGMENTS_SHARE = 0.02, 0.005
_MAX_HELD = 32


class Resource(NamedTuple):
    body: bytes
    content_type: str
    headers: tuple[tuple[str, str], ...]


class LivePage:
    """Answers for each of `paths`, on any thread.

    The `note` stands at the top of the page. While there are no events, `sending` says how to
    send some: a sentence, and perhaps a command on the next line.
    """

    paths = ("/", "/plotly.min.js", "/view.json")

    def __init__(self, note: str | None = None, sending: str = "") -> None:
        self._note, self._sending = note or "", sending
        self._held: dict[Hashable, tuple[Any, float]] = {}
        """Each part, and the time from which it may be built again."""
        self._charged_s = 0.0
        self._lock = threading.Lock()

    def get(
        self, path: str, query: Mapping[str, str], report: Report, not_ready: str | None = None
    ) -> Resource:
        """`not_ready` says why the results are not to be relied on, if they are not."""
        if path == "/view.json":
            body = self._view(report, query, not_ready)
            return Resource(body, "application/json", (("Cache-Control", "no-store"),))
        if path == "/plotly.min.js":
            forever = "Cache-Control", "public, max-age=31536000, immutable"
            return Resource(plotly_script(), "text/javascript; charset=utf-8", (forever,))
        return self._document

    @cached_property
    def _document(self) -> Resource:
        script = page_script()
        # The address changes with the library, so a browser may keep it for good.
        library = f"plotly.min.js?v={zlib.crc32(plotly_script()):x}"
        scripts = f'<script src="{library}"></script>\n<script type="module">{script}</script>'
        # In another site's frame, a click could be steered on to the button that accepts a change.
        rules = policy(script, live=True) + "; frame-ancestors 'self'"
        headers = ("Content-Security-Policy", rules), ("Cache-Control", "no-cache")
        body = document("live", self._note, "", scripts).encode()
        return Resource(body, "text/html; charset=utf-8", headers)

    def _view(self, report: Report, choice: Mapping[str, str], not_ready: str | None) -> bytes:
        # An incident that opens or ends is shown at once, whatever the cost.
        incidents = tuple(incident.ended for incident in report.snapshot.incidents)

        def keep(key: Hashable, build: Callable[[], Built]) -> Built:
            return self._keep((key, incidents), build, _SEGMENTS_SHARE)

        def build() -> bytes:
            return encode(Views(report, keep, self._sending, not_ready).view(choice))

        key = choice.get("window"), linked_key(choice), incidents, not_ready is None
        with self._lock:
            return self._keep(key, build, _VIEW_SHARE)

    def _keep(self, key: Hashable, build: Callable[[], Built], share: float) -> Built:
        """A part within another rests for its own cost, which the outer one is not charged."""
        now = time.monotonic()
        built: Built
        built, due = self._held.pop(key, (None, now))
        if now >= due:
            start_s = time.thread_time() - self._charged_s
            built = build()
            cost_s = time.thread_time() - self._charged_s - start_s
            self._charged_s += cost_s
            due = now + cost_s / share
        self._held[key] = built, due
        if len(self._held) > _MAX_HELD:
            del self._held[next(iter(self._held))]
        return built
