"""Run seeded cases, and print each one that fails.

    python -m drills.fuzz --cases 3000
    python -m drills.fuzz --cases 200 --full-size
    python -m drills.fuzz --first 1234 --cases 1    # one case again

Small cases are made to take the paths of large ones. Full-size cases take their own.
"""

import argparse
import sys
import traceback
import warnings
from collections import Counter

from drills.fuzz.checks import Wrong
from drills.fuzz.running import run


def main():
    parser = argparse.ArgumentParser(
        "python -m drills.fuzz", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--cases", type=int, default=300)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--full-size", action="store_true", help="5 to 30 million values a case")
    args = parser.parse_args()
    warnings.filterwarnings("error", category=RuntimeWarning, module="chunkpca")
    tally, worst = Counter(), (0, args.first)
    for seed in range(args.first, args.first + args.cases):
        try:
            notes, share_of_bound = run(seed, args.full_size)
        except Exception as error:
            tally["FAILED"] += 1
            if isinstance(error, Wrong):
                print(error, *error.__notes__, sep="\n    ", flush=True)
            else:
                traceback.print_exc(-3, sys.stdout)
        else:
            tally.update(["passed", *notes])
            worst = max(worst, (share_of_bound, seed))
    for note, count in sorted(tally.items()):
        print(f"{count:6,} {note}")
    print(f"The largest error was {worst[0]:.2f} of its bound, in case {worst[1]}.")
    return int(tally["FAILED"] > 0)


if __name__ == "__main__":
    sys.exit(main())
