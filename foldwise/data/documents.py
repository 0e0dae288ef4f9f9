"""Listing and decoding the text files of a document directory."""

from pathlib import Path

from foldwise.data.tables.streams import LineReader


def list_text_files(directory: Path) -> list[Path]:
    """Return the .txt files at any depth, sorted, without the hidden files that macOS and editors create."""
    files = (path for path in directory.rglob("*") if path.suffix.lower() == ".txt" and path.is_file())
    return sorted(path for path in files if not any(part[0] == "." for part in path.relative_to(directory).parts))


def read_document(path: Path, encoding: str | None = None) -> str:
    """Return the file's text, decoded like a table, so that each line break is one character."""
    with path.open("rb") as file:
        return "".join(LineReader(path, file, encoding, report_as=path.parent))
