"""Group commit, on a real ledger."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator
from pathlib import Path

import pytest

from governedrun_core.ledger import writer as writing
from governedrun_core.ledger.store import Ledger
from governedrun_core.ledger.writer import Writer


@pytest.fixture(params=["quick disk", "slow disk"])
async def writer(request, tmp_path: Path, monkeypatch) -> AsyncIterator[Writer]:
    monkeypatch.setattr(writing, "QUICK_COMMIT_SECONDS", 3600 if request.param == "quick disk" else 0)
    writer = Writer(Ledger(tmp_path / "ledger.db", create=True))
    yield writer
    await writer.close()


def write(writer: Writer, name: str):
    return writer.submit(lambda: writer.ledger.renew_lease(name, "holder", 0))


def stored(writer: Writer) -> list[str]:
    with Ledger(writer.ledger.path) as other:
        return sorted(other.leases())


def commits_of(writer: Writer) -> list[threading.Thread]:
    threads = []
    writer.on_commit = lambda seconds: threads.append(threading.current_thread())
    return threads


async def test_changes_share_a_commit_and_are_durable_when_their_callers_hear(writer: Writer) -> None:
    async def seen_by_others(name: str) -> bool:
        await write(writer, name)
        return name in stored(writer)

    commits = commits_of(writer)
    assert await asyncio.gather(*map(seen_by_others, "abc")) == [True] * 3
    (thread,) = commits
    assert (thread is threading.current_thread()) == (writing.QUICK_COMMIT_SECONDS > 0)


async def test_a_change_that_raises_is_undone_alone(writer: Writer) -> None:
    def spoil() -> None:
        writer.ledger.renew_lease("b", "holder", 0)
        raise ValueError("spoiled")

    outcomes = await asyncio.gather(
        write(writer, "a"), writer.submit(spoil), write(writer, "c"), return_exceptions=True
    )
    assert [str(outcome) for outcome in outcomes] == ["None", "spoiled", "None"]
    assert stored(writer) == ["a", "c"]


@pytest.mark.parametrize(("patience", "commits"), [(3600, 1), (0, 2)])
async def test_on_a_busy_loop_a_change_waits_for_company_but_not_for_ever(
    writer: Writer, monkeypatch, patience: int, commits: int
) -> None:
    async def busy() -> None:
        for _ in range(6):
            time.sleep(writing.IDLE_ROUND_SECONDS * 2)
            await asyncio.sleep(0)
        await write(writer, "b")

    monkeypatch.setattr(writing, "GATHER_SECONDS", patience)
    made = commits_of(writer)
    await asyncio.gather(write(writer, "a"), busy())
    assert (len(made), stored(writer)) == (commits, ["a", "b"])
