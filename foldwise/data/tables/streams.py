"""Decompression and decoding: a user's file as a stream of bytes or of lines."""

import codecs
import gzip
import io
import logging
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import IO, cast

import chardet

from foldwise.core.errors import Setting, UserError, format_names
from foldwise.data.tables.table import MAX_TEXT_LENGTH

logger = logging.getLogger(__name__)

MAX_UNCOMPRESSED_BYTES = 2 * 1024**3
ENCODING_SAMPLE_BYTES = 128 * 1024**2
UTF8_CODECS = ("utf-8", "utf-8-sig")
# Message parts. `foldwise predict` reads no params.yaml, so its option is named too.
ENCODING_SETTING = (
    Setting("data.encoding"),
    " (for a corpus, encoding in its own entry; in `foldwise predict`, --encoding).",
)


@contextmanager
def open_decompressed(path: Path) -> Iterator[tuple[IO[bytes], str]]:
    """Yield the uncompressed bytes of the table in `path`, and the suffix of their format."""
    with ExitStack() as stack:
        name = path.name
        outer_suffix = path.suffix.lower()
        if outer_suffix == ".zip":
            archive = stack.enter_context(open_archive(path, path))
            name = _find_single_file(path, archive)
            file = stack.enter_context(archive.open(name))
        elif outer_suffix == ".gz":
            name = path.stem
            file = cast(IO[bytes], stack.enter_context(gzip.open(path)))
            # A gzip file does not state its size reliably. Seeking measures it without storing the data.
            _check_size(path, file.seek(MAX_UNCOMPRESSED_BYTES + 1))
            file.seek(0)
        else:
            file = stack.enter_context(path.open("rb"))
        yield file, PurePosixPath(name).suffix.lower()


def open_archive(path: Path, file: Path | IO[bytes]) -> zipfile.ZipFile:
    """Open a zip archive, unless it is encrypted or too large. `path` names `file` in errors."""
    archive = zipfile.ZipFile(file)
    _check_size(path, sum(member.file_size for member in archive.infolist()))
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise UserError(f"{path} is protected by a password. Unpack it first.")
    return archive


def _check_size(path: Path, byte_count: int) -> None:
    if byte_count > MAX_UNCOMPRESSED_BYTES:
        raise UserError(
            f"{path} unpacks to more than the limit of {MAX_UNCOMPRESSED_BYTES / 1024**3:g} GiB. "
            "Give the table as an unpacked CSV file or as Parquet."
        )


def _find_single_file(path: Path, archive: zipfile.ZipFile) -> str:
    # macOS adds hidden files to every archive that it makes.
    names = [name for name in archive.namelist() if name.rpartition("/")[2][:1] not in ("", ".")]
    if len(names) != 1:
        raise UserError(
            f"{path} must contain one file, got {format_names(names) or 'none'}. Unpack it and name the table."
        )
    return names[0]


def detect_encoding(path: Path, file: IO[bytes]) -> str:
    """Return the codec that chardet detects in `file`, which is read from its current position."""
    sample = file.read(ENCODING_SAMPLE_BYTES + 1)
    detection = chardet.detect(sample, max_bytes=ENCODING_SAMPLE_BYTES, encoding_era=chardet.EncodingEra.MODERN_WEB)
    encoding = detection["encoding"]
    if encoding is None:
        raise UserError(f"{path} does not look like text. Correct its suffix, or set ", *ENCODING_SETTING)
    return "utf-8" if encoding == "ascii" else encoding


@cache
def _report_encoding(path: Path, working_directory: Path, encoding: str) -> None:
    """Log the encoding once per file, although a command may read the file several times."""
    logger.warning(f"{path}: reading as {encoding}. If that is wrong, set " + "".join(map(str, ENCODING_SETTING)))


class LineReader:
    """Iterates over the lines of a text file, from the start each time, with universal newlines."""

    def __init__(self, path: Path, file: IO[bytes], encoding: str | None = None, report_as: Path | None = None) -> None:
        """`encoding` overrides detection. `report_as` replaces `path` in the message that names the encoding."""
        self.path = path
        self.encoding = encoding or detect_encoding(path, file)
        is_utf8 = codecs.lookup(self.encoding).name in UTF8_CODECS
        if not is_utf8:
            _report_encoding(report_as or path, Path.cwd(), self.encoding)
        self.text = io.TextIOWrapper(file, encoding="utf-8-sig" if is_utf8 else self.encoding)

    def __iter__(self) -> Iterator[str]:
        with self.rewind() as text:
            for line_number, line in enumerate(iter(partial(text.readline, MAX_TEXT_LENGTH + 1), ""), 1):
                if len(line) > MAX_TEXT_LENGTH:
                    raise UserError(
                        f"{self.path}, line {line_number} is longer than the limit of {MAX_TEXT_LENGTH:,} characters. "
                        "Shorten or split its text."
                    )
                yield line

    @contextmanager
    def rewind(self) -> Iterator[IO[str]]:
        """Yield the text stream at its start, with no limit on line length, and report decoding errors."""
        self.text.seek(0)
        try:
            yield self.text
        except UnicodeError as error:
            raise UserError(
                f"{self.path} is not valid {self.encoding} ({error}). Save it as UTF-8, or set ", *ENCODING_SETTING
            ) from None
