"""Groups the lines of a text by template, so that one line can stand for many."""

import re
from collections import defaultdict
from collections.abc import Sequence

from drain3.drain import Drain

NUMBER = re.compile(r"[0-9][0-9a-fA-F]*")
ERROR = re.compile(
    r"(?:Error|Exception)(?::|$)|error(?::| TS\d|\[E\d)|ERROR|FATAL|FAILED|PANIC|CRITICAL"
    r"|fatal:|panic:|Segmentation fault|No such file|\"(?:error|fatal)\""
)
FRAME = re.compile(r'\s*(?:File "|at \S+[ (]|Traceback |Caused by|E {2,}|#\d+ )')

_LOGGED = re.compile(
    r"\d\d:\d\d:\d\d|\b(?:TRACE|DEBUG|INFO|NOTICE|WARN(?:ING)?|LOG|ERROR|PASSED|FAILED|SKIPPED)\b"
    r'|"(?:level|severity|ts|time(?:stamp)?)" ?:'
)
_FIELD = re.compile(r'[^\s,=:"]+')
_SAMPLED_LINES = 200
_MOST_MINED = 50_000
_MOST_CLUSTERS = 300
_LEAST_MEMBERS = 5
_FEW_VALUES = 4


def templates(lines: Sequence[str]) -> list[str]:
    """A name for each line's template: the line without its numbers or, in a log, its variables."""
    masked = [NUMBER.sub("0", line) for line in lines]
    sample = lines[:: max(len(lines) // _SAMPLED_LINES, 1)]
    if sum(_LOGGED.search(line) is not None for line in sample) * 4 < len(sample):
        return masked  # in code and prose, lines that look alike do not mean alike
    mined = _mined(list(dict.fromkeys(masked))[:_MOST_MINED])
    return [mined.get(line, line) for line in masked]


def _mined(lines: list[str]) -> dict[str, str]:
    drain = Drain(sim_th=0.6, max_clusters=_MOST_CLUSTERS)
    clusters: dict[int, dict[str, list[str]]] = defaultdict(dict)
    for line in lines:
        if not FRAME.match(line):
            fields = _FIELD.findall(line)
            cluster, _ = drain.add_log_message(" ".join(fields))
            clusters[cluster.cluster_id][line] = fields
    names = {}
    for number, members in clusters.items():
        if len(members) >= _LEAST_MEMBERS:
            # A field with few values is a state, not a variable: "corrupt" is no case of "ok".
            columns = enumerate(zip(*members.values(), strict=True))
            states = [at for at, values in columns if 1 < len(set(values)) <= _FEW_VALUES]
            for line, fields in members.items():
                names[line] = f"\0{number} {' '.join(fields[at] for at in states)}"
    return names
