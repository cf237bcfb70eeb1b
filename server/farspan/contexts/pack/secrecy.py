"""Detects files that hold keys and passwords, by name or by content."""

import fnmatch
import re
from pathlib import Path

_NAMES = """
.env .env[._-]* *.env .envrc .dev.vars *.pem *.key *.p8 *.p12 *.pfx *.jks *.keystore *.ppk *.kdbx
id_rsa* id_dsa* id_ecdsa* id_ed25519* .netrc _netrc .npmrc .pypirc .pgpass .htpasswd .dockercfg
.git-credentials .vault-token credentials credentials.json .credentials.json client_secret*.json
secrets.json secrets.toml secrets.yaml secrets.yml kubeconfig *.tfstate *.tfstate.* *.tfvars
.secrets
"""
_FOLDERS = {".ssh", ".aws", ".gnupg", ".kube", ".secrets"}
_SECRET = re.compile("|".join(map(fnmatch.translate, _NAMES.split())), re.IGNORECASE)
_PUBLIC = (".example", ".sample", ".template", ".pub")
_PRIVATE_KEY = re.compile(
    # The body tells a key from code that only names the header.
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----.{0,200}?[A-Za-z0-9+/]{40}",
    re.DOTALL,
)


def is_secret(name: str, is_folder: bool) -> bool:
    if is_folder:
        return name in _FOLDERS
    return _SECRET.match(name) is not None and not name.endswith(_PUBLIC)


def leads_to_secret(path: Path) -> bool:
    """Whether the path, its link target, or a folder above either has a secret's name."""
    return any(
        is_secret(way.name, way.is_dir()) or not _FOLDERS.isdisjoint(way.parts)
        for way in (path, path.resolve())
    )


def holds_private_key(text: str) -> bool:
    return _PRIVATE_KEY.search(text) is not None
