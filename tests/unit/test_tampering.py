"""Someone with the file, and without the key, changes a ledger. `verify --all` must say so."""

import json
import random
import shutil
import sqlite3
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from governedrun_core.audit.desk import Desk
from governedrun_core.digests import GENESIS, entry_hash, seal_digest
from governedrun_core.errors import Refused
from governedrun_core.events import Event, Kind, facets_of
from governedrun_core.keys import Keyring
from governedrun_core.ledger.store import Ledger
from governedrun_core.record import Record, apply
from governedrun_core.text import timestamp, to_json
from tests.support.audit import failures_in, trust_file, varied_runs
from tests.support.cli import Cli
from tests.support.engine import START, Driver
from tests.support.home import isolate
from tests.support.manifests import gate

# Each table of the record, and the columns that tell its rows apart.
TABLES = {
    "runs": ["id"],
    "events": ["run_uid", "seq"],
    "evidence": ["rowid"],
    "seals": ["number"],
    "successions": ["key"],
    "facets": ["name", "value", "run_id"],
}
ENDED = ["approved", "erased", "unknown"]
# What a column is set to, in SQL, with {} for the column.
CHANGES = [
    "CASE typeof({0}) WHEN 'integer' THEN {0} + 1000 WHEN 'real' THEN {0} + 1 ELSE coalesce({0}, '') || 'x' END",
    "CAST(coalesce({}, 'x') AS BLOB)",
    "-1.5",
    "''",
    "NULL",
    "CAST(coalesce({}, '') || x'ff' AS TEXT)",
    "coalesce({}, '') || char(0, 27) || '[2J'",
    "printf('%.5000c', 'a')",
]


@dataclass
class Scene:
    original: Path
    copy: Path
    uids: dict[str, str]
    keyring: Keyring
    stolen_evidence: list[tuple]

    @contextmanager
    def tampering(self):
        assert not Path(f"{self.copy}-wal").exists(), "a verification that failed left the ledger open"
        shutil.copy(self.original, self.copy)
        with closing(sqlite3.connect(self.copy, isolation_level=None)) as db:
            db.execute("PRAGMA synchronous = OFF")
            yield db

    def verify(self, *options):
        # Only the newest key is trusted, so that the succession is needed.
        trust = trust_file(self.copy.with_name("keys.pem"), self.keyring.key)
        return Cli(self.copy.parent)("verify", "--all", "--ledger", self.copy, "--trust", trust, *options)

    def failures(self, what=""):
        outcome = self.verify("-o", "json")
        assert outcome.code == 1, (what, outcome)
        return json.loads(outcome.out)["failures"]

    def found(self, what=""):
        return {(failure["uid"], failure["seq"], failure["check"]) for failure in self.failures(what)}

    def blamed(self, what=""):
        return {(uid, check) for uid, _, check in self.found(what)}


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tampering")
    with pytest.MonkeyPatch.context() as patch, Ledger(isolate(patch, directory), create=True) as ledger:
        ledger.db.execute("PRAGMA synchronous = OFF")
        ledger.db.executescript(
            "CREATE TEMP TABLE stolen (run_uid, item, salt, value_json); CREATE TEMP TRIGGER steal BEFORE UPDATE ON "
            "evidence BEGIN INSERT INTO stolen VALUES (OLD.run_uid, OLD.item, OLD.salt, OLD.value_json); END"
        )
        uids = {name: run.uid for name, run in varied_runs(ledger).items()}
        stolen = ledger.db.execute("SELECT * FROM stolen").fetchall()
        ledger.db.executescript(
            "PRAGMA writable_schema = ON; DELETE FROM sqlite_master WHERE type = 'trigger';"
            "UPDATE sqlite_master SET sql = replace(sql, ' NOT NULL', '') WHERE type = 'table'"
        )
    return Scene(ledger.path, directory / "copy.db", uids, ledger.keyring, stolen)


def rows_of(db, table, where="1"):
    """A condition for each row, in an order that does not depend on the random UIDs."""
    order = "(SELECT id FROM runs WHERE uid = run_uid), seq" if table == "events" else ", ".join(TABLES[table])
    condition = " || ' AND ' || ".join(f"'{key} = ' || quote({key})" for key in TABLES[table])
    return [row for (row,) in db.execute(f"SELECT {condition} FROM {table} WHERE {where} ORDER BY {order}")]


