"""`NearDuplicateIndex` recognizes near duplicates of known texts in every script."""

import pytest

from foldwise.data.known_texts import NearDuplicateIndex

LONG_TEXT = " ".join(f"word{number}" for number in range(40))
SHORT_TEXT = "The old lighthouse keeper rowed home before the storm."


def test_near_duplicate_index_matches_only_near_duplicates():
    index = NearDuplicateIndex([LONG_TEXT, SHORT_TEXT, "Yes!", "春眠不觉晓处处闻啼鸟夜来风雨声花落知多少"])
    copies = [
        " YES ",
        SHORT_TEXT.upper().replace(" ", "  "),
        SHORT_TEXT.replace("old", "young"),
        SHORT_TEXT.replace("old ", ""),
        SHORT_TEXT + " Really.",
        LONG_TEXT.replace("word20", "other"),
        "Before it " + " ".join(LONG_TEXT.split()[5:18]) + " and after it",
        "诗曰春眠不觉晓处处闻啼鸟夜来风雨声花落知多少也",
    ]
    others = [
        "No!",
        "",
        "The old lighthouse keeper stayed out in the storm.",
        "x y " + " ".join(LONG_TEXT.split()[5:17]) + " z",
    ]
    assert index.find_near_duplicates(copies + others).tolist() == [True] * len(copies) + [False] * len(others)


@pytest.mark.parametrize(
    ("known_text", "copy"),
    [
        (
            "2019年我们公司在上海开设了第一家门店并且招聘了很多新员工",
            "2019年我们公司在北京开设了第一家门店并且招聘了很多新员工",
        ),
        (
            "iPhone的电池续航比我预期的要好很多而且拍照效果也非常出色",
            "我说iPhone的电池续航比我预期的要好很多而且拍照效果也非常出色啊",
        ),
        ("3月にデザイナーの友達と新しいレストランへ行きました", "3月にデザイナーの同僚と新しいレストランへ行きました"),
    ],
)
def test_near_duplicate_index_matches_cjk_after_digit_or_latin_letter(known_text, copy):
    assert NearDuplicateIndex([known_text]).find_near_duplicates([copy]).tolist() == [True]


@pytest.mark.parametrize("known_count", [1, 3])
@pytest.mark.parametrize(
    ("phrase", "endings"),
    [
        ("いつもお世話になっております。", ["荷物が届かない", "料金を確認したい", "画面が割れた", "退会します"]),
        ("ขอบคุณสำหรับการสั่งซื้อสินค้า", ["ส่งช้ามาก", "กล่องบุบ", "ราคาแพงไป", "สีสวยถูกใจ"]),
        ("如有任何问题请随时与我们联系", ["包裹已经发出", "账单尚未支付", "会议改到明天", "密码重置成功"]),
        ("आपके संदेश के लिए बहुत बहुत धन्यवाद ", ["सामान टूट गया", "पैसे वापस करो", "नया पता लिखो", "रंग अच्छा है"]),
    ],
    ids=["japanese", "thai", "chinese", "hindi"],
)
def test_near_duplicate_index_ignores_shared_stock_phrase(phrase, endings, known_count):
    texts = [phrase + ending for ending in endings]
    assert NearDuplicateIndex(texts[:known_count]).find_near_duplicates([texts[0], texts[3]]).tolist() == [True, False]


def test_near_duplicate_index_ignores_quotation_in_many_known_texts():
    quoting = [f"Student {name} writes: {LONG_TEXT} Signed {name}" for name in "abcd"]
    texts = [f"{SHORT_TEXT * 4} {LONG_TEXT}", quoting[0], quoting[3]]
    assert NearDuplicateIndex(quoting[:3]).find_near_duplicates(texts).tolist() == [False, True, True]
