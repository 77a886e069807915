"""Time jbayes's kernels against this device's own ceilings, or jbayes against its peers.

The pattern quality/ scores the default model on real data instead.
"""

import argparse
import fnmatch
import math
import os
import sys
from pathlib import Path
from typing import TypeVar

from bench import contest, records
from bench.case import all_cases

T = TypeVar("T")
QUALITY = "quality/"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", help="run kernels whose names contain one; failing that, suites")
    add("--quick", action="store_true", help="small sizes: under two minutes on two cores")
    add("--suites", action="store_true", help="run the suites of peers, and not the kernels")
    add("--list", action="store_true", help="list the cases and stop")
    add("--no-peers", action="store_true", help="time jbayes alone")
    add("--seconds", type=float, default=math.inf, help="start no kernel after this long")
    add("--json", type=Path, help="write results to this file, or this folder, and plot kernels")
    add("--plot", type=Path, metavar="FILE", help="plot a result file and stop")
    add("--compare", type=Path, nargs=2, metavar=("OLD", "NEW"), help="compare two result files")
    add = parser.add_argument_group(f"with {QUALITY}").add_argument
    add("--limit", type=float, default=300, help="stop jbayes after this many seconds on a set")
    add(
        "--record-peers",
        nargs="*",
        metavar="PEER",
        help="score these peers again, or all of them, and do not run jbayes",
    )
    add("--best", action="store_true", help="with --record-peers: run only the best setting again")
    return parser


def _matching(cases: dict[str, T], patterns: list[str]) -> dict[str, T]:
    return {
        name: case
        for name, case in cases.items()
        if any(fnmatch.fnmatch(name, f"*{pattern}*") for pattern in patterns or [""])
    }


def _review(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    from bench.accelerator import plot, report

    paths, found = options.compare or [options.plot], []
    for path in paths:
        try:
            found.append(records.load(path))
        except (OSError, ValueError) as error:
            parser.error(f"cannot read {path}: {error}")
        if "ceilings" not in found[-1]:
            parser.error(f"{path} holds no kernels; write one with python -m bench --json FILE")
    print(report.comparison(*found) if options.compare else plot.draw(paths[0]))


def _quality(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    from bench.quality import peers, runner, sets

    names: list[str] = []
    for pattern in options.patterns:
        found = sets.matching(pattern.removeprefix(QUALITY))
        if not found or not pattern.startswith(QUALITY):
            parser.error(f"{pattern} matches no set; --list {QUALITY} shows them")
        names += [name for name in found if name not in names]
    if options.json and options.json.is_dir():
        parser.error(f"for {QUALITY}, --json must name a file")
    if unknown := set(options.record_peers or ()) - set(peers.SETTINGS):
        parser.error(f"no peer is called {unknown.pop()}; choose from {', '.join(peers.SETTINGS)}")
    if options.list:
        print("\n".join(QUALITY + name for name in names))
        return 0
    if options.record_peers is not None:
        chosen = options.record_peers or list(peers.SETTINGS)
        return int(not runner.record_peers(names, chosen, best=options.best))
    return int(not runner.run_all(names, options.json, options.limit, peers=not options.no_peers))


def main(arguments: list[str] | None = None) -> int:
    # Peers share the card, so JAX must not take most of it as it starts.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("TQDM_DISABLE", "1")
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.compare or options.plot:
        _review(parser, options)
        return 0
    if options.best and options.record_peers is None:
        parser.error("--best needs --record-peers")
    if any(pattern.startswith(QUALITY) for pattern in options.patterns):
        return _quality(parser, options)
    if options.record_peers is not None:
        parser.error(f"--record-peers needs sets before it, such as {QUALITY}")
    patterns, peers = options.patterns, not options.no_peers
    kernels = {}
    # The suites use only public names, so with --suites they can time any release.
    if not options.suites:
        from bench.accelerator import plan, runner

        kernels = _matching(plan.kernels(quick=options.quick, peers=peers), patterns)
    suites = _matching(all_cases(), patterns) if options.list or not kernels else {}
    if not kernels and not suites:
        parser.error("no case matches; --list shows them all")
    if options.list:
        print("\n".join([*kernels, *suites]))
        return 0
    if kernels:
        return int(not runner.run_all(kernels, options.json, options.seconds, quick=options.quick))
    if options.json and options.json.is_dir():
        parser.error("for suites, --json must name a file")
    return int(not contest.run_all(suites, options.json, peers=peers))


if __name__ == "__main__":
    sys.exit(main())
