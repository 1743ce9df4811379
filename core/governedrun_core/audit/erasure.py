"""Destroying a run's evidence, which leaves its chain whole and gains it a sealed receipt."""

from collections.abc import Iterable, Iterator, Mapping

from governedrun_core.errors import InvalidInput
from governedrun_core.events import Json, Kind
from governedrun_core.ledger import evidence, outbox
from governedrun_core.ledger.log import RunLog
from governedrun_core.ledger.search import Search
from governedrun_core.ledger.store import Ledger
from governedrun_core.record import Record
from governedrun_core.states import TERMINAL
from governedrun_core.text import count, timestamp

RETENTION_VARIABLE = "GOVERNEDRUN_RETENTION_DAYS"
MAX_RETENTION_DAYS = 36_500


def about_subject(ledger: Ledger, namespace: str | None, subject: str) -> Iterator[Record]:
    records = map(ledger.get, evidence.runs_about(ledger.db, subject))
    return (record for record in records if record and namespace in (None, record.namespace))


def retention_days(environment: Mapping[str, str]) -> int | None:
    text = environment.get(RETENTION_VARIABLE, "")
    if text and not (text.isascii() and text.isdigit() and 0 < int(text) <= MAX_RETENTION_DAYS):
        raise InvalidInput(f"{RETENTION_VARIABLE} must be a whole number of days, from 1 to {MAX_RETENTION_DAYS}")
    return int(text) if text else None


def past_retention(ledger: Ledger, days: int, now: float) -> Iterator[Record]:
    cutoff = timestamp(now - days * 86_400)
    records = ledger.search(Search(states=list(TERMINAL), until=cutoff, without=[("erased", "true")]))
    return (record for record in records if (record.finished_at or cutoff) < cutoff)


def plan(ledger: Ledger, records: Iterable[Record]) -> list[Json]:
    """What erasing these would do. A run that has not ended needs its evidence, and is left alone."""
    return [
        {
            "uid": record.uid,
            "namespace": record.namespace,
            "run": record.name,
            "state": record.state,
            "erasable": record.terminal,
            "items": evidence.count(ledger.db, record.uid)[1],
        }
        for record in records
    ]


def erase(run: RunLog, by: str | None, why: str) -> None:
    """`why` is Request, Subject or Retention. The subject is not named: that too is personal data."""
    db, record = run.ledger.db, run.record
    if record.terminal and not run.ledger.has_facet(record.uid, "erased", "true"):
        _, items = evidence.count(db, record.uid)
        evidence.destroy(db, record.uid)
        outbox.remove_run(db, record.uid)  # Their receivers' addresses were evidence.
        message = f"{count(items, 'evidence item')} erased by {by or 'the retention setting'}."
        run.append(Kind.EVIDENCE_ERASED, message, {"by": by, "why": why, "items": items})
