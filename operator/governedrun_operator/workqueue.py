"""One queue of runs to reconcile. kopf never retries an event handler, so retries happen here."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from governedrun_core.errors import LedgerUnavailable
from governedrun_core.events import Json
from governedrun_operator.kube import ApiError

log = logging.getLogger(__name__)
MAX_BACKOFF_SECONDS = 5


class WorkQueue:
    def __init__(self, about: Callable[[str], Json] = lambda key: {"uid": key}) -> None:
        self._about = about
        # Dicts keep their order and hold each key once.
        self._urgent: dict[str, None] = {}
        self._routine: dict[str, None] = {}
        self._failures: dict[str, int] = {}
        self._filled = asyncio.Event()

    def __len__(self) -> int:
        return len(self._urgent) + len(self._routine)

    def add(self, key: str, *, urgent: bool = False) -> None:
        """Urgent keys, such as stops, are served before all others."""
        if urgent:
            self._routine.pop(key, None)
        (self._urgent if urgent or key in self._urgent else self._routine)[key] = None
        self._filled.set()

    def restart(self, keys: list[str]) -> None:
        """Queue these keys in this order. What is urgent stays so."""
        self._routine = dict.fromkeys(key for key in keys if key not in self._urgent)
        self._filled.set()

    def add_later(self, key: str, seconds: float) -> None:
        asyncio.get_running_loop().call_later(seconds, self.add, key)

    async def work(self, reconcile: Callable[[str], Awaitable[None]], *, only_urgent: bool = False) -> None:
        while True:
            keys = self._urgent if self._urgent or only_urgent else self._routine
            if not keys:
                self._filled.clear()
                await self._filled.wait()
                continue
            key = next(iter(keys))
            del keys[key]
            try:
                await reconcile(key)
                self._failures.pop(key, None)
            except Exception as error:
                if isinstance(error, ApiError | LedgerUnavailable):
                    log.warning("will retry: %s", error, extra=self._about(key))
                else:
                    log.exception("will retry after an unexpected error", extra=self._about(key))
                failures = self._failures[key] = min(self._failures.get(key, 0) + 1, 10)
                self.add_later(key, min(0.05 * 2**failures, MAX_BACKOFF_SECONDS))
            await asyncio.sleep(0)
