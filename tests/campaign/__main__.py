"""The fault campaign: python -m tests.campaign --seed 1. Exits 1 if a promise was broken."""

import argparse
import signal
import sys
from functools import partial
from pathlib import Path

from tests.campaign.faults import KINDS
from tests.campaign.launcher import SAFEGUARDS
from tests.campaign.run import Campaign, Plan


def main() -> int:
    parser = argparse.ArgumentParser("python -m tests.campaign", argument_default=argparse.SUPPRESS)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--emails", type=int)
    parser.add_argument("--faults", type=int)
    parser.add_argument("--kinds", nargs="+", choices=KINDS)
    parser.add_argument("--pool-size", type=int)
    parser.add_argument("--longest", type=float, help="seconds of the longest suspension or black hole")
    parser.add_argument("--recovery", type=float, help="seconds allowed after the last fault")
    parser.add_argument("--time-limit", type=float, help="seconds allowed in all")
    parser.add_argument("--without", choices=SAFEGUARDS, help="take a safeguard out, to see the campaign fail")
    parser.add_argument("--keep-logs", type=Path, metavar="FOLDER")
    plan = Plan(**vars(parser.parse_args()))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, _unwind)

    outcome = Campaign(plan, partial(print, flush=True)).run()
    print("\n" + ", ".join(f"{count} {kind}" for kind, count in sorted(outcome.inflicted.items())))
    print(", ".join(f"{name}: {value:,}" for name, value in outcome.figures.items()))
    for promise, instances in outcome.findings.items():
        print(f"BROKEN  {promise} ({len(instances)}): {'; '.join(sorted(instances)[:6])}")
    lost, doubled = (len(outcome.findings.get(promise, ())) for promise in ("lost", "doubled"))
    print(f"seed {plan.seed}: {lost} lost, {doubled} doubled, {'FAILED' if outcome.findings else 'passed'}")
    return 1 if outcome.findings else 0


def _unwind(number: int, _frame: object) -> None:
    """A second signal must not cut the cleaning up short."""
    for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(each, lambda *_: None)
    sys.exit(128 + number)


if __name__ == "__main__":
    sys.exit(main())
