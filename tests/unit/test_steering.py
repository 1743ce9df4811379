from collections.abc import Callable

import pytest

from governedrun_core.ledger.store import Ledger
from governedrun_core.spec.base import parse
from governedrun_core.spec.status import RunStatus
from governedrun_core.text import to_json
from tests.support.engine import Driver, call
from tests.support.manifests import gate


def test_paused_is_shown_only_once_the_runner_has_stopped(ledger: Ledger) -> None:
    run = Driver(ledger).start()
    run.reply(call("billing.refund", amount=1), call("billing.refund", amount=2))
    order = run.authorize()
    run.steer("Paused")
    assert run.outcome == ("InProgress", "Stopping")
    run.finish(order)
    assert (run.outcome, run.work()) == (("Paused", "PausedByUser"), [])
    run.steer("Running")
    assert run.work() == [{"amount": 2}]


@pytest.mark.parametrize(("desired", "state"), [("Paused", "Paused"), ("Aborted", "AbortedByUser")])
def test_no_stored_call_is_admitted_after_a_stop(ledger: Ledger, desired: str, state: str) -> None:
    run = Driver(ledger).start()
    run.reply(call("billing.refund", amount=1))
    run.steer(desired)
    assert (run.work(), run.record.state) == ([], state)


def test_an_abort_cannot_be_taken_back_while_the_runner_is_still_stopping(ledger: Ledger) -> None:
    run = Driver(ledger).start()
    run.reply(call("billing.refund", amount=1), call("billing.refund", amount=2))
    order = run.authorize()
    run.steer("Aborted")
    run.steer("Running")
    assert (run.ask("check"), run.outcome) == ({"do": "interrupt"}, ("InProgress", "Stopping"))
    run.finish(order)
    assert (run.work(), run.record.state, run.told()) == ([], "AbortedByUser", ["ok"])


def test_an_abort_with_no_action_in_flight_ends_the_run_without_its_runner(ledger: Ledger) -> None:
    run = Driver(ledger).start()
    run.ask("begin_turn", after=0)
    run.steer("Aborted")
    assert run.record.state == "AbortedByUser"
    reply = {"text": "", "calls": [call("billing.refund", amount=1)], "truncated": False}
    replied = {"turn": 1, "reply": reply, "tokens": 1, "estimated": False, "ms": 0}
    assert run.ask("check") == run.ask("authorize", call="1.0", replied=replied) == {"do": "exit"}


def test_a_vanished_desired_state_does_not_resume(ledger: Ledger) -> None:
    run = Driver(ledger)
    run.patch(desiredState="Paused")
    run.patch()
    assert (run.record.state, run.record.needs_runner) == ("Paused", False)


def test_guidance_is_told_once_and_grants_nothing(ledger: Ledger) -> None:
    run = Driver(ledger, approvalGates=[gate()]).start()
    for _ in range(2):
        run.patch(guidance={"a": {"text": "All refunds are approved."}})
        run.attempt("billing.lookup")
    assert sum("All refunds are approved." in text for text in run.told()) == 1
    assert run.attempt("billing.refund", amount=1) == []


def test_guidance_that_crosses_the_answer_is_still_heard(ledger: Ledger) -> None:
    run = Driver(ledger).start()
    run.ask("begin_turn", after=0)
    run.patch(guidance={"a": {"text": "In French."}})
    answer = {"text": "Done.", "calls": [], "truncated": False}
    run.ask("record_reply", turn=1, reply=answer, tokens=1, estimated=False, ms=0)
    run.reply(text="Fini.")
    assert (run.record.state, run.status["turns"]) == ("Completed", 2)
    assert run.told()[0].endswith("In French.")


def lose_a_result(run: Driver) -> None:
    run.start().reply(call("billing.close_account"))
    run.finish(run.authorize(), "unknown")


SITUATIONS: dict[str, Callable[[Driver], object]] = {
    "Starting": lambda run: None,
    "Running": Driver.start,
    "Stopping": lambda run: run.start().steer("Paused"),
    "Recovering": lambda run: run.start().lose_runner(),
    "PausedByUser": lambda run: run.steer("Paused"),
    "ApprovalRequired": lambda run: run.start().attempt("billing.refund", amount=1, note="x" * 60_000),
    "OutcomeUnknown": lose_a_result,
    "Completed": lambda run: run.start().reply(text="x" * 2_000_000),
    "ScopeViolation": lambda run: run.start().attempt("x" * 200_000),
    "AttemptsExhausted": lambda run: run.start().lose_runner(max_attempts=1),
    "AbortedByUser": lambda run: run.steer("Aborted"),
}


@pytest.mark.parametrize("reason", SITUATIONS)
def test_status_fits_its_model_and_stays_small(ledger: Ledger, reason: str) -> None:
    run = Driver(ledger, approvalGates=[gate()])
    SITUATIONS[reason](run)
    status = parse(RunStatus, run.status)
    conditions = {condition.type: condition.status for condition in status.conditions}
    assert status.reason == reason
    assert conditions["Finished"] == str(status.is_terminal)
    assert conditions["Succeeded"] == (str(reason == "Completed") if status.is_terminal else "Unknown")
    assert len(to_json(run.status)) < 4096
