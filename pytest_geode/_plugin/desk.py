"""What an audit in flight may ask of the controller. Workers ask on threads of their own."""

import io
import tarfile
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

from pytest_geode._plugin.briefing import Lane
from pytest_geode._plugin.results import Results
from pytest_geode._project.config import ModelSettings
from pytest_geode._project.records import AuditResult, digest
from pytest_geode._project.runs import Ticket
from pytest_geode._project.store import Store


class Desk:
    def __init__(self, store: Store, results: Results, lanes: Mapping[str, Lane]) -> None:
        self._store, self._results, self._lanes = store, results, lanes
        self._lock = threading.Lock()
        self._servers: dict[str, list[str]] = {}
        self._in_use: dict[Ticket, list[str]] = {}
        self._makers: dict[str, Ticket] = {}

    def __call__(self, method: str, *args: Any) -> Any:
        with self._lock:
            return getattr(self, method)(*args)

    def start_servers(self, stack: ExitStack, workers: int, say: Callable[[str], None]) -> None:
        """Serve each embedded model that some role uses, until `stack` closes."""
        for track in self._lanes:
            for model in self._embedded(track).values():
                if model.model not in self._servers:
                    from pytest_geode._models.local import serve

                    self._servers[model.model] = stack.enter_context(serve(model, workers, say))

    def begin(self, key: tuple[str, str, int]) -> tuple[str | None, dict[str, str]]:
        """A transcript that only wants scoring, if any, and the least busy server for each role."""
        ticket = Ticket(*key)
        load = Counter(url for urls in self._in_use.values() for url in urls)
        urls = {
            role: min(self._servers[model.model], key=load.__getitem__)
            for role, model in self._embedded(ticket.track).items()
        }
        self._in_use[ticket] = list(urls.values())
        transcript = self._results.unjudged(ticket)
        return transcript.model_dump_json() if transcript else None, urls

    def checkpoint(self, key: tuple[str, str, int], text: str) -> None:
        ticket = Ticket(*key)
        self._results.checkpoint(ticket, AuditResult.model_validate_json(text))

    def claim_opening(self, key: tuple[str, str, int]) -> tuple[str | None, bool]:
        """The pair's opening if it exists, and whether it falls to this audit to make it."""
        ticket = Ticket(*key)
        if (text := self._store.opening(self._pair(ticket))) is not None:
            return text, False
        return None, self._makers.setdefault(self._pair(ticket), ticket) == ticket

    def publish_opening(self, key: tuple[str, str, int], text: str) -> None:
        self._store.add_opening(self._pair(Ticket(*key)), text)

    def code(self, track: str) -> bytes:
        """A commit's files, for a worker that shares no disk with the controller."""
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
            archive.add(str(self._lanes[track].code), arcname=".")
        return buffer.getvalue()

    def end(self, ticket: Ticket) -> None:
        """Free what an audit held, so that the other arm can make an opening that it did not."""
        with self._lock:
            self._in_use.pop(ticket, None)
            self._makers = {pair: maker for pair, maker in self._makers.items() if maker != ticket}

    def _pair(self, ticket: Ticket) -> str:
        track = self._lanes[ticket.track].track
        return digest(track.comparison_id, ticket.seed, track.seeds[ticket.seed], ticket.replicate)

    def _embedded(self, track: str) -> dict[str, ModelSettings]:
        return {
            role: model
            for role, model in self._lanes[track].settings.models
            if role != "mutator" and isinstance(model, ModelSettings) and model.api == "local"
        }
