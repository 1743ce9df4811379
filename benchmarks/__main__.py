"""Measure GovernedRun beside its peers, and print the table. docs/performance.md has the method."""

import argparse
import compileall
import dataclasses
import json
import os
import platform
import signal
import subprocess
import sys
import sysconfig
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import contestants, latency, one_machine, scale, service, table, wide
from benchmarks.bench import BUILD, Bench
from benchmarks.cluster_bench import ClusterBench
from tests.harness import lifecycle
from tests.harness.paths import ROOT

Measurements = dict[str, Callable[..., Iterator[table.Row]]]
ON_ONE_MACHINE: Measurements = {
    # First, or what a peer clears away after the other rows would count in its favour.
    "storage": one_machine.storage,
    "turn20": one_machine.turn20,
    "turn200": one_machine.turn200,
    "concurrent": one_machine.concurrent,
    "verify": one_machine.verify,
    "wide": wide.wide,
}
# Those that leave the most behind come last.
ON_THE_CLUSTER: Measurements = {
    "cluster-turn": latency.cluster_turn,
    "warm": latency.warm,
    "cold": latency.cold,
    "approval": latency.approval,
    "wake": latency.wake,
    "killed": latency.killed,
    "cli": latency.cli,
    "wide-plugin": wide.wide_plugin,
    "service": service.service,
    "burst": scale.burst,
    "parked": scale.parked,
}
ROWS = [*ON_ONE_MACHINE, *ON_THE_CLUSTER]
TARGETS = [name for name in ROWS if not name.startswith("wide")]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    rows = f"by default {' '.join(TARGETS)}; `all` adds wide and wide-plugin, which time every verb"
    parser.add_argument("rows", nargs="*", metavar="ROW", default=TARGETS, help=rows)
    parser.add_argument("--no-peers", dest="peers", action="store_false", help="measure only GovernedRun")
    parser.add_argument("--quick", action="store_true", help="take a third of the samples")
    parser.add_argument("--output", type=Path, default=BUILD / "results.md", help="where to write the table")
    for option, size, row in [
        ("runners", 500, "service"),
        ("burst-runs", 1000, "burst"),
        ("parked-runs", 10_000, "parked"),
        ("ledger-runs", 100_000, "wide"),
        ("long-turns", 2000, "wide"),
    ]:
        parser.add_argument(f"--{option}", type=int, default=size, metavar="N", help=f"for {row}: {size} by default")
    # How the part of a benchmark that runs inside the cluster hands back its rows.
    parser.add_argument("--hand-back", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.rows) - {*ROWS, "all"}:
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    if "all" in options.rows:
        options.rows = ROWS
    if options.peers and not contestants.PEERS_PYTHON.exists():
        parser.error("the peers are not installed: use `make bench`, or --no-peers")
    return options


def compile_bytecode() -> None:
    """As an installation does. Where PYTHONDONTWRITEBYTECODE is set, each start would compile everything again."""
    sources = [ROOT / part for part in ("benchmarks", "client", "core", "runner")]
    for directory in (sysconfig.get_path("purelib"), *sources):
        compileall.compile_dir(directory, quiet=2)


def measure(kind: type[Bench], measurements: Measurements, options: argparse.Namespace) -> list[table.Row]:
    """A row that fails is shown as failed, and does not cost the others."""
    rows, names = [], [name for name in measurements if name in options.rows]
    if not names:
        return rows
    with kind(options) as bench:
        for name in names:
            began = time.monotonic()
            try:
                for row in measurements[name](bench):
                    print(f"  {row.work}: {row.figure(table.OURS)}", file=sys.stderr)
                    rows.append(row)
            except Exception:
                traceback.print_exc()
                rows.append(table.Row(name, "", {}))
            print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return rows


def measure_on_the_cluster(options: argparse.Namespace) -> list[table.Row]:
    """Last, and in a session of its own, so that the cluster takes nothing from the other rows."""
    if lifecycle.is_inside() or not ON_THE_CLUSTER.keys() & options.rows:
        return measure(ClusterBench, ON_THE_CLUSTER, options)
    file = BUILD / f"{contestants.new_name()}.json"
    inside = [sys.executable, "-m", "benchmarks", f"--hand-back={file}", *sys.argv[1:]]
    with subprocess.Popen([sys.executable, "-m", "tests.harness", "session", *inside], cwd=ROOT) as session:
        try:
            session.wait()
        finally:
            session.terminate()
    if not file.exists():
        return [table.Row("The cluster's rows", "", {})]
    rows = [table.Row(**fields) for fields in json.loads(file.read_text())]
    file.unlink()
    return rows


def main() -> int:
    options = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if options.hand_back:
        rows = measure(ClusterBench, ON_THE_CLUSTER, options)
        options.hand_back.write_text(json.dumps(list(map(dataclasses.asdict, rows))))
        return 0
    machine = f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
    heading = f"{time.strftime('%Y-%m-%d')}, {machine}, load {os.getloadavg()[0]:.1f} at the start."
    BUILD.mkdir(parents=True, exist_ok=True)
    compile_bytecode()
    if options.peers:
        contestants.temporal_program()  # No registry can be reached from inside the cluster.
    rows = measure(Bench, ON_ONE_MACHINE, options) + measure_on_the_cluster(options)
    report = f"{heading} Medians, with range and sample count.\n\n{table.render(rows)}\n"
    options.output.write_text(report)
    print(f"\n{report}\nWritten to {options.output}")
    return 0 if all(row.samples for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
