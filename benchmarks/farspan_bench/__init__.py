"""The benchmarks behind `farspan bench`. `harness/catalog.py` lists them."""