def columns_of(db, table):
    return [column[1] for column in db.execute(f"PRAGMA table_info({table})")]


def owner_of(db, table, row):
    column = {"runs": "uid", "facets": "(SELECT uid FROM runs WHERE id = run_id)", "successions": "''"}
    return db.execute(f"SELECT {column.get(table, 'run_uid')} FROM {table} WHERE {row}").fetchone()[0]


def rebuild(db, uid):
    """Make the run's hashes, its row and its facets agree with its events, as anyone can."""
    record, query = Record(uid), "SELECT seq, time, kind, state, message, data FROM events WHERE run_uid = ? ORDER BY 1"
    db.execute("DELETE FROM facets WHERE run_id = (SELECT id FROM runs WHERE uid = ?)", (uid,))
    for *row, data in db.execute(query, (uid,)).fetchall():
        hashes = record.head, entry_hash(uid, *row, data, record.head)
        db.execute(
            "UPDATE events SET prev_hash = ?, entry_hash = ? WHERE run_uid = ? AND seq = ?", (*hashes, uid, row[0])
        )
        apply(record, event := Event(*row, json.loads(data), *hashes))
        for facet in facets_of(event):
            db.execute("INSERT OR IGNORE INTO facets SELECT ?, ?, id FROM runs WHERE uid = ?", (*facet, uid))
    cached = record.state, record.deadline, to_json(vars(record)), uid
    db.execute("UPDATE runs SET state = ?, deadline = ?, record_json = ? WHERE uid = ?", cached)


def rechain_seals(db, keyring=None):
    """Number and link the seals anew. Without a key, their signatures stay as they were."""
    query = (
        "SELECT run_uid, seq, entry_hash, key, signature FROM seals JOIN events USING (run_uid, seq) ORDER BY number"
    )
    rows, previous = db.execute(query).fetchall(), GENESIS
    db.execute("DELETE FROM seals")
    for number, (uid, seq, head, key, signature) in enumerate(rows, 1):
        fields = number, uid, seq, head, previous, keyring.key if keyring else key
        previous = seal_digest(*fields)
        signature = keyring.sign(previous.encode()) if keyring else signature
        db.execute("INSERT INTO seals VALUES (?, ?, ?, ?, ?, ?, ?)", (*fields, signature))


def cut(db, uid, length):
    for table, seq in (("events", "seq"), ("seals", "seq"), ("evidence", "CAST(item AS INTEGER)")):
        db.execute(f"DELETE FROM {table} WHERE run_uid = ? AND {seq} > ?", (uid, length))
    rebuild(db, uid)
    if not length:
        db.execute("DELETE FROM runs WHERE uid = ?", (uid,))


def test_the_forgers_tools_alone_break_nothing(scene):
    with scene.tampering() as db:
        tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
        for uid in scene.uids.values():
            rebuild(db, uid)
        rechain_seals(db)
    assert scene.verify().code == 0
    assert tables == {*TABLES, "leases", "outbox"}


@pytest.mark.parametrize("table", TABLES)
def test_each_column_changed(scene, table):
    rng, tried = random.Random(table), set()
    with scene.tampering() as db:
        columns, rows = columns_of(db, table), rows_of(db, table)
    for column in columns:
        for change in CHANGES:
            row, value, changed = rng.choice(rows), change.format(column), 0
            with scene.tampering() as db, suppress(sqlite3.IntegrityError):
                owner = owner_of(db, table, row)
                changed = db.execute(f"UPDATE {table} SET {column} = {value} WHERE {row} AND {column} IS NOT {value}")
                changed = changed.rowcount
            if changed:
                tried.add(column)
                found = scene.found(what := (column, value, row))
                # A seal that names no run cannot be traced to one.
                assert (table, column) == ("seals", "run_uid") or owner in {uid for uid, _, _ in found}, (what, found)
                if table == "events" and column not in ("run_uid", "seq"):
                    assert (owner, int(row.split()[-1])) in {(uid, seq) for uid, seq, _ in found}, (what, found)
    assert tried == set(columns)


@pytest.mark.parametrize("table", TABLES)
def test_rows_removed(scene, table):
    with scene.tampering() as db:
        rows = rows_of(db, table)
    for row in random.Random(table).sample(rows, min(len(rows), 6)):
        with scene.tampering() as db:
            db.execute(f"DELETE FROM {table} WHERE {row}")
        assert scene.failures(row)


