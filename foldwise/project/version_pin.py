"""The version pin: the line of requirements.txt that ties a project to one build of foldwise.

Stages depend on digests that were written with that line, so different code under it would leave stale outputs.
Commits share a version number, so the line also contains a hash of the code.
"""

import json
import re
from importlib.metadata import distributions, version
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from foldwise.core.errors import UserError
from foldwise.core.files import hash_paths

PACKAGE_DIRECTORY = Path(__file__).parents[1]
PACKAGED_TEMPLATE_DIRECTORY = PACKAGE_DIRECTORY / "project" / "shipped"
# The report stage renders the Jinja templates.
CODE_SUFFIXES = (".py", ".jinja")
REQUIREMENTS_FILE = Path("requirements.txt")
PIN_LINE_PATTERN = re.compile(r"^(?:foldwise(?![\w.-])|-e .*# foldwise).*", re.MULTILINE)


def get_code_fingerprint() -> str:
    """Return the version and a hash of the code, which is the same for a wheel, a commit and a directory."""
    code_paths = sorted(
        path
        for path in PACKAGE_DIRECTORY.rglob("*")
        if path.suffix in CODE_SUFFIXES and not path.is_relative_to(PACKAGED_TEMPLATE_DIRECTORY)
    )
    return f"foldwise {version('foldwise')}, code {hash_paths(code_paths)[:12]}"


def format_requirement(origin: dict[str, Any] | None) -> str:
    """Return the requirement that reinstalls from `origin`, which is the direct_url.json of PEP 610."""
    if not origin:
        return f"foldwise=={version('foldwise')}"
    url = _strip_credentials(origin["url"])
    fragments = {}
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if digest := origin.get("archive_info", {}).get("hashes", {}).get("sha256"):
        fragments["sha256"] = digest
    if "subdirectory" in origin:
        fragments["subdirectory"] = origin["subdirectory"]
    if fragments:
        url += "#" + "&".join(f"{key}={value}" for key, value in fragments.items())
    return f"-e {url}" if origin.get("dir_info", {}).get("editable") else f"foldwise @ {url}"


def get_installed_requirement() -> str:
    # A checkout's leftover egg-info can come first, and records no origin.
    origins = filter(
        None, (distribution.read_text("direct_url.json") for distribution in distributions(name="foldwise"))
    )
    return format_requirement(json.loads(next(origins, "null")))


def set_pin_line(requirements: str) -> str:
    """Return this text of requirements.txt with the installed foldwise pinned, and the other lines unchanged."""
    line = f"{get_installed_requirement()}  # {get_code_fingerprint()}"
    if PIN_LINE_PATTERN.search(requirements):
        return PIN_LINE_PATTERN.sub(lambda _: line, requirements, count=1)
    return (
        f"# Stages run under this foldwise only. `foldwise pin` moves it to the installed one.\n{line}\n{requirements}"
    )


def is_source_checkout(root: Path) -> bool:
    """Return whether `root` is the foldwise repository, where stages depend on the source itself."""
    return (root / PACKAGE_DIRECTORY.name / "__init__.py").is_file()


def read_requirements(root: Path) -> str:
    path = root / REQUIREMENTS_FILE
    return path.read_text(encoding="utf-8") if path.is_file() else ""


def check_pin(root: Path) -> None:
    """Raise unless the project in `root` pins the installed foldwise."""
    if is_source_checkout(root):
        return
    match = PIN_LINE_PATTERN.search(read_requirements(root))
    pinned = match[0].partition(" # ")[2].strip() if match else ""
    installed = get_code_fingerprint()
    if pinned != installed:
        raise UserError(
            f"{REQUIREMENTS_FILE} pins {pinned or 'no exact foldwise'}, but {installed} is installed. "
            "Run `foldwise pin` to move the pin, which reruns the stages whose code changed, "
            f"or go back with `pip install --force-reinstall --no-deps -r {REQUIREMENTS_FILE}`."
        )


def _strip_credentials(url: str) -> str:
    """Remove the user, password and query, which may be tokens. The user of an SSH URL is only an account name."""
    parts = urlsplit(url)
    account = f"{parts.username}@" if parts.scheme == "ssh" and parts.username else ""
    return f"{parts.scheme}://{account}{parts.netloc.rpartition('@')[2]}{parts.path}"
