"""Time chunkpca, its peers and a plain read, then check the targets."""

import argparse
import json
import pkgutil
import sys
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from benchmarks import harness, report, truth
from benchmarks.suites import OURS, SUITES, Run
from benchmarks.workloads import WORKLOADS


def parse():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add(
        "patterns",
        nargs="*",
        help=f"suites ({', '.join(SUITES)}; default: all but huge), or patterns for a case or a "
        "case and contender, such as 'wide-*', 'tall:*' or 'embed:chunkpca'",
    )
    add("--data", required=True, type=Path, help="folder in which the workloads are kept")
    add("--scale", type=float, default=1, help="share of each workload's full size")
    add("--repeat", type=int, default=1, help="take the best of this many, for runs under 8 s")
    add("--timeout", type=float, default=600, help="seconds allowed for each run")
    add("--only-ours", action="store_true", help="leave out the peers and the plain read")
    add("--all-peers", action="store_true", help="add slow peers that no target needs")
    add("--build", action="store_true", help="build the workloads and tune the peers; time nothing")
    add("--list", action="store_true", help="name the chosen runs and stop")
    add("--json", type=Path, help="also write the results to this file")
    return parser.parse_args()


def choose(args):
    """The runs that the arguments ask for, each once and grouped by case, and their targets."""
    cases, targets = {}, []
    patterns = args.patterns or [name for name in SUITES if name != "huge"]
    unused = set(patterns)
    for suite, entries in SUITES.items():
        chosen = False
        for run in (entry for entry in entries() if isinstance(entry, Run)):
            names = [run.case, f"{run.case}:{run.contender}"]
            matches = {
                p
                for p in patterns
                if (p == suite if p in SUITES else any(fnmatchcase(name, p) for name in names))
            }
            unused -= matches
            wanted = run.contender.startswith(OURS) or not args.only_ours
            if matches and wanted and (args.all_peers or not run.optional):
                cases.setdefault(run.case, {})[run.contender] = run
                chosen = True
        targets += [entry for entry in entries() if chosen and not isinstance(entry, Run)]
    if unused:
        sys.exit(f"No suite or case matches {', '.join(sorted(unused))}. See --list.")
    return [run for runs in cases.values() for run in runs.values()], targets


def call(clock, job, w, /, **options):
    clock.warm_bytes = min(10 * w.shape[0] * w.shape[1], 4 << 30)  # 2.5 copies in float32
    return pkgutil.resolve_name(f"benchmarks.{job}")(clock, w, **options)


def tune_dask_svd(w):
    found = harness.measure(call, "peers.tune_dask_svd", w, timeout=3600)
    if "failure" in found:
        sys.exit(f"Could not tune dask SVD on {w.name}: {found['failure']}")
    return {key: found[key] for key in ["steps", "errors"]}


def prepare(run, args):
    """Build what a run needs, and return its workload and options."""
    w = WORKLOADS[run.workload].placed(args.data, args.scale)
    if not (w.folder / "truth.json").exists():
        print(f"Building {w.folder}", file=sys.stderr)
        w.build()
    if run.job == "peers.dask_svd":
        return w, run.options | {"steps": w.cached("dask-svd", partial(tune_dask_svd, w))["steps"]}
    return w, run.options


def main():
    args = parse()
    runs, targets = choose(args)
    if args.list:
        print(*(f"{run.case}:{run.contender}" for run in runs), sep="\n")
        return 0
    prepared = [prepare(run, args) for run in runs]
    if args.build:
        return 0
    machine, results = report.machine(), {}
    print(f"{machine} Scale {args.scale:g}.\n\n{report.heading(*report.COLUMNS)}", flush=True)
    for run, (w, options) in zip(runs, prepared, strict=True):
        harness.warm(w.path)
        job = partial(call, **options)
        result = harness.measure(job, run.job, w, repeat=args.repeat, timeout=args.timeout)
        if "variances" in result:
            result["error"] = truth.error(result.pop("variances"), w.build())
        results.setdefault(run.case, {})[run.contender] = result
        print(report.row(run.case, run.contender, result), flush=True)
        if args.json:  # after every run, so that an interruption loses nothing
            saved = {"machine": machine, "scale": args.scale, "results": results}
            args.json.write_text(json.dumps(saved, indent=1, default=float))
    print("", *report.verdicts(targets, results), sep="\n")
    return any("failure" in result for case in results.values() for result in case.values())


if __name__ == "__main__":
    sys.exit(main())
