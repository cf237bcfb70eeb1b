"""`python -m farspan_bench.planning`: the same as `farspan bench planning`."""

import sys

from farspan_bench.harness.runner import main

if __name__ == "__main__":
    sys.exit(main("planning"))