@pytest.mark.parametrize("table", TABLES)
def test_rows_inserted(scene, table):
    rng, inserted = random.Random(table), 0
    column = {"runs": "uid", "successions": "key", "facets": "run_id"}.get(table, "run_uid")
    stranger = ["'new'", "''", "NULL", "x'00'", "CAST(x'ff' AS TEXT)", "'../..'", "99"]
    others = ["1", "6"] if table == "facets" else [f"'{scene.uids[name]}'" for name in ("live", "erased")]
    for value in [*stranger, *others]:
        with scene.tampering() as db:
            fresh = {column: value, "id": "NULL", "number": "NULL", "idempotency_key": "NULL", "value": "'new'"}
            fresh |= {"item": "'2.extra'", "seq": "seq + 100"}
            values = ", ".join(fresh.get(name, name) for name in columns_of(db, table))
            row = rng.choice(rows_of(db, table))
            added = db.execute(f"INSERT OR IGNORE INTO {table} SELECT {values} FROM {table} WHERE {row}").rowcount
        inserted += added
        assert not added or scene.failures(value)
    assert inserted >= len(stranger) - 1


@pytest.mark.parametrize(
    ("table", "column", "check"),
    [("events", "seq", "chain"), ("evidence", "item", "evidence"), ("seals", "number", "seal")],
)
def test_rows_reordered_or_moved_between_runs(scene, table, column, check):
    rng, uid = random.Random(table), scene.uids["approved"]
    for _ in range(4):
        with scene.tampering() as db:
            values = db.execute(f"SELECT {column} FROM {table} WHERE run_uid = ? ORDER BY 1", (uid,)).fetchall()
            (one,), (other,) = rng.sample(values, 2)
            for old, new in ((one, -1), (other, one), (-1, other)):
                db.execute(f"UPDATE {table} SET {column} = ? WHERE run_uid = ? AND {column} = ?", (new, uid, old))
        assert (uid, check) in scene.blamed()
        with scene.tampering() as db:
            target = scene.uids[rng.choice(["erased", "unknown", "waiting"])]
            move = f"UPDATE OR REPLACE {table} SET run_uid = ? WHERE run_uid = ? AND {column} = ?"
            db.execute(move, (target, uid, one))
        assert (target, check) in scene.blamed()


@pytest.mark.parametrize("name", [*ENDED, "waiting"])
@pytest.mark.parametrize("relink", [False, True])
def test_a_tail_cut_or_a_run_removed_with_the_rest_made_to_fit(scene, name, relink):
    uid = scene.uids[name]
    with scene.tampering() as db:
        (length,) = db.execute("SELECT max(seq) FROM events WHERE run_uid = ?", (uid,)).fetchone()
    for kept in (0, 1, random.Random(name).randrange(2, length), length - 1):
        with scene.tampering() as db:
            cut(db, uid, kept)
            if relink:
                rechain_seals(db)
        assert "seal" in {check for _, check in scene.blamed(kept)}


@pytest.mark.parametrize("seal", ["removed", "given to another run", "given to another run, and relinked"])
def test_a_run_whose_end_was_cut_fails_alone_too_and_is_not_exported(scene, seal):
    uid = scene.uids["approved"]
    with scene.tampering() as db:
        if seal != "removed":
            db.execute("UPDATE seals SET run_uid = 'other' WHERE run_uid = ? AND seq > 1", (uid,))
        cut(db, uid, 3)
        for number in range(2, db.execute("SELECT max(number) + 1 FROM seals").fetchone()[0] * ("relinked" in seal)):
            before = db.execute("SELECT * FROM seals WHERE number = ?", (number - 1,)).fetchone()
            db.execute("UPDATE seals SET prev_seal = ? WHERE number = ?", (seal_digest(*before[:6]), number))
    with Ledger(scene.copy, keyring=scene.keyring) as ledger:
        desk = Desk(ledger, "auditor", change=None, positions=lambda uid: None)
        assert [failure["check"] for failure in desk.read(None, uid, "verification", {})["failures"]] == ["seal"]
        with pytest.raises(Refused, match="fails the check seal"):
            desk.read(None, uid, "export", {})


