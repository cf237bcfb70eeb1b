"""`farspan ask` twice on one folder, as two commands with different questions."""

import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from farspan.engine.launcher.launch import count_gpus
from farspan_bench.checks.options import Options
from farspan_bench.checks.ratio import Ratio
from farspan_bench.inputs.workloads import text
from farspan_bench.server import serving

FILES, FILE_CHARS = 200 if count_gpus() else 10, 2000
QUESTIONS = "What does this code do?", "Which errors can it raise, and where?"


def run(options: Options) -> Iterator[Ratio]:
    rng = random.Random(0)
    with serving(options.model) as server, tempfile.TemporaryDirectory() as folder:
        for number in range(FILES):
            Path(folder, f"module_{number}.py").write_text(text(rng, FILE_CHARS), "utf-8")
        first, second = (_ask(question, folder, server.url) for question in QUESTIONS)
    cached, prompt = second["cached_tokens"], second["prompt_tokens"]
    yield Ratio("second question, cached", "tokens", cached, prompt, "its prompt", at_least=0.95)
    seconds = second["first_token_seconds"], first["first_token_seconds"]
    yield Ratio("second question, first token", "s", *seconds, "the first", at_most=0.1)


def _ask(question: str, folder: str, url: str) -> Any:
    command = "ask", question, folder, "--url", url, "--max-tokens", "8", "--json"
    options: Any = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return json.loads(
        subprocess.check_output([sys.executable, "-m", "farspan", *command], **options)
    )
