"""The fields of a Sparkplug B payload that are read, by the numbers in the specification.

Strings are declared as bytes, which is the same on the wire, so that bad UTF-8 costs no message.
"""

import zlib
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from narrows_collector.payloads.messages import MAX_PAYLOAD_BYTES

REBIRTH = "Node Control/Rebirth"

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = ("uint32", "uint64", "float", "double", "bool", "bytes")
_VALUES = (
    "int_value",
    "long_value",
    "float_value",
    "double_value",
    "boolean_value",
    "string_value",
)
_BOOLEAN = 11


def _values(first: int) -> dict[int, tuple[str, str]]:
    return dict(enumerate(zip(_VALUES, _SCALARS, strict=True), first))


# A type that ends in * is repeated. The fields that end in _value are alternatives.
_MESSAGES: dict[str, dict[int, tuple[str, str]]] = {
    "Payload": {
        1: ("timestamp", "uint64"),
        2: ("metrics", "Metric*"),
        3: ("seq", "uint64"),
        4: ("uuid", "bytes"),
        5: ("body", "bytes"),
    },
    "Metric": {
        1: ("name", "bytes"),
        2: ("alias", "uint64"),
        3: ("timestamp", "uint64"),
        4: ("datatype", "uint32"),
        5: ("is_historical", "bool"),
        6: ("is_transient", "bool"),
        7: ("is_null", "bool"),
        9: ("properties", "Properties"),
        **_values(10),
        16: ("bytes_value", "bytes"),
        17: ("dataset_value", "DataSet"),
        18: ("template_value", "Template"),
    },
    "Properties": {1: ("keys", "bytes*"), 2: ("values", "Property*")},
    "Property": _values(3),
    "Template": {2: ("metrics", "Metric*"), 5: ("is_definition", "bool")},
    "DataSet": {2: ("columns", "bytes*"), 3: ("types", "uint32*"), 4: ("rows", "Row*")},
    "Row": {1: ("elements", "Element*")},
    "Element": _values(1),
}


def _payload_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="sparkplug", package="sparkplug")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (field_name, kind) in fields.items():
            label = _Field.LABEL_REPEATED if kind.endswith("*") else _Field.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=number, label=label)
            if (kind := kind.removesuffix("*")) in _SCALARS:
                field.type = getattr(_Field, f"TYPE_{kind.upper()}")
            else:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".sparkplug.{kind}"
            if field_name.endswith("_value"):
                if not message.oneof_decl:
                    message.oneof_decl.add(name="value")
                field.oneof_index = 0
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("sparkplug.Payload"))


Payload = _payload_class()


def parse(content: bytes) -> tuple[Any, int]:
    """With its size, once out of any DEFLATE or gzip envelope of Eclipse Tahu's.

    Raises ValueError.
    """
    try:
        if (payload := Payload.FromString(content)).uuid != b"SPBV1.0_COMPRESSED":
            return payload, len(content)
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
        content = inflater.decompress(payload.body, MAX_PAYLOAD_BYTES)
        if not inflater.eof:
            raise ValueError(
                f"The payload is cut short, or unpacks past {MAX_PAYLOAD_BYTES} bytes."
            )
        return Payload.FromString(content), len(content)
    except (DecodeError, zlib.error):
        raise ValueError("The payload is not Sparkplug B. Check what publishes there.") from None


def rebirth_request(now_ms: int) -> bytes:
    payload = Payload(timestamp=now_ms)
    payload.metrics.add(
        name=REBIRTH.encode(), timestamp=now_ms, datatype=_BOOLEAN, boolean_value=True
    )
    return bytes(payload.SerializeToString())
