"""Searching the ledger gives the same runs whichever index it reads, and reads few rows to do so."""

import random
from dataclasses import replace

import pytest

from governedrun_core.ledger import outbox
from governedrun_core.ledger.search import Search
from governedrun_core.ledger.store import OPEN_STATES, Ledger
from governedrun_core.record import Record

STATES = {"Completed": 90, "Failed": 9, "Paused": 1}
LABELS = {"all": 1, "half": 0.5, "few": 0.02}


@pytest.fixture
def ledger(unverified_ledger: Ledger) -> Ledger:
    return unverified_ledger


def add(ledger: Ledger, count: int, dice: random.Random, states: dict[str, int] = STATES) -> list[Record]:
    """Index rows alone, which is all that a search reads."""
    records = []
    with ledger.transaction():
        for _ in range(count):
            record = Record(
                f"{dice.getrandbits(64):x}",
                namespace=dice.choices(["", "b"], [20, 1])[0],
                labels=[label for label, share in LABELS.items() if dice.random() < share],
                state=dice.choices(list(states), list(states.values()))[0],
                created_at=str(dice.randrange(2000, 2100)),
            )
            row = record.uid, record.namespace, record.created_at, record.state, record.to_json()
            number = ledger.db.execute("INSERT INTO runs VALUES (NULL, ?, ?, '', ?, NULL, ?, NULL, ?)", row).lastrowid
            ledger.db.executemany("INSERT INTO facets VALUES ('label', ?, ?)", [(x, number) for x in record.labels])
            records.append(record)
    return records


def expected(records: list[Record], search: Search) -> list[Record]:
    uids = [record.uid for record in records]
    found = [
        record
        for record in reversed(records[: uids.index(search.after)] if search.after else records)
        if search.namespace in (None, record.namespace)
        and record.state in (search.states or STATES)
        and all(label in record.labels for _, label in search.facets)
        and not any(label in record.labels for _, label in search.without)
        and (search.since or "0") <= record.created_at < (search.until or "9")
        and (search.uids is None or record.uid in search.uids)
    ]
    return found if search.limit < 0 else found[: search.limit]


def test_any_mix_of_filters_finds_what_a_plain_scan_does(ledger: Ledger) -> None:
    dice, labels = random.Random(1), [("label", label) for label in [*LABELS, "none"]]
    records, with_results = add(ledger, 400, dice), 0
    for _ in range(400):
        filters = {
            "namespace": dice.choice(["", "b"]),
            "states": dice.sample(list(STATES), dice.randint(1, 2)),
            "facets": dice.sample(labels, dice.randint(1, 2)),
            "without": dice.sample(labels, 1),
            "since": str(dice.randrange(2000, 2101)),
            "until": str(dice.randrange(2000, 2101)),
            "after": dice.choice(records).uid,
            "uids": {record.uid for record in dice.sample(records, dice.choice([0, 3, 300]))},
        }
        search = Search(**dict(dice.sample(list(filters.items()), dice.randint(0, 4))))
        search = replace(search, limit=dice.choice([-1, 0, 1, 10, 1000]))
        found = list(ledger.search(search))
        assert found == expected(records, search), search
        with_results += bool(found)
    assert with_results > 150


QUERIES = {
    "open runs": lambda ledger, _: list(ledger.search(Search("", OPEN_STATES))),
    "a common state": lambda ledger, _: list(ledger.search(Search(states=["Completed"], limit=5))),
    "a common label": lambda ledger, _: list(ledger.search(Search("", facets=[("label", "all")], limit=5))),
    "a rare state": lambda ledger, _: list(ledger.search(Search("", ["Paused"], [("label", "all")], limit=5))),
    "a long period": lambda ledger, _: list(ledger.search(Search(since="2000", limit=5))),
    "the line for a slot": lambda ledger, newest: ledger.waiting_before(newest, 0),
    "the holders of slots": lambda ledger, _: ledger.lease_holders("default", 0),
    "unsent notifications": lambda ledger, _: outbox.runs_waiting(ledger.db),
}


@pytest.mark.parametrize("query", QUERIES)
def test_ended_runs_add_little_to_the_work_of_a_query(ledger: Ledger, query: str) -> None:
    def steps_after_adding(count: int) -> int:
        newest, steps = add(ledger, count, dice, {"Completed": 1})[-1], []
        ledger.db.set_progress_handler(lambda: steps.append(1), 1)
        QUERIES[query](ledger, newest)
        ledger.db.set_progress_handler(None, 1)
        return len(steps)

    dice = random.Random(2)
    add(ledger, 3, dice, {"Paused": 1})
    few, sixteen_times_as_many = steps_after_adding(100), steps_after_adding(1500)
    assert sixteen_times_as_many < few * 4