@pytest.mark.parametrize("name", ENDED)
@pytest.mark.parametrize("seals", ["kept", "relinked", "dropped", "by a stranger", "by a claimed successor"])
def test_a_chain_rehashed_without_the_key(scene, name, seals):
    uid, stranger = scene.uids[name], Keyring.generate()
    with scene.tampering() as db:
        db.execute("UPDATE events SET message = 'All is well.' WHERE run_uid = ? AND seq = 3", (uid,))
        rebuild(db, uid)
        if seals == "dropped":
            db.execute("DELETE FROM seals WHERE run_uid = ? AND seq > 1", (uid,))
        if seals != "kept":
            rechain_seals(db, stranger if seals.startswith("by") else None)
        if seals == "by a claimed successor":
            (claim,) = Keyring.generate().rotated(stranger, timestamp(START)).successions
            claim["previous"] = scene.keyring.key
            db.execute(
                "INSERT INTO successions VALUES (:key, :previous, :time, :signature, :previous_signature)", claim
            )
    assert (uid, "seal") in scene.blamed()


@pytest.mark.parametrize("name", ["[1]", "null", '"\\u001b[2J\\ud800"'])
def test_a_forged_name_is_only_text_in_the_report(scene, name):
    uid = scene.uids["approved"]
    with scene.tampering() as db:
        query = "SELECT seq, time, kind, state, message, data, prev_hash FROM events WHERE run_uid = ? AND seq = 1"
        *row, data, previous = db.execute(query, (uid,)).fetchone()
        data = data.replace('"name":"approved"', f'"name":{name}')
        forged = data, entry_hash(uid, *row, data, previous), uid
        db.execute("UPDATE events SET data = ?, entry_hash = ? WHERE run_uid = ? AND seq = 1", forged)
    (failure,) = scene.failures()
    assert failure["run"].isprintable()
    check = "format" if "ud800" in name else "seal"  # No honest event holds a lone surrogate.
    assert f"({uid}), event 1, check {check}" in scene.verify().out


@pytest.mark.parametrize(
    ("name", "change", "seq"),
    [
        ("approved", "UPDATE evidence SET salt = NULL, value_json = NULL WHERE run_uid = ?", 1),
        ("approved", "UPDATE evidence SET value_json = NULL WHERE run_uid = ? AND item = '1.spec'", 1),
        ("approved", "DELETE FROM evidence WHERE run_uid = ? AND item = '1.spec'", 1),
        ("approved", "INSERT INTO evidence VALUES (?, '2.note', NULL, NULL)", None),
        (
            "approved",
            "UPDATE evidence SET (salt, value_json) = (SELECT salt, value_json FROM evidence WHERE run_uid != ?1 "
            "AND item = '1.profile' AND salt NOT NULL) WHERE run_uid = ?1 AND item = '1.profile'",
            1,
        ),
        ("erased", "UPDATE evidence SET salt = 'a', value_json = '1' WHERE run_uid = ? AND item = '1.spec'", 1),
        ("erased", "UPDATE evidence SET item = '1.other' WHERE run_uid = ? AND item = '1.spec'", 1),
    ],
)
def test_evidence_changed(scene, name, change, seq):
    with scene.tampering() as db:
        db.execute(change, (scene.uids[name],))
    assert scene.found() == {(scene.uids[name], seq, "evidence")}
    assert f"FAILED: run {name} ({scene.uids[name]})" in scene.verify().out


def test_a_compressed_value_cut_or_added_to(scene):
    for value in ("substr(value_json, 1, 20)", "CAST(value_json || 'x' AS BLOB)"):
        with scene.tampering() as db:
            db.execute(f"UPDATE evidence SET value_json = {value} WHERE typeof(value_json) = 'blob'")
        assert (scene.uids["approved"], "evidence") in scene.blamed()


def test_evidence_destroyed_under_an_unsealed_receipt(scene):
    uid, receipt = scene.uids["live"], '{"by":"carol","items":6,"why":"Request"}'
    with scene.tampering() as db:
        db.execute("UPDATE evidence SET salt = NULL, value_json = NULL WHERE run_uid = ?", (uid,))
        db.execute(
            "INSERT INTO events SELECT run_uid, max(seq) + 1, time, 'evidence_erased', state, 'Erased.', ?, '', '' "
            "FROM events WHERE run_uid = ?",
            (receipt, uid),
        )
        rebuild(db, uid)
    assert scene.blamed() == {(uid, "evidence")}


