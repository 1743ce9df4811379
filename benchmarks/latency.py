"""The cluster's rows that follow one run at a time."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks import ledgers, processes, workload
from benchmarks.cluster_bench import ClusterBench, process_of
from benchmarks.contestants import DBOS, TEMPORAL, Contestant, new_name
from benchmarks.drivers import worker
from benchmarks.table import OURS, Row
from governedrun_core.ledger.store import Ledger
from governedrun_operator.kube import path

TURNS = 20
_POST = "import http.client, sys; c = http.client.HTTPConnection(sys.argv[1]); c.request('POST', '/', sys.argv[2])"
_RESTRICTED = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "runAsNonRoot": True,
    "seccompProfile": {"type": "RuntimeDefault"},
}


def _ms_until_request(bench: ClusterBench, name: str, number: int, since: float) -> float:
    return (bench.arrivals(name, number)[number - 1] - since) * 1000


def _plain_pod(bench: ClusterBench, first: str = "pass") -> float:
    """A pod of the runner's image that does `first`, and then sends one request."""
    name = new_name()
    command = ["python", "-c", f"{first}; {_POST}", bench.model.removeprefix("http://"), worker.task(name, 0)]
    container = {"name": "main", "image": bench.cluster.image, "command": command, "securityContext": _RESTRICTED}
    spec = {"restartPolicy": "Never", "automountServiceAccountToken": False, "containers": [container]}
    bench.settle()
    began = time.monotonic()
    bench.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
    ms = _ms_until_request(bench, name, 1, began)
    bench.request("DELETE", path("pods", bench.namespace, name))
    return ms


def cluster_turn(bench: ClusterBench) -> Iterator[Row]:
    def per_turn(name: str) -> float:
        arrivals = bench.arrivals(name, TURNS + 1)
        return (arrivals[-1] - arrivals[0]) * 1000 / TURNS

    def ours() -> float:
        ms = per_turn(name := bench.start(TURNS))
        bench.finish(name, TURNS)
        bench.settle()
        return ms

    def peer(contestant: Contestant) -> float:
        contestant.ask("play", runs=[name := new_name()], turns=TURNS)
        return per_turn(name)

    with bench.profile():
        samples = bench.sample({OURS: ours, **bench.each([TEMPORAL], peer)}, rounds=5)
    yield Row("Cluster: time per turn with a Write action", "ms", samples, times=0.5)


def _first_request(bench: ClusterBench) -> float:
    bench.settle()
    began = time.monotonic()
    ms = _ms_until_request(bench, name := bench.start(1), 1, began)
    bench.finish(name, 1)
    return ms


def warm(bench: ClusterBench) -> Iterator[Row]:
    with bench.profile(warmRunners=1):
        references = bench.references({"bare pod": partial(_plain_pod, bench)})
        samples = bench.sample({OURS: partial(_first_request, bench), **references}, rounds=5)
    yield Row("Cluster: create to first model request, warm", "ms", samples, times=0.2)


def cold(bench: ClusterBench) -> Iterator[Row]:
    with bench.profile():
        references = bench.references({"pod that imports the SDK": partial(_plain_pod, bench, "import agents")})
        samples = bench.sample({OURS: partial(_first_request, bench), **references}, rounds=5)
    yield Row("Cluster: create to first model request, cold", "ms", samples, times=1.25)


def _approval(bench: ClusterBench, *, live: bool) -> float:
    bench.settle()
    request = bench.pending(name := bench.start(1, gated=True))
    bench.settle(busy_pods=int(live))
    worker.check(worker.tool_calls[name], [], "tool calls before the approval")
    began = time.monotonic()
    bench.approve(name, request)
    bench.arrivals(name, 2)
    bench.finish(name, 1)
    bench.settle()
    return (worker.tool_calls[name][0] - began) * 1000


def approval(bench: ClusterBench) -> Iterator[Row]:
    def peer(contestant: Contestant) -> float:
        approved, called = contestant.ask("approval", run=(name := new_name()), wait=0.7)
        worker.check(bench.arrivals(name, 1)[0] < approved - 0.1, True, "the run was waiting")
        return (called - approved) * 1000

    with bench.profile():
        samples = bench.sample({OURS: partial(_approval, bench, live=True), **bench.each([TEMPORAL], peer)}, rounds=5)
    yield Row("Cluster: approval patch to tool call, runner live", "ms", samples, times=0.5)


def wake(bench: ClusterBench) -> Iterator[Row]:
    with bench.profile(warmRunners=1, parkAfterSeconds=0):
        references = bench.references({"bare pod": partial(_plain_pod, bench)})
        samples = bench.sample({OURS: partial(_approval, bench, live=False), **references}, rounds=3)
    yield Row("Cluster: approval patch to tool call, parked, warm", "ms", samples, times=0.3)


def killed(bench: ClusterBench) -> Iterator[Row]:
    def ours() -> float:
        bench.arrivals(name := bench.start(2, hang_at=1), 2)
        bench.settle(busy_pods=1)
        runner = process_of(bench.get("pods", bench.status(name)["podName"]))
        began = time.monotonic()
        os.kill(runner, signal.SIGKILL)
        ms = _ms_until_request(bench, name, 3, began)
        bench.finish(name, 2)
        bench.settle()
        return ms

    def peer(contestant: Contestant) -> float:
        contestant.tell("play", runs=[name := new_name()], turns=2, hang_at=1)
        bench.arrivals(name, 2)
        began = time.monotonic()
        contestant.worker.kill()
        contestant.start_worker()
        contestant.ask("finish", run=name, calls=1)
        return _ms_until_request(bench, name, 3, began)

    with bench.profile(warmRunners=1):
        measures = {OURS: ours, **bench.each([DBOS, TEMPORAL], peer)}
        bench.settle()
        samples = bench.sample(measures, rounds=3)
    yield Row("Cluster: runner killed to the run going on, warm", "ms", samples, times=0.25)


def cli(bench: ClusterBench) -> Iterator[Row]:
    runs, ledger_path, environment = 20, bench.directory / "cli.db", bench.cluster.env
    with bench.profile() as profile, Ledger(ledger_path, create=True) as ledger:
        for _ in range(runs):
            manifest = workload.run(name := new_name(), "default", 10)
            ledgers.add(ledger, manifest, profile)
            manifest["spec"]["steering"] = {"desiredState": "Paused"}
            bench.create(manifest)
        bench.until(lambda: bench.status(name).get("state") == "Paused", "the runs to be recorded")
    here, local = f"--namespace={bench.namespace}", Path(sys.executable).with_name("governedrun")
    sdk_imports = 0
    for verb, *target in (["status", name], ["list"]):
        kubectl = partial(processes.milliseconds, "kubectl", "get", "governedruns", *target, here, env=environment)
        kubectl()
        for program, command in {
            "kubectl grun": ["kubectl", "grun", verb, *target, here],
            "governedrun": [local, verb, *target, f"--ledger={ledger_path}"],
        }.items():
            traced = environment | {"PYTHONPROFILEIMPORTTIME": "1"}
            imports = subprocess.run(command, env=traced, capture_output=True, text=True, check=True).stderr.split()
            worker.check("click" in imports, True, "imports are traced")
            sdk_imports += "agents" in imports
            ours = partial(processes.milliseconds, *command, env=environment)
            samples = bench.sample({OURS: ours, **bench.references({"kubectl get": kubectl})}, rounds=7)
            yield Row(f"`{program} {verb}`, {runs} runs", "ms", samples, times=3)
    yield Row("Those of the four that import the SDK", "", {OURS: [sdk_imports]}, limit=0)
