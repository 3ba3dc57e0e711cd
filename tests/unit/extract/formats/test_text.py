import pytest

from mailferry.extract.text import decode_text
from tests.unit.extract.formats.samples import refusal, table


@pytest.mark.parametrize("label", ["", "us-ascii", "iso-8859-1", "windows-1251", "utf-16", "no-such", "hex"])
def test_valid_utf8_is_never_misread_whatever_its_label(label):
    assert decode_text("€12,Zürich".encode(), declared=label) == ("€12,Zürich", "utf-8")


@pytest.mark.parametrize("label", ["", "us-ascii", "iso-8859-1", "utf-8"])
@pytest.mark.parametrize("word", ["£5", "€12", "naïve", "Hélène", "µm", "Tromsø", "Œuvre", "Forlì", "©", "ÄÖÜäöüß"])
def test_short_western_files_are_right(word, label):
    text = f"id,name\n1,{word}\n"
    assert decode_text(text.encode("cp1252"), declared=label)[0] == text


@pytest.mark.parametrize(
    ("words", "encoding"),
    [
        ("Иван Петров,Москва", "cp1251"),
        ("Zażółć gęślą jaźń,Łódź", "cp1250"),
        ("山田太郎,りんごを買う", "cp932"),
        ("张三,上海市", "gbk"),
    ],
)
def test_other_scripts_are_guessed_even_far_into_a_file(words, encoding):
    text = "a,b\n" * 50_000 + words + "\n"
    assert decode_text(text.encode(encoding))[0] == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_needs_no_setting(encoding):
    assert table("\ufeffcity,n\r\nZürich,1\r\n".encode(encoding)) == [["city", "n"], ["Zürich", "1"]]


def test_the_readers_encoding_comes_before_the_label_and_the_label_before_the_guess():
    data = "Plzeň".encode("cp1250")
    assert decode_text(data, configured=("windows-1250",), declared="iso-8859-1") == ("Plzeň", "cp1250")
    assert decode_text(data, declared="windows-1250")[0] == "Plzeň"
    assert decode_text("ไทย".encode("cp874"), declared="windows-874")[0] == "ไทย"
    assert decode_text("東京".encode("iso2022_jp"), declared="ISO-2022-JP")[0] == "東京"


def test_a_file_that_contradicts_its_byte_order_mark_is_refused():
    assert "bad_encoding" in (message := refusal("\ufeffcity\nZürich\nKöln\n".encode() + b"Gen\xe8ve\n"))
    assert "line 4" in message


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("rows", [[["price", "n"], ["€5", "1"]], [["Город", "Число"], ["Москва", "1"]]])
def test_utf16_without_a_mark_is_refused_until_it_is_set(rows, encoding):
    content = "".join(",".join(row) + "\r\n" for row in rows).encode(encoding)
    assert encoding in refusal(content)
    assert table(content, encoding=encoding) == rows


@pytest.mark.parametrize("encoding", ["utf-32-le", "utf-32-be"])
def test_utf32_is_refused_rather_than_taken_for_utf16(encoding):
    assert "UTF-32" in refusal("\ufeffsku,name\n1,😀\n".encode(encoding))
