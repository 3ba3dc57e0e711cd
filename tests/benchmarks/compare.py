"""Times mailferry beside the baseline script, checks that their rows agree, and prints median ratios.

python -m tests.benchmarks.compare [--rounds N] [--seed N] [--chart FILE] [WORKLOAD ...]
"""

import argparse
import sys
from pathlib import Path
from statistics import median

from tests.benchmarks.chart import chart
from tests.benchmarks.rig import Rig
from tests.benchmarks.workloads import WORKLOADS


def compare(rig, workload, rounds, seed):
    """Prints one workload's figures, and returns its ratio."""
    mail = list(workload.mail(seed))
    pairs = [(rig.time_baseline(workload, mail), rig.time_mailferry(workload, mail)) for _ in range(rounds)]
    assert all(theirs.checksum == ours.checksum for theirs, ours in pairs), "the two sides imported different rows"
    baseline, mailferry = zip(*pairs, strict=True)
    ratios = sorted(theirs.seconds / ours.seconds for theirs, ours in pairs)
    verdict = "met" if median(ratios) >= workload.target else "MISSED"
    print(
        f"{workload.name:8} baseline {median(each.seconds for each in baseline):5.2f} s"
        f"  mailferry {median(each.seconds for each in mailferry):5.2f} s"
        f"  ratio {median(ratios):5.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})  target {workload.target} {verdict}"
        f"  largest process {max(each.peak_megabytes for each in mailferry):.0f} MB"
    )
    spent = (f"{name} {median(each.cpu[name] for each in mailferry):.2f}" for name in mailferry[0].cpu)
    print(f"{'':8} CPU seconds: {', '.join(spent)}")
    print(f"{'':8} before the server announced the mail: {median(each.unannounced for each in mailferry):.2f} s")
    stored = (f"{table} {size / workload.emails:,.0f}" for table, size in mailferry[0].ledger.items())
    print(f"{'':8} bytes an email: mail {sum(map(len, mail)) / workload.emails:,.0f}, {', '.join(stored)}")
    if workload.one_in > 1:
        print(f"{'':8} downloaded {max(each.downloaded for each in mailferry) / sum(map(len, mail)):.2%} of the folder")
    sys.stdout.flush()
    return median(ratios)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", help=", ".join(workload.name for workload in WORKLOADS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the ratios as SVG")
    options = parser.parse_args()
    known = {workload.name: workload for workload in WORKLOADS}
    chosen = [known[name] for name in options.workloads or known]
    with Rig() as rig:
        results = [(workload, compare(rig, workload, options.rounds, options.seed)) for workload in chosen]
    if options.chart:
        options.chart.write_text(chart(results))
    return any(ratio < workload.target for workload, ratio in results)


if __name__ == "__main__":
    sys.exit(main())
