"""Reads a server's `/metrics`."""

from collections import Counter

import httpx
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

UNREADABLE = httpx.HTTPError, ValueError
"""The errors that these functions raise if the server has no `/metrics`."""


def samples(client: httpx.Client) -> list[Sample]:
    text = client.get("/metrics", timeout=30).raise_for_status().text
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def totals(client: httpx.Client) -> Counter[str]:
    """Each counter, and the gauge of jobs, summed over its labels."""
    summed: Counter[str] = Counter()
    for sample in samples(client):
        if sample.name.endswith(("_total", "_jobs")):
            summed[sample.name] += int(sample.value)
    return summed
