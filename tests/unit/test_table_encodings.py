"""Encoding detection, and the `encoding` option that overrides it."""

from functools import partial

import pandas as pd
import pytest

from foldwise.core.errors import UserError
from foldwise.data.tables import ReadOptions, read_table, streams
from tests.support.tables import read_texts, save_file

SENTENCES = {
    "cp1251": ["Посылка пришла вовремя, упаковка целая.", "Чайник сломался через неделю."],
    "cp1250": ["Przesyłka dotarła na czas, wszystko działa.", "Czajnik zepsuł się już po miesiącu."],
    "gbk": ["快递很快就到了。", "这个水壶用了一个星期就坏了。"],
    "big5": ["包裹準時送達。", "這個水壺用了一個星期就壞了。"],
    "shift_jis": ["荷物は時間どおりに届きました。", "やかんは一週間で壊れました。"],
    "cp1252": ["The kettle broke after a week of normal use.", "Call now to win å£100, it‰Û÷s free"],
}


@pytest.fixture
def write_file(tmp_path):
    return partial(save_file, tmp_path)


@pytest.mark.parametrize("text", ["é", "It\u2019s", "£5", "größer", "日本語", '<meta charset="windows-1252"> é'])
def test_encoding_detection_sees_rare_character_at_end_of_file(write_file, text):
    content = "text\n" + "Plain English words.\n" * 20_000 + text + "\n"
    assert read_texts(write_file(content))[-1] == text
    if text != "日本語":
        assert read_texts(write_file(content.encode("cp1252")))[-1] == text


def test_encoding_beyond_sample_is_utf8_or_rejected(write_file, monkeypatch):
    monkeypatch.setattr(streams, "ENCODING_SAMPLE_BYTES", 1000)
    content = "text\n" + "Plain English words.\n" * 100 + "é\n"
    assert read_texts(write_file(content))[-1] == "é"
    with pytest.raises(UserError, match=r"not valid utf-8.*data\.encoding"):
        read_texts(write_file(content.encode("cp1252")))


@pytest.mark.parametrize("encoding", SENTENCES)
def test_encoding_detection_logs_code_page_once(write_file, capsys, encoding):
    expected = SENTENCES[encoding] * 15
    path = write_file(pd.DataFrame({"text": expected}).to_csv().encode(encoding))
    assert read_texts(path) == read_texts(path) == expected
    assert capsys.readouterr().err.count("t.csv: reading as ") == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_encoding_detection_logs_nothing_for_utf8(write_file, capsys, encoding):
    expected = ["é", "+AGEAYgBj-", "~{<:Ky2;S{#,NpJ)l6HK!#~}"]
    assert read_texts(write_file("\n".join(["text", *expected]).encode(encoding))) == expected
    assert read_texts(write_file("\n".join(["text", *expected[1:]]).encode(encoding))) == expected[1:]
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(("name", "content"), [("t.csv", "text\n£5\n"), ("t.json", '[{"text": "£5"}]')])
def test_encoding_option_overrides_detection(write_file, name, content):
    path = write_file(content.encode("cp850"), name)
    assert read_table(path, ["text"], ReadOptions(encoding="cp850")).get_text_column("text") == ["£5"]
    with pytest.raises(UserError, match=f"{name} is not valid utf-8"):
        read_table(path, ["text"], ReadOptions(encoding="utf-8"))
