"""What people tell a run: pause, resume, abort, decisions and guidance."""

from collections.abc import Sequence
from dataclasses import dataclass

from governedrun_core.approvals import ANY_ONE_PERSON, counts_for, is_named, missing_approvals
from governedrun_core.digests import digest
from governedrun_core.engine.lifecycle import advance
from governedrun_core.events import Json, Kind
from governedrun_core.ledger.log import RunLog
from governedrun_core.record import Record
from governedrun_core.text import visible

_COMMANDS = {"Running": "Resume", "Paused": "Pause", "Aborted": "Abort"}
VERDICTS = {"Approval": ("Approve", "Deny"), "UnknownOutcome": ("Happened", "DidNotHappen", "Retry")}


@dataclass(frozen=True)
class Ballot:
    """A decision, from an identity that the host has authenticated."""

    request: str
    verdict: str
    by: str
    groups: Sequence[str] = ()
    message: str = ""
    override: bool = False


def steer(run: RunLog, desired: str, by: str | None, *, deleted: bool = False) -> None:
    record = run.record
    if record.terminal or record.desired in (desired, "Aborted"):
        return
    message = (
        "The run's object was deleted." if deleted else f"{_COMMANDS[desired]} asked by {by or 'an unknown user'}."
    )
    run.append(Kind.STEERING_RECEIVED, message, {"desiredState": desired, "by": by, "deleted": deleted})
    advance(run)


def guide(run: RunLog, text: str, by: str | None, key: str | None = None) -> None:
    message = f"Guidance from {by or 'an unknown user'}."
    run.append(Kind.GUIDANCE_RECEIVED, message, {"by": by, "key": key}, private={"text": text})


def objection(record: Record, ballot: Ballot, now: float) -> str | None:
    """Why a decision cannot count, or None if it can."""
    pending, user, groups = record.pending, ballot.by, ballot.groups
    if record.terminal or record.desired == "Aborted":
        return "the run has ended"
    if pending is None or pending["request"] != ballot.request or pending["granted"]:
        return "that request is unknown, expired or already decided"
    if now >= (record.expiry_time or float("inf")):
        return "that request has expired"
    if ballot.verdict not in VERDICTS[pending["kind"]]:
        return f"that request takes {' or '.join(VERDICTS[pending['kind']])}"
    # Anyone with the verb may say what became of an action; a retry must pass its gates again.
    gates = pending["gates"] if pending["kind"] == "Approval" else [ANY_ONE_PERSON, *pending["gates"]]
    if not any(is_named(gate, user, groups) for gate in gates):
        return f"{user} is not among the approvers of this action"
    if user in pending["votes"]:
        return f"{user} has approved it already"
    if ballot.verdict == "Approve" and not any(counts_for(g, user, groups, record.requested_by) for g in gates):
        if record.requested_by is None:
            return "the gate excludes the requester, who is unknown because the run was created without a stamp"
        return "the gate excludes the run's requester"
    return None


def decide(run: RunLog, ballot: Ballot, key: str | None = None) -> str | None:
    """Record a decision. If it changes nothing, that is recorded too, and the reason returned."""
    record, pending = run.record, run.record.pending
    request = visible(ballot.request)[:64]
    data: Json = {"request": request, "verdict": ballot.verdict, "by": ballot.by, "key": key}
    private = {"comment": ballot.message} if ballot.message else {}
    if problem := objection(record, ballot, run.now):
        message = f"{ballot.verdict} by {ballot.by} on request {request} changes nothing: {problem}."
        # Nothing private is added to a record that has ended: it may have been erased.
        run.append(Kind.DECISION_IGNORED, message, data, private={} if record.terminal else private)
        return problem
    assert pending is not None
    named_groups = {group for gate in pending["gates"] for group in gate["groups"]}
    data |= {"groups": sorted(named_groups.intersection(ballot.groups)), "override": ballot.override}
    run.append(
        Kind.DECISION_RECORDED,
        f"{ballot.by}: {ballot.verdict} on {pending['action']}.",
        data,
        private=private,
    )
    if ballot.verdict == "Approve" and not missing_approvals(pending["gates"], pending["votes"], record.requested_by):
        approvers = sorted(pending["votes"])
        granted = {"request": request, "digest": pending["digest"], "approvers": approvers}
        run.append(Kind.APPROVAL_GRANTED, f"{pending['action']} is approved by {', '.join(approvers)}.", granted)
    advance(run)
    return None


def ballots_in(steering: Json) -> list[Ballot]:
    """Of two decisions that are seen together, the safe one wins."""
    ballots = [
        Ballot(
            request,
            entry["verdict"],
            user,
            entry.get("groups", ()),
            entry.get("message", ""),
            entry.get("override", False),
        )
        for request, entries in steering.get("decisions", {}).items()
        for user, entry in entries.items()
    ]
    return sorted(ballots, key=lambda ballot: (ballot.verdict in ("Approve", "Retry"), ballot.verdict != "Happened"))


def apply_steering(run: RunLog, steering: Json, steered_by: str | None) -> None:
    """Apply `spec.steering`. It is seen again and again, so each entry is keyed and counts once."""

    # Imported on use: the spec's models take longer to load than all the rest of a steering verb.
    from governedrun_core.engine.creation import terms_of

    def unseen(*parts: object) -> str | None:
        key = digest("steering", parts=[visible(str(part)) for part in parts])[:32]
        return None if run.ledger.has_facet(run.record.uid, "key", key) else key

    if desired := steering.get("desiredState"):
        steer(run, desired, steered_by)
    for name, entry in steering.get("guidance", {}).items():
        # A name may be removed and used again. The secret keeps the text from being guessed from its key.
        if not run.record.terminal and (key := unseen("guidance", name, entry["text"], terms_of(run).digest_key)):
            guide(run, entry["text"], entry.get("by"), key)
    for ballot in ballots_in(steering):
        if key := unseen("decision", ballot.request, ballot.by, ballot.verdict, ballot.override, *ballot.groups):
            decide(run, ballot, key)
