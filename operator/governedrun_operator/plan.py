"""What to do about a run's pods and Lease: a pure function of what is there now."""

from collections.abc import Sequence
from dataclasses import dataclass

from governedrun_core.record import Record
from governedrun_core.states import WAITING
from governedrun_operator.manifests import pod_name
from governedrun_operator.pods import Pod


@dataclass(frozen=True)
class Observed:
    pods: Sequence[Pod] = ()
    # The token that the Lease shows, if we have written one.
    lease_token: int | None = None
    lease_taken: bool = False
    # Both on the operator's own clock, so that no two clocks are ever compared.
    silent_seconds: float = 0
    starting_seconds: float = 0
    has_slot: bool = False
    # The runner's connection has closed, and a warm runner could take over now.
    replaceable: bool = False
    max_attempts: int = 1
    # Why the API server last refused to create the pod.
    refusal: str | None = None


@dataclass(frozen=True)
class LoseLease:
    holder: str
    cause: str
    dead: bool


@dataclass(frozen=True)
class ConfirmDead:
    holder: str


@dataclass(frozen=True)
class GiveUpStarting:
    cause: str


@dataclass(frozen=True)
class CreatePod:
    name: str


@dataclass(frozen=True)
class WriteLease:
    pass


@dataclass(frozen=True)
class DeleteLease:
    pass


@dataclass(frozen=True)
class DeletePod:
    pod: Pod


Step = LoseLease | ConfirmDead | GiveUpStarting | CreatePod | WriteLease | DeleteLease | DeletePod


def next_step(record: Record, seen: Observed, lease_seconds: float, start_timeout: float) -> Step | None:
    pods = {pod.uid: pod for pod in seen.pods}
    if record.suspect and not record.terminal and record.suspect in pods and pods[record.suspect].dead:
        return ConfirmDead(record.suspect)

    if holder := record.holder:
        pod = pods.get(holder) or Pod(holder, "", ending="its pod is gone")
        if pod.ending:
            return LoseLease(holder, pod.ending, pod.dead)
        if seen.lease_taken:
            return LoseLease(holder, "the Lease was deleted or changed", dead=False)
        # The kubelet takes a second to report a death. With no write in flight and no live state, a wrong
        # guess costs only a model request, as long as it leaves the run an attempt.
        is_idle = record.running is None or record.running["effect"] == "Read"
        has_attempts_left = record.progressed or record.stalled_attempts + 1 < seen.max_attempts
        if seen.replaceable and is_idle and has_attempts_left and record.park_after is not None:
            return LoseLease(holder, "its connection closed", dead=False)
        if record.attached and seen.silent_seconds > lease_seconds:
            return LoseLease(holder, f"it was not heard from for {lease_seconds} seconds", dead=False)

    if (
        not record.attached
        and not record.terminal
        and record.state not in WAITING
        and seen.starting_seconds > start_timeout
    ):
        return GiveUpStarting(start_problem(record, seen) or "it did not reach the operator")

    if record.holder and seen.lease_token != record.token:
        return WriteLease()

    wanted = pod_name(record) if record.needs_runner and seen.has_slot else None
    strays = [p for p in seen.pods if p.uid != record.holder and not p.dismissed and (p.name != wanted or p.ending)]
    # The Lease goes first: after a crash here, the pod that is left leads back to it.
    if record.holder is None and not wanted and seen.lease_token is not None:
        return DeleteLease()
    if strays:
        return DeletePod(strays[0])
    return CreatePod(wanted) if wanted else None


def start_problem(record: Record, seen: Observed) -> str | None:
    if record.attached or not seen.has_slot:
        return None
    return seen.refusal or next((pod.problem for pod in seen.pods if pod.uid == record.holder), None)
