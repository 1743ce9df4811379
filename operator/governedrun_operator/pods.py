"""What a pod's status says about its runner."""

from dataclasses import dataclass

from governedrun_core.events import Json
from governedrun_core.text import shorten, visible

_ORDINARY_WAITS = ("ContainerCreating", "PodInitializing")


@dataclass
class Pod:
    uid: str
    name: str
    # Why it can no longer serve, if so.
    ending: str | None = None
    # The kubelet saw every container end. A pod that is merely gone, or Failed on a lost node, may be running.
    dead: bool = False
    # Why it has not started, if something is wrong.
    problem: str | None = None
    terminating: bool = False
    # We have asked for its deletion.
    dismissed: bool = False

    @property
    def is_unschedulable(self) -> bool:
        return self.problem is not None and self.problem.startswith("Unschedulable:")


def read_pod(body: Json, *, gone: bool = False) -> Pod:
    metadata, status = body["metadata"], body.get("status", {})
    containers = status.get("containerStatuses", []) + status.get("initContainerStatuses", [])
    states = [container.get("state", {}) for container in containers]
    ends = [state["terminated"] for state in states if "terminated" in state]
    runner_end = states[0].get("terminated") if status.get("containerStatuses") else None
    ending = None
    if runner_end:
        ending = f"its container ended ({runner_end.get('reason', 'Error')}, exit code {runner_end.get('exitCode')})"
    elif status.get("phase") in ("Failed", "Succeeded"):
        ending = f"its pod ended ({status.get('reason', status['phase'])})"
    elif gone:
        ending = "its pod is gone"
    dead = bool(ends) and len(ends) == len(states)
    return Pod(
        metadata["uid"],
        metadata["name"],
        ending,
        dead,
        _problem(status, states),
        "deletionTimestamp" in metadata,
    )


def _problem(status: Json, states: list[Json]) -> str | None:
    unscheduled = [c for c in status.get("conditions", []) if c["type"] == "PodScheduled" and c["status"] == "False"]
    waits = [state["waiting"] for state in states if "waiting" in state]
    for cause in [*unscheduled, *waits]:
        if cause.get("reason") not in _ORDINARY_WAITS:
            return shorten(visible(f"{cause.get('reason')}: {cause.get('message', '')}"), 600)
    return None
