import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from narrows.formats.templates import check_template, fill
from narrows.model.errors import BadInput

TEMPLATE = {"alone": "{{ v }}", "within": ["<{{V}}>", 1]}


@given(text=st.text() | st.sampled_from(['","x":"', "{{ other }}", "\\1"]))
def test_a_value_never_becomes_syntax(text):
    for template in (TEMPLATE, json.dumps(TEMPLATE)):
        body = fill(template, {"v": text, "other": "secret"})
        assert json.loads(body.content) == {"alone": text, "within": [f"<{text}>", 1]}
        assert body.content_type == "application/json"


def test_a_name_alone_keeps_its_type_and_text_gives_text():
    values = {"n": 1.5, "list": [True], "name": "ü"}
    filled = fill(["{{n}}", "{{list}}", "{{absent}}"], values)
    assert json.loads(filled.content) == [1.5, [True], None]
    text = fill("{{ name }}: {{ n }} {{ list }}", values)
    assert text == ("ü: 1.5 [true]".encode(), "text/plain; charset=utf-8")


def test_an_unknown_name_and_broken_json_are_refused():
    check_template({"a": "{{ B }} {{ c }}"}, ["b"], also=["c"])
    check_template("{{ anything }}", None)
    with pytest.raises(BadInput, match=r"names 'c'\. It can name b\."):
        check_template({"a": ["{{ c }}"]}, ["b"])
    with pytest.raises(BadInput, match="within quotes"):
        check_template('{"a": {{ b }}}', ["b"])
