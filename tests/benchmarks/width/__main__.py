import argparse
import gc

import uvloop

from tests.benchmarks import width
from tests.benchmarks.width import actions, commands, formats, sources, writers
from tests.benchmarks.width.cases import Bench, Case, Servers

GROUPS = {group.__name__.rpartition(".")[2]: group.CASES for group in (sources, formats, writers, actions, commands)}
TOO_SLOW = 3


async def report(cases: list[Case], servers: Servers, rounds: int, seed: int) -> None:
    print("| Case | Library | Input | Bare, ms | mailferry, ms | Ratio |\n|---|---|---|--:|--:|--:|")
    for case in cases:
        for size in case.sizes.values():
            async with Bench(servers, size, seed) as bench:
                bare, ours = await case.best_seconds(bench, rounds)
            ratio = f"**{ours / bare:.1f}**" if ours / bare > TOO_SLOW else f"{ours / bare:.1f}"
            cells = (case.name, case.library, size.label, f"{bare * 1000:,.0f}", f"{ours * 1000:,.0f}", ratio)
            print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    known = GROUPS | {case.name: [case] for cases in GROUPS.values() for case in cases}
    parser = argparse.ArgumentParser(description=width.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f'there is no case "{unknown[0]}". Choose from: {", ".join(known)}')
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    gc.set_threshold(50_000)  # as in a worker, and for both sides
    with Servers() as servers:
        cases = [case for name in options.names or GROUPS for case in known[name]]
        uvloop.run(report(cases, servers, options.rounds, options.seed))


if __name__ == "__main__":
    main()