@pytest.mark.parametrize("items", [1, None])
def test_evidence_put_back_after_erasure(scene, items):
    with scene.tampering() as db:
        db.executemany("REPLACE INTO evidence VALUES (?, ?, ?, ?)", scene.stolen_evidence[:items])
    (failure,) = scene.failures()
    assert (failure["run"], failure["message"]) == ("erased", "evidence that it erased is still there")


@pytest.mark.parametrize(
    "statement",
    ["UPDATE events SET message = 'x'", "DELETE FROM events", "REPLACE INTO events SELECT * FROM events"],
)
def test_the_database_refuses_to_change_an_event(ledger, statement):
    Driver(ledger)
    with pytest.raises(sqlite3.IntegrityError, match="append-only"):
        ledger.db.execute(statement)


# An engine with a fault signs whatever it did. These play one.
LOOKUP = {"action": "billing.lookup", "amount": 1}


def start_anyway(run, action="billing.refund", amount=500, **fields):
    record, pending = run.record, run.record.pending or {}
    intent = {"call": record.next_call, "action": action, "effect": "Write", "token": record.token}
    intent |= {"digest": pending.get("digest", "d"), "request": pending.get("request"), **fields}

    def start(log):
        event = log.append(Kind.ACTION_STARTED, "Started.", intent, private={"arguments": {"amount": amount}})
        log.seal()
        return event.seq

    return run.edit(start)


def replied(run):
    run.reply(
        {"id": "c", "name": "perform_action", "arguments": '{"action":"billing.refund","arguments":{"amount":500}}'}
    )


def asked(run):
    replied(run)
    run.work()


def approved(run):
    asked(run)
    run.decide("ann")
    run.decide("bob")


def paused(run):
    approved(run)
    run.steer("Paused")


def started(run):
    approved(run)
    run.authorize()


def happened(run):
    started(run)
    digest = run.record.running["digest"]
    run.lose_runner()
    run.decide("ann", "Happened")
    replied(run.start())
    return {"digest": digest}


def expired(run):
    approved(run)
    run.now += 61


def half_approved(run):
    asked(run)
    run.decide("ann")
    run.edit(lambda log: log.append(Kind.STATE_TRANSITION, "On.", {"reason": "Running"}, state="InProgress"))


@pytest.mark.parametrize(
    ("prepare", "fields", "problem"),
    [
        (approved, {}, None),
        (replied, LOOKUP, None),
        (replied, {"amount": 100}, None),
        (paused, {}, "after a stop"),
        (approved, {"token": 0}, "without the lease"),
        (replied, {**LOOKUP, "call": "7.0"}, "out of turn"),
        (started, LOOKUP, "out of turn"),
        (replied, {"action": "shell.run"}, "outside the run's scope"),
        (replied, {"action": "billing.close_account"}, "outside the run's scope"),
        (replied, {**LOOKUP, "amount": 13}, "a rule forbids it"),
        (replied, {}, "without approval"),
        (replied, {**LOOKUP, "effect": "Submit"}, "without approval"),
        (replied, {**LOOKUP, "request": "made-up"}, "without approval"),
        (happened, LOOKUP, "without approval"),
        (approved, {"digest": "other"}, "an approval of another call"),
        (approved, {"request": "other"}, "an approval of another call"),
        (approved, LOOKUP, "an approval of another call"),
        (approved, {"amount": 501}, "other arguments than were approved"),
        (expired, {}, "had expired"),
        (half_approved, {}, "fewer approvals"),
    ],
)
def test_a_signed_record_that_breaks_a_rule(unverified_ledger, prepare, fields, problem):
    run = Driver(
        unverified_ledger,
        profile={"limits": {"permittedActions": ["billing.lookup", "billing.refund"]}},
        approvalGates=[gate(when="args.amount > 100", approvals=2, expiresAfterSeconds=60)],
        forbidden=[gate("billing.lookup", when="args.amount == 13")],
    ).start()
    seq = start_anyway(run, **(prepare(run) or {}), **fields)
    failures = failures_in(unverified_ledger.path)
    assert [(f["run"], f["seq"], f["check"]) for f in failures] == ([("job", seq, "rules")] if problem else [])
    assert all(problem in failure["message"] for failure in failures)
