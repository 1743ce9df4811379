"""Plays the runner and the people of one run against the real engine and SQLite, on a clock of its own."""

import json
import uuid
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from governedrun_core.engine import creation, lifecycle, protocol, steering, turns
from governedrun_core.events import Event, Json
from governedrun_core.ledger.log import RunLog, editing
from governedrun_core.ledger.store import Ledger
from governedrun_core.record import Record
from governedrun_core.spec.base import parse
from governedrun_core.spec.profile import ProfileSpec
from governedrun_core.spec.run import RunSpec
from governedrun_core.status import status_of
from tests.support import manifests

T = TypeVar("T")
START = 1_800_000_000.0
_REFUND_SCHEMA = {"type": "object", "properties": {"amount": {"type": "integer"}}, "required": ["amount"]}
TOOLS: dict[str, Json] = {
    "billing.lookup": {"description": "Show an order.", "schema": {"type": "object"}},
    "billing.refund": {"description": "Refund an order.", "schema": _REFUND_SCHEMA},
    "billing.close_account": {"description": "Close an account.", "schema": {"type": "object"}},
}


def call(action: str, /, **arguments: Any) -> Json:
    """A well-formed call, as a runner reports it."""
    return raw_call(json.dumps({"action": action, "arguments": arguments}))


def raw_call(arguments: str, name: str = "perform_action") -> Json:
    return {"id": "c", "name": name, "arguments": arguments}


class Driver:
    """Creates a run. `policy`, `spec` and `profile` hold fields as they are spelled in YAML."""

    def __init__(
        self,
        ledger: Ledger,
        *,
        spec: Json | None = None,
        profile: Json | None = None,
        tools: dict[str, Json] = TOOLS,
        requester: str | None = "rita",
        name: str = "job",
        labels: dict[str, str] | None = None,
        now: float = START,
        **policy: Any,
    ) -> None:
        self.ledger, self.uid, self.now, self.tools = ledger, str(uuid.uuid4()), now, tools
        self.holder, self.token = "", 0
        # Every order to execute that the engine gave to `work`.
        self.executed: list[Json] = []
        toolbox = manifests.billing("http://127.0.0.1/mcp")
        profile_spec = manifests.profile(manifests.scripted("Done."), toolbox)["spec"] | (profile or {})
        terms = parse(RunSpec, manifests.run(spec=spec, **policy)["spec"]), ProfileSpec.model_validate(profile_spec)
        self.edit(creation.create, creation.Origin("", name, "default", requester, labels or {}), *terms)

    def edit(self, change: Callable[..., T], *arguments: Any, **options: Any) -> T:
        """Call an engine function on the run, in one transaction."""
        with self.ledger.transaction(), editing(self.ledger, self.uid, self.now) as run:
            return change(run, *arguments, **options)

    # The runner

    def ask(self, method: str, **params: Any) -> Json:
        return self.edit(protocol.handle, self.holder, self.token, method, params)

    def start(self) -> "Driver":
        """Give the run a new runner, which attaches and declares its tools."""
        self.holder = f"runner-{self.record.attempt + 1}"
        self.token = self.edit(lifecycle.acquire_lease, self.holder, self.holder)
        self.ask("attach")
        self.ask("declare_tools", tools=self.tools)
        return self

    def reply(self, *calls: Json, text: str = "", tokens: int = 10, ms: int = 0, truncated: bool = False) -> Json:
        """Begin a turn and, if the model may be asked, record this reply. Returns the engine's last answer."""
        order = self.ask("begin_turn", after=self.record.length)
        if order["do"] != "ask":
            return order
        reply = {"text": text, "calls": list(calls), "truncated": truncated}
        return self.ask("record_reply", turn=order["turn"], reply=reply, tokens=tokens, estimated=False, ms=ms)

    def authorize(self) -> Json:
        return self.ask("authorize", call=self.record.next_call)

    def finish(self, order: Json, outcome: str = "completed", content: str = "ok", ms: int = 0) -> Json:
        result = {"started": order["started"], "outcome": outcome, "content": content, "ms": ms}
        return self.ask("record_result", call=self.record.next_call, **result)

    def work(self) -> list[Json]:
        """Settle stored calls for as long as the engine allows. Returns the arguments of those executed."""
        before = len(self.executed)
        if self.record.needs_runner:
            self.start()
        while self.record.next_call and (order := self.authorize())["do"] not in ("wait", "exit"):
            if order["do"] == "execute":
                self.executed.append(order)
                self.finish(order)
        return [order["arguments"] for order in self.executed[before:]]

    def attempt(self, action: str, /, **arguments: Any) -> list[Json]:
        """The model asks for one action."""
        self.reply(call(action, **arguments))
        return self.work()

    def lose_runner(self, *, dead: bool = True, max_attempts: int = 3) -> None:
        self.edit(lifecycle.lose_lease, self.holder, "it was lost", dead=dead, max_attempts=max_attempts)

    # People and time

    def steer(self, desired: str, by: str = "sam") -> None:
        self.edit(steering.steer, desired, by)

    def patch(self, **fields: Any) -> None:
        """Apply `spec.steering`, as the operator does each time that it sees the object."""
        self.edit(steering.apply_steering, fields, "sam")

    def decide(
        self, by: str, verdict: str = "Approve", groups: Sequence[str] = (), request: str | None = None, **fields: Any
    ) -> str | None:
        """Returns the objection, if there is one."""
        return self.edit(steering.decide, steering.Ballot(request or self.request, verdict, by, groups, **fields))

    def wait(self, seconds: float) -> None:
        """Let time pass, and act on deadlines."""
        self.now += seconds
        self.edit(lifecycle.advance)

    # Looking

    @property
    def record(self) -> Record:
        record = self.ledger.get(self.uid)
        assert record is not None
        return record

    @property
    def status(self) -> Json:
        return status_of(self.record)

    @property
    def outcome(self) -> tuple[str, str]:
        return self.status["state"], self.status["reason"]

    @property
    def request(self) -> str:
        return str(self.status["pending"]["id"])

    def events(self, kind: str | None = None) -> list[Event]:
        return [event for event in self.ledger.events(self.uid) if kind in (None, event.kind)]

    def told(self) -> list[str]:
        """Everything that the model is told after its task."""

        def read(run: RunLog) -> list[str]:
            return [
                text for entry in turns.history(run, 0) for role, text in entry.items() if role in ("output", "user")
            ]

        return self.edit(read)
