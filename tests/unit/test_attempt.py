"""A real runner, whose requests go straight to the engine so that a test can act at an exact instant."""

import asyncio

import pytest

from governedrun_core.engine import lifecycle
from governedrun_runner.attempt import Supplies, run_attempt
from governedrun_runner.models.scripted import Scripted
from tests.support.engine import Driver
from tests.support.manifests import scripted, step

TOOLBOX = {"name": "billing", "python": True, "tools": {"refund": {}}}


class Runner:
    lease_seconds = 15

    def __init__(self, ledger, refunds: int) -> None:
        model = scripted(*(step("billing.refund", amount=amount) for amount in range(refunds)), "Done.")
        self.run = Driver(ledger, profile={"model": model, "toolboxes": [TOOLBOX]})
        self.requests, self.refunded, self.drain = [], [], asyncio.Event()

    async def call(self, method, **params):
        self.requests += [method] * (method != "check")
        return self.run.ask(method, **params)

    async def changed(self) -> None:
        await asyncio.Future()

    async def attempt(self) -> None:
        async def refund(amount: int) -> None:
            self.refunded.append(amount)

        run = self.run
        run.holder = f"runner-{run.record.attempt + 1}"
        run.token = run.edit(lifecycle.acquire_lease, run.holder, run.holder)
        self.drain.clear()
        await run_attempt(self, Supplies(functions={"billing.refund": refund}), self.drain)

    def drain_on_reply(self, patch: pytest.MonkeyPatch, turn: int) -> None:
        async def ask(model, real=Scripted.ask):
            if model.turns + 1 == turn:
                asyncio.get_running_loop().call_soon(self.drain.set)
            return await real(model)

        patch.setattr(Scripted, "ask", ask)


async def test_a_turn_takes_two_requests(ledger) -> None:
    runner = Runner(ledger, refunds=15)
    await runner.attempt()
    turns = ["authorize", "record_result"] * 15
    assert runner.requests == ["attach", "declare_tools", "begin_turn", *turns, "record_reply"]
    assert (runner.run.record.state, runner.refunded) == ("Completed", list(range(15)))


async def test_a_runner_that_must_leave_stores_the_reply_in_hand_and_starts_nothing(ledger, monkeypatch) -> None:
    runner = Runner(ledger, refunds=1)
    runner.drain_on_reply(monkeypatch, turn=1)
    await runner.attempt()
    assert (runner.run.record.next_call, runner.run.record.holder, runner.refunded) == ("1.0", None, [])
    await runner.attempt()
    assert (runner.run.record.state, runner.refunded) == ("Completed", [0])


async def test_a_history_that_cannot_be_read_does_not_cost_a_recovering_runner_its_result(
    unverified_ledger, monkeypatch
) -> None:
    runner = Runner(unverified_ledger, refunds=2)
    runner.drain_on_reply(monkeypatch, turn=2)
    await runner.attempt()
    unverified_ledger.db.execute("UPDATE evidence SET value_json = x'00' WHERE item LIKE '%.result'")
    with pytest.raises(ValueError):
        await runner.attempt()
    assert (runner.refunded, len(runner.run.events("action_completed"))) == ([0, 1], 2)
