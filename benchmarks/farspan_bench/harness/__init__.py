"""Lists the benchmarks, parses their flags, runs them and writes their reports.

`catalog`, `flags` and `runner` import only the standard library at the top. That keeps `--help`
instant, and lets the kernel benchmark run where farspan is not installed.
"""
