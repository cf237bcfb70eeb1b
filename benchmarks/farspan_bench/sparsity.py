"""`python -m farspan_bench.sparsity`: the same as `farspan bench sparsity`."""

import sys

from farspan_bench.harness.runner import main

if __name__ == "__main__":
    sys.exit(main("sparsity"))
