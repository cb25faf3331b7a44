"""YAML as operators type it."""

from narrows.formats.documents import parse_document


def test_no_number_is_read_as_octal_or_in_base_60():
    body = b"[040, -010, 1:30, 1:30.5, 0, 0.5, 40, -4, 0x10]"
    assert parse_document(body, "") == ["040", "-010", "1:30", "1:30.5", 0, 0.5, 40, -4, 16]
