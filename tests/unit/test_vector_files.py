"""Parsing of word vector files."""

import gzip

import pytest

from foldwise.backbones.word_vectors import iter_vector_lines, parse_vector
from foldwise.core.errors import UserError


def test_vector_parser_accepts_published_formats(tmp_path):
    lines = b"\xef\xbb\xbf3 2\r\nthe 1 2 \r\n. . . 3 4\n\nhalf\xe2\x80 5e-1\t6\na\xc2\xa0b 7 8"
    path = tmp_path / "v.txt.gz"
    path.write_bytes(gzip.compress(lines))
    vectors = {
        word: parse_vector(path, line, word, numbers).tolist() for line, word, numbers in iter_vector_lines(path)
    }
    assert vectors == {"the": [1, 2], ". . .": [3, 4], "half\ufffd": [0.5, 6], "a\xa0b": [7, 8]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("v.txt", b"a 1 2\nb 1\n", "line 2 has too few numbers"),
        ("v.txt", b"a 1 2\nb 1 nan\n", "line 2: 'b' is not followed by numbers"),
        ("v.bin", b"2 2\nthe \x00\x80\x91?\x01\n", "line 2: 'the' is not followed by numbers"),
        ("v.gz", gzip.compress(b"a 1 2\n" * 99, mtime=0)[:-9], "cannot be read"),
    ],
)
def test_vector_parser_reports_malformed_files(tmp_path, name, content, message):
    path = tmp_path / name
    path.write_bytes(content)
    with pytest.raises(UserError, match=message):
        [parse_vector(path, *entry) for entry in iter_vector_lines(path)]
