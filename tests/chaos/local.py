"""Faults on one machine: every run in one ledger, each hosted by a process that is killed or frozen."""

import json
import multiprocessing
import os
import random
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

from governedrun.local.backend import LocalBackend
from governedrun_core.errors import Refused
from governedrun_core.ledger.store import Ledger
from governedrun_core.spec.manifests import read_manifests
from tests.chaos import child
from tests.chaos.campaign import Fault
from tests.chaos.oracle import Json
from tests.chaos.world import RANDOM_INSTANT, SERVER_STEPS

# Each method's weight, and how many of its calls may pass before the fault.
METHODS = {
    "attach": (1, 0),
    "declare_tools": (1, 0),
    "begin_turn": (2, 0),
    "record_reply": (2, 0),
    "authorize": (4, 2),
    "record_result": (4, 1),
    "check": (1, 1),
    "release": (1, 0),
    "fail": (3, 0),
}
# Children are forked from a server that has done the imports.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["tests.chaos.preload"])
# multiprocessing reaps all children from whichever thread starts one.
_process_table = threading.Lock()


class LocalHost:
    name = "local"
    kinds = ("kill", "freeze")
    runs_at_once = 8
    tick_seconds = 0.08
    pace_seconds = 0.5
    patience_seconds = 40.0

    def __init__(self, directory: Path) -> None:
        self.backend = LocalBackend(directory / "ledger.db")

    def start(self, name: str, documents: list[Json]) -> "LocalRun":
        self.backend.launch(read_manifests((name, json.dumps(document).encode()) for document in documents))
        return LocalRun(self.backend, name)

    def choose(self, dice: random.Random, *, fails: bool) -> Fault:
        steps = {
            f"{side} {method}": weight
            for method, (weight, _) in METHODS.items()
            for side in ("before", "after")
            if fails or method != "fail"
        }
        steps |= dict.fromkeys(SERVER_STEPS, 4) | {RANDOM_INSTANT: 8}
        return Fault(dice.choices(self.kinds, (3, 2))[0], dice.choices(list(steps), list(steps.values()))[0])


@dataclass
class _Child:
    process: BaseProcess
    news: Connection
    plan: Fault | None
    frozen_at: float = 0
    thaw_at: float = float("inf")
    dismiss_at: float = float("inf")

    @property
    def exit_code(self) -> int | None:
        with _process_table:
            return self.process.exitcode

    def signal(self, number: signal.Signals) -> bool:
        if self.exit_code is None and self.process.pid:
            with suppress(ProcessLookupError):
                os.kill(self.process.pid, number)
                return True
        return False

    def has_struck(self) -> bool:
        with suppress(EOFError):
            return self.news.poll() and bool(self.news.recv())
        return False


class LocalRun:
    def __init__(self, backend: LocalBackend, name: str) -> None:
        self._backend, self._name, self._dice = backend, name, random.Random(f"{name} processes")
        self._current: _Child | None = None
        self._earlier: list[_Child] = []

    def status(self) -> Json:
        return dict(self._backend.summary(self._name)["status"])

    def timeline(self) -> list[Json]:
        return list(self._backend.read(self._name, "timeline"))

    def request(self) -> Json | None:
        with suppress(Refused):
            return dict(self._backend.read(self._name, "request"))
        return None

    def steer(self, desired: str) -> None:
        self._backend.set_desired_state(self._name, desired)

    def decide(self, request: str, verdict: str, override: bool) -> None:
        with suppress(Refused):  # Overtaken, as by an automatic retry.
            self._backend.decide(self._name, request, verdict, "", override)

    def old_runner(self) -> str:
        living = [each for each in self._earlier if each.exit_code is None]
        is_still = living and all(each.frozen_at and each.dismiss_at == float("inf") for each in living)
        return "frozen" if is_still and not self._has_lost_its_lease_unharmed() else "unknown"

    def _has_lost_its_lease_unharmed(self) -> bool:
        """On a busy machine the suspect may be the current process, which is running."""
        return self._current is not None and self._holder("suspect").startswith(f"{self._current.process.pid}-")

    def _holder(self, role: str = "holder") -> str:
        with Ledger(self._backend.path) as ledger:
            return getattr(ledger.find(self._name), role) or ""

    def tend(self, planned: Fault | None) -> bool:
        self._thaw_when_due()
        if self._current is None:
            self._current = self._spawn(planned)
        current, has_left = self._current, self._current.exit_code == 0
        if current.has_struck():
            assert current.plan is not None
            self._retire(frozen=current.plan.kind == "freeze")
            return True
        if has_left:
            self._retire(frozen=False)
        return False

    def _spawn(self, plan: Fault | None) -> _Child:
        kind, step = (plan.kind, plan.step) if plan else ("", "")
        skip = self._dice.randint(0, METHODS.get(step.partition(" ")[2], (0, 0))[1])
        news, sender = FORKS.Pipe(duplex=False)
        arguments = (str(self._backend.path), self._name, kind, step, skip, sender)
        process = FORKS.Process(target=child.main, args=arguments, daemon=True)
        with _process_table, sender:
            process.start()
        return _Child(process, news, plan)

    def strike(self, fault: Fault, release: Callable[[], None]) -> bool:
        assert self._current is not None
        if fault.kind == "kill":
            hit = self._current.signal(signal.SIGKILL)
        else:
            # Frozen with SQLite's write lock, it would stop every other process too.
            with Ledger(self._backend.path) as ledger, ledger.transaction():
                hit = self._current.signal(signal.SIGSTOP)
                time.sleep(0.005)
        release()
        self._retire(frozen=fault.kind == "freeze")
        return hit

    def _retire(self, *, frozen: bool) -> None:
        assert self._current is not None
        self._current.frozen_at = time.monotonic() if frozen else 0
        self._earlier.append(self._current)
        self._current = None

    def _thaw_when_due(self) -> None:
        """Thaw a process a moment after it has lost the run, let it try its luck, and then tell it to leave."""
        now = time.monotonic()
        for each in self._earlier:
            if not each.frozen_at or each.exit_code is not None:
                continue
            if each.thaw_at == float("inf"):
                # The limit is for a run whose next process died before it could take over.
                if now > each.frozen_at + 5 or not self._holder().startswith(f"{each.process.pid}-"):
                    each.thaw_at = now + self._dice.uniform(0, 0.6)
            elif now > each.thaw_at:
                each.signal(signal.SIGCONT)
                each.dismiss_at = min(each.dismiss_at, now + 0.2)
                if now > each.dismiss_at:
                    each.signal(signal.SIGTERM)

    def close(self) -> list[str]:
        children = [*self._earlier, *([self._current] if self._current else [])]
        give_up = time.monotonic() + LocalHost.patience_seconds / 2
        # A process that is thawed after its run has ended must do nothing either.
        while (living := [each for each in children if each.exit_code is None]) and time.monotonic() < give_up:
            for each in living:
                each.signal(signal.SIGCONT)
            time.sleep(LocalHost.tick_seconds)
        crashes = [f"process {each.process.pid} did not end" for each in living]
        for each in children:
            if each.exit_code not in (None, 0, -signal.SIGKILL, -signal.SIGTERM):
                crashes.append(f"process {each.process.pid} exited with {each.exit_code}")
            each.signal(signal.SIGKILL)
            each.news.close()
        return crashes
