"""Summaries on a server whose agents never pause."""

import random
import re
from concurrent.futures import ThreadPoolExecutor

from conversations import SYSTEM, assistant, prose, user
from servers import CHAT, client, series, tiny

AGENTS = 16


def work(http, seed, compactions):
    """An agent that writes about a third of its conversation. They all open alike."""
    rng, messages, report = random.Random(seed), [SYSTEM, user("Review the project.")], {}
    while report.get("compactions", 0) < compactions:
        reply = http.post(CHAT, json={"messages": messages, "max_tokens": 60}).raise_for_status()
        header = reply.headers.get("x-farspan-compacted", "")
        report = {name: int(value) for name, value in re.findall(r"([\w-]+)=(\d+)", header)}
        messages.append(assistant(f"{prose(rng, 5)}\n```bash\nmake part{len(messages)}\n```"))
        messages.append(user(f"<output>\n{prose(rng, 8)}\n</output>"))
    return report


def busy(home, window, compactions):
    """The share of compactions that used a new summary, and of its prompts that was cached."""
    flags = "--memory", "model", "--middleware", "faithful.Middleware"
    flags += "--kv-cache-memory-bytes", str(1 << 28)
    with tiny(home, *flags, window=window) as server, client(server) as http:
        with ThreadPoolExecutor(AGENTS) as threads:
            reports = list(threads.map(lambda seed: work(http, seed, compactions), range(AGENTS)))
        used, made = (sum(r[name] for r in reports) for name in ("summaries", "compactions"))
        asked, cached = (
            series(http, f"farspan_summary_{n}_tokens_total") for n in ("prompt", "cached")
        )
        assert "farspan_background_jobs_lost_total{" not in http.get("/metrics").text
    return used / made, cached / asked


def test_agents_that_never_pause_get_their_summaries(tmp_path):
    """An agent's summaries may fall one compaction behind, which leaves one without."""
    used, cached = busy(tmp_path, 4096, 3)
    assert used >= 0.5 and cached >= 0.85
