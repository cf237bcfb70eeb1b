"""`python -m farspan_bench.kernels`: like `farspan bench kernels`, with only torch and Triton."""

import sys

from farspan_bench.harness.runner import main

if __name__ == "__main__":
    sys.exit(main("kernels", strict=True))
