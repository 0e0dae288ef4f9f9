"""Content hashes of the values that training reads: settings, tables, arrays and checkpoints."""

import hashlib
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import BaseModel

from foldwise.core.files import hash_paths


def hash_content(*values: object) -> str:
    """Return a digest of `values`, which is the same in every process.

    A path stands for its content. A dataclass stands for its type and all fields except those with `compare=False`,
    so a new field is covered without a change here. An unsupported type raises TypeError, and is never skipped.
    """
    digest = hashlib.sha256()
    for part in _serialize(values):
        digest.update(hashlib.sha256(part).digest())
    return digest.hexdigest()[:32]


def _serialize(value: object) -> Iterator[bytes]:
    yield type(value).__name__.encode()
    match value:
        case None | str() | int() | float():
            yield repr(value).encode()
        case Path():
            yield hash_paths([value]).encode()
        case pd.DataFrame():
            yield value.to_parquet(compression=None)
        case np.ndarray() if not value.dtype.hasobject:
            yield f"{value.dtype} {value.shape}".encode()
            yield value.tobytes()
        case list() | tuple():
            yield str(len(value)).encode()
            for item in value:
                yield from _serialize(item)
        case dict():
            yield from _serialize(list(value.items()))
        case BaseModel():
            yield from _serialize(list(value))
        case _ if is_dataclass(value):
            yield from _serialize({field.name: getattr(value, field.name) for field in fields(value) if field.compare})
        case _:
            raise TypeError(f"hash_content does not support {type(value).__name__}")
