"""Mixed REST and gRPC traffic through version swaps. It fails on a failed or wrong reply, or if the server grows."""

import argparse
import os
import sys

from benchmarks import BenchmarkError


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.soak", description=__doc__, epilog="example: %(prog)s --minutes 5 -- --workers=2"
    )
    parser.add_argument("--minutes", type=float, default=20, help="how long to run (default: 20)")
    parser.add_argument("--swap-seconds", type=float, default=10, help="time between swaps (default: 10)")
    parser.add_argument("flags", nargs="*", help="after --, flags for `salver serve`")
    arguments = parser.parse_args(argv)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its spinning threads would leave the races no idle time
    from benchmarks.soak.run import soak  # imports TensorFlow, which --help can do without

    try:
        outcome = soak(arguments.minutes, arguments.swap_seconds, arguments.flags)
    except BenchmarkError as error:
        print(error, file=sys.stderr)
        return 1
    print(outcome.report())
    for problem in outcome.problems():
        print(f"FAILED: {problem}", file=sys.stderr)
    return 1 if outcome.problems() else 0


if __name__ == "__main__":
    sys.exit(main())
