"""Files that only their owner can read."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path


def private_file(path: Path, content: bytes = b"") -> Path:
    """Create the file atomically with this content, unless it already exists."""
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent) as draft:
            draft.write(content)
            draft.flush()
            os.fsync(draft.fileno())
            with suppress(FileExistsError):  # another process was first
                os.link(draft.name, path)
    if path.stat().st_mode & 0o077:
        path.chmod(0o600)
    return path
