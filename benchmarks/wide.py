"""Every verb, on a small ledger and a large one, and on a short run and a long one."""

import asyncio
import hashlib
import json
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import httpx2

import governedrun
from benchmarks import ledgers, processes, workload
from benchmarks.bench import BUILD, Bench
from benchmarks.cluster_bench import ClusterBench
from benchmarks.contestants import new_name
from benchmarks.drivers.worker import check
from benchmarks.table import OURS, Row
from governedrun.ui.guard import TOKEN_HEADER
from governedrun_core.ledger import schema
from governedrun_core.ledger.store import Ledger
from governedrun_core.record import Record

FEW_RUNS, FEW_TURNS = 100, 10
PROGRAM = Path(sys.executable).with_name("governedrun")
_READ_VERBS = ("status", "wait", "result", "timeline", "evidence", "export", "verify")
_LISTINGS = ("list", "list -l team=t3", "list --state Failed", "list --state Completed --since 24h")
# Each step's name and milliseconds.
Timings = Iterator[tuple[str, float]]


def _filled(runs: int) -> Path:
    """Kept between benchmarks, for as long as the schema stays the same."""
    path = BUILD / f"ledger-{runs}-{hashlib.sha256(Path(schema.__file__).read_bytes()).hexdigest()[:8]}.db"
    if not path.exists():
        print(f"Filling {path}", file=sys.stderr)
        draft = path.with_name(f"{new_name()}.db")
        with Ledger(draft, create=True) as ledger:
            ledgers.fill(ledger, runs, turns=1)
        draft.rename(path)
    return path


class _Scene:
    """A ledger, to which each tour adds the runs that it needs."""

    def __init__(self, bench: Bench, runs: int, turns: int) -> None:
        self.path, self.turns = Path(shutil.copy(_filled(runs), bench.directory / f"{new_name()}.db")), turns
        self.profile = workload.profile("default", bench.model, bench.tools)

    def add(self, *, gated: bool = False, lost: bool = False) -> Record:
        with Ledger(self.path) as ledger:
            manifest = workload.run(new_name(), "default", self.turns, gated=gated)
            return ledgers.add(ledger, manifest, self.profile, lost=lost)

    def asking(self, **how: bool) -> tuple[str, str]:
        record = self.add(**how)
        return record.name, record.pending["request"]

    def one_turn(self) -> Path:
        file = self.path.with_suffix(".yaml")
        file.write_text("\n---\n".join(map(json.dumps, [self.profile, workload.run(new_name(), "default", 1)])))
        return file


def _timed(name: str, work: Callable[[], object]) -> tuple[str, float]:
    began = time.monotonic()
    work()
    return name, (time.monotonic() - began) * 1000


def _command_line(scene: _Scene) -> Timings:
    def verb(words: str, *arguments: object) -> tuple[str, float]:
        ms = processes.milliseconds(PROGRAM, *words.split(), *arguments, f"--ledger={scene.path}")
        return f"`governedrun {words}`", ms

    ended, approved, denied = scene.add().name, scene.asking(gated=True), scene.asking(gated=True)
    yield from (verb(words, ended) for words in _READ_VERBS)
    yield from map(verb, (*_LISTINGS, "keys", "checkpoint", "reap"))
    yield from (verb(words, approved[0]) for words in ("request", "pause", "resume"))
    yield verb("guide", approved[0], "Be careful.")
    yield verb("approve", *approved)
    yield verb("abort", approved[0])
    yield verb("deny", *denied)
    yield verb("recover", denied[0])
    yield verb("resolve", *scene.asking(lost=True), "Happened")
    yield from (verb(words, scene.one_turn()) for words in ("tools", "run"))
    yield verb("restart", ended, scene.one_turn())
    yield verb("erase", ended)
    yield verb("verify --all")


