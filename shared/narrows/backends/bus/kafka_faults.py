"""What a failure of Kafka means to an operator."""

import ssl

from aiokafka import errors

from narrows.model.errors import Unavailable

_LISTENER = "Check that it runs, and that kafka_tls and kafka_username fit this port."

# The first row that fits is used. A row without a cause takes the error's own words.
_FAULTS: list[tuple[type[Exception] | tuple[type[Exception], ...], str | None, str]] = [
    (TimeoutError, "no answer in {deadline_s:g} s", "Check that it runs and is not overloaded."),
    (
        ssl.SSLCertVerificationError,
        None,
        "Set tls_ca to the authority of its certificate, and use a name that the certificate has.",
    ),
    (ssl.SSLError, None, _LISTENER),
    ((errors.KafkaConnectionError, ConnectionResetError), "it closed the connection", _LISTENER),
    (ConnectionRefusedError, "nothing listens there", "Check that it runs, and kafka_brokers."),
    (OSError, None, "Check the network, and kafka_brokers."),
    (
        errors.SaslAuthenticationFailed,
        "it refused the user or the password",
        "Check kafka_username, kafka_password and kafka_sasl.",
    ),
    (
        errors.UnsupportedSaslMechanismError,
        "it does not offer this SASL mechanism",
        "Set kafka_sasl to one that it has enabled.",
    ),
    (
        errors.IllegalSaslStateError,
        "this port takes no SASL",
        "Unset kafka_username, or name its SASL port in kafka_brokers.",
    ),
    (
        (errors.TopicAuthorizationFailedError, errors.ClusterAuthorizationFailedError),
        "it denies access to {topic}",
        "Give this user ACLs to Read, Write and Create the site's topics.",
    ),
    (
        errors.MessageSizeTooLargeError,
        "{topic} refuses a record for its size",
        "Raise the topic's max.message.bytes to Kafka's default of 1048588.",
    ),
    (errors.InvalidTopicError, "it refuses the name {topic}", "Set another kafka_prefix."),
    (Exception, None, "See its log, and the state of {topic}."),
]


def explain(
    error: Exception, address: str, topic: str, listed: bool, deadline_s: float
) -> Unavailable:
    """`listed` says whether the operator gave `address`, or a broker did."""
    cause, remedy = next(row[1:] for row in _FAULTS if isinstance(error, row[0]))
    facts = {"topic": topic, "deadline_s": deadline_s}
    cause = cause.format(**facts) if cause else (str(error).rstrip(".: ") or repr(error))
    remedy = remedy.format(**facts)
    if not listed and isinstance(error, OSError):
        remedy += " This address comes from its advertised.listeners."
    return Unavailable(f"Cannot use Kafka at {address}: {cause}. {remedy}")
