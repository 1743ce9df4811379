"""The operator's ledger service under simulated runners.

Their pods are never scheduled. This process speaks for each, with its pod-bound token and the runner's own link.
"""

import asyncio
import contextlib
import itertools
import logging
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import ledgers
from benchmarks.cluster_bench import ClusterBench
from benchmarks.table import OURS, Row
from governedrun_core.events import Json
from governedrun_operator.kube import path
from governedrun_operator.settings import TOKEN_AUDIENCE
from governedrun_runner.remote import RemoteLink
from governedrun_runner.session import Ended, Session

# Longer than the default Lease, so that one can be lost.
SECONDS = 20


class _PinnedLoop(asyncio.SelectorEventLoop):
    """The Service's name, which is in the operator's certificate, resolves only in pods."""

    def __init__(self, address: str) -> None:
        super().__init__()
        self._address = address

    async def getaddrinfo(self, host: str, port: int, **options: Any) -> Any:
        return await super().getaddrinfo(self._address, port, **options)


def _link(bench: ClusterBench, pod: Json) -> RemoteLink:
    name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
    bound = {"audiences": [TOKEN_AUDIENCE], "boundObjectRef": {"kind": "Pod", "name": name, "uid": uid}}
    issued = bench.request("POST", path("serviceaccounts", bench.namespace, "default/token"), {"spec": bound})
    (token_file := bench.directory / uid).write_text(issued["status"]["token"])
    variables = {each["name"]: each.get("value") for each in pod["spec"]["containers"][0]["env"]}
    return RemoteLink(variables["GOVERNEDRUN_SERVICE"], variables["GOVERNEDRUN_CA"], token_file)


async def _events_per_second(links: list[RemoteLink]) -> float:
    sessions, chores = [Session(link, asyncio.Event()) for link in links], []
    for session in sessions:
        chores += [asyncio.create_task(session.link.stay_connected()), asyncio.create_task(session.keep_alive())]
        await ledgers.attach(session.ask)
    began = time.monotonic()

    async def events_of(session: Session) -> int:
        lengths = []

        async def ask(method: str, **params: Any) -> Json:
            answer = await session.ask(method, **params)
            if answer["do"] == "ask":
                lengths.append(answer["seq"])
                if time.monotonic() > began + SECONDS:
                    raise Ended(method)
            return answer

        with contextlib.suppress(Ended):
            await ledgers.take_turns(ask, "simulated", itertools.count())
        return lengths[-1] - lengths[0] if lengths else 0

    events = await asyncio.gather(*map(events_of, sessions))
    rate = sum(events) / (time.monotonic() - began)
    for session in sessions:
        with contextlib.suppress(Ended):
            await ledgers.take_turns(session.ask, "simulated", ())
    return rate


def _commits_per_second(file: Path, commits: int = 2000) -> float:
    with contextlib.closing(sqlite3.connect(file, isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE IF NOT EXISTS t (v)")
        began = time.monotonic()
        for _ in range(commits):
            database.execute("INSERT INTO t VALUES (randomblob(256))")
        return commits / (time.monotonic() - began)


def service(bench: ClusterBench) -> Iterator[Row]:
    count = bench.options.runners
    logging.getLogger("governedrun_runner").setLevel(logging.WARNING)
    references = bench.references(
        {"one SQLite commit per write": lambda: _commits_per_second(bench.directory / "t.db")}
    )
    samples = bench.sample(references, rounds=3, more_is_better=True)
    with bench.profile("Read", maxActiveRuns=count, podTemplate={"nodeSelector": {"simulated": "true"}}):
        names = [bench.start(5000) for _ in range(count)]
        bench.until(lambda: time.sleep(1) or len(bench.items("leases")) == count, "each run to have a Lease", 300)
        links, address = [_link(bench, pod) for pod in bench.items("pods")], bench.operator_pod()["status"]["podIP"]
        with asyncio.Runner(loop_factory=lambda: _PinnedLoop(address)) as runner:
            samples[OURS] = [runner.run(_events_per_second(links))]
        lost = 0
        for name in names:
            status = bench.until(lambda name=name: _outcome(bench.status(name)), f"{name} to end")
            if status["state"] != "Completed":
                lost += 1
                bench.steer(name, desiredState="Aborted")
    work = f"Ledger service, {count} simulated runners"
    yield Row(work, "events/s", samples, times=2, more_is_better=True)
    yield Row(f"{work}: Leases lost", "", {OURS: [lost]}, limit=0)


def _outcome(status: Json) -> Json | None:
    return status if "completionTime" in status or status.get("attempt", 1) > 1 else None