def _python(scene: _Scene) -> Timings:
    def call(function: str, *arguments: str) -> tuple[str, float]:
        return _timed(f"`{function}()`", partial(getattr(governedrun, function), *arguments, ledger=scene.path))

    def host(function: str, *arguments: object, **options: object) -> tuple[str, float]:
        async def to_the_end() -> None:
            handle = await getattr(governedrun, function)(*arguments, **options, ledger=scene.path)
            check((await handle).state, "Completed", function)

        return _timed(f"`{function}()`", lambda: asyncio.run(to_the_end()))

    ended, approved, denied = scene.add().name, scene.asking(gated=True), scene.asking(gated=True)
    yield from (call(name, ended) for name in ("status", "result", "timeline", "evidence", "export", "verify_audit"))
    yield call("reap_stale_runs")
    yield from (call(name, approved[0]) for name in ("request", "pause", "resume"))
    yield call("guide", approved[0], "Be careful.")
    yield call("approve", *approved)
    yield call("abort", approved[0])
    yield call("deny", *denied)
    yield host("recover_governed_run", denied[0])
    yield call("resolve", *scene.asking(lost=True), "Happened")
    policy = governedrun.GovernedPolicy.model_validate(workload.run(new_name(), "default", 1)["spec"]["policy"])
    yield host("start_governed_run", policy, profile=governedrun.ProfileSpec.model_validate(scene.profile["spec"]))
    yield call("erase", ended)


def _page(scene: _Scene) -> Timings:
    ended, waiting = scene.add().name, scene.add(gated=True).name
    with processes.running(PROGRAM, "ui", f"--ledger={scene.path}", stdout=subprocess.PIPE) as server:
        address, _, token = server.stdout.readline().strip().partition("#token=")
        with httpx2.Client(base_url=address, headers={TOKEN_HEADER: token}, trust_env=False, timeout=120) as http:

            def fetch(view: str, order: dict | None = None, **query: str) -> tuple[str, float]:
                request = partial(http.request, "POST" if order else "GET", f"api/{view}", params=query, json=order)
                return _timed(f"Page: `/api/{view}`", lambda: request().raise_for_status())

            yield from map(fetch, ("session", "inbox", "runs"))
            yield from (fetch(view, name=ended) for view in ("summary", "timeline", "result", "verification"))
            yield fetch("evidence", name=ended, item="1")
            yield fetch("request", name=waiting)
            yield fetch("steer", {"verb": "abort"}, name=waiting)


def _compare(bench: Bench, tours: dict[str, Callable[[], Timings]]) -> Iterator[Row]:
    """The first tour is the reference of the others."""
    samples = {case: defaultdict(list) for case in tours}
    for _ in range(bench.rounds(3)):
        for case, tour in tours.items():
            for step, ms in tour():
                samples[case][step].append(ms)
    base, *others = tours
    for step, reference in samples[base].items():
        yield from (Row(f"{step}, {case}", "ms", {OURS: samples[case][step], base: reference}) for case in others)


def wide(bench: Bench) -> Iterator[Row]:
    runs, turns = bench.options.ledger_runs, bench.options.long_turns
    scenes = {
        f"{FEW_RUNS} runs, {FEW_TURNS} turns": _Scene(bench, FEW_RUNS, FEW_TURNS),
        f"{runs:,} runs": _Scene(bench, runs, FEW_TURNS),
        f"{turns:,} turns": _Scene(bench, FEW_RUNS, turns),
    }
    # The first calls in this process pay for its imports.
    list(_python(_Scene(bench, FEW_RUNS, FEW_TURNS)))
    for tour in (_command_line, _python, _page):
        yield from _compare(bench, {case: partial(tour, scene) for case, scene in scenes.items()})


def wide_plugin(bench: ClusterBench) -> Iterator[Row]:
    def verb(words: str, *arguments: str) -> tuple[str, float]:
        command = ["kubectl", "grun", *words.split(), *arguments, f"--namespace={bench.namespace}"]
        return f"`kubectl grun {words}`", processes.milliseconds(*command, env=bench.cluster.env)

    def tour(turns: int) -> Timings:
        request = bench.pending(name := bench.start(turns, gated=True))
        yield from (verb(words, name) for words in ("request", "pause", "resume"))
        yield verb("guide", name, "Be careful.")
        yield verb("approve", name, request)
        bench.finish(name, turns)
        bench.settle()
        yield from (verb(words, name) for words in (*_READ_VERBS, "erase"))
        yield from map(verb, ("list", "list --archived", "keys", "checkpoint"))

    with bench.profile():
        yield from _compare(bench, {f"{n:,} turns": partial(tour, n) for n in (FEW_TURNS, bench.options.long_turns)})
