"""The allow-list, as text. Nothing here makes a call."""

import pytest
from pydantic import TypeAdapter, ValidationError

from narrows.model.errors import Forbidden
from narrows.model.outside import LOOPBACK, AllowedAddress, Webhook


@pytest.mark.parametrize(
    ("allowed", "url", "admitted"),
    [
        (LOOPBACK, "http://127.0.0.9:81/a", True),
        (LOOPBACK, "http://LOCALHOST./", True),
        (LOOPBACK, "http://[::1]:81/", True),
        (LOOPBACK, "http://localhost.example/", False),
        (LOOPBACK, "http://localhost@hooks.example/", False),
        (LOOPBACK, "http://192.0.2.1/", False),
        (["hooks.example:443"], "https://hooks.example/", True),
        (["hooks.example:443"], "http://hooks.example/", False),
        (["*.plant.example"], "http://a.b.plant.example/", True),
        (["*.plant.example"], "http://evilplant.example/", False),
        (["*.2.1"], "http://192.0.2.1/", False),
        (["192.0.2.0/24"], "http://192.0.2.7/", True),
        (["192.0.2.0/24"], "http://[2001:db8::1]/", False),
        (["[2001:db8::/32]:1883"], "http://[2001:db8::1]:1883/", True),
        (["127.0.0.0/8"], "http://localhost/", False),
        (["*"], "http://192.0.2.1/", True),
        ([], "http://localhost/", False),
    ],
)
def test_an_address_is_allowed_by_its_name_or_its_network(allowed, url, admitted):
    webhook = Webhook.model_validate(url)
    if admitted:
        webhook.check_allowed(allowed)
    else:
        with pytest.raises(Forbidden, match="outside_addresses"):
            webhook.check_allowed(allowed)


@pytest.mark.parametrize("entry", ["", "http://a.example", "a*.example", "192.0.2.0/99", "::1"])
def test_an_entry_that_means_nothing_is_refused(entry):
    with pytest.raises(ValidationError, match="write NAME"):
        TypeAdapter(AllowedAddress).validate_python(entry)


@pytest.mark.parametrize(
    "headers", [{"a": "b\r\nc: d"}, {"a": "b\n"}, {"a b": "c"}, {"Host": "a"}, {"a": "ü"}]
)
def test_a_header_cannot_break_the_request(headers):
    with pytest.raises(ValidationError):
        Webhook(url="http://localhost/", headers=headers)
