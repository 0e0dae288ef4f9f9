"""The per-process cache of large files' digests."""

import os
import time
from unittest.mock import patch

from foldwise.core import files


def test_hash_paths_rereads_a_large_file_only_after_a_write(tmp_path):
    path = tmp_path / "first/weights"
    path.parent.mkdir()
    path.write_bytes(bytes(files.HASH_CHUNK_BYTES))
    digest = files.hash_paths([path])
    path = path.parent.rename(tmp_path / "second") / path.name
    with patch.object(files, "_read_digest", side_effect=AssertionError("the file was read again")):
        assert files.hash_paths([path]) == digest
    status = path.stat()
    time.sleep(0.02)  # One tick of the file system's clock.
    with path.open("r+b") as file:
        file.write(b"x")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert files.hash_paths([path]) != digest
