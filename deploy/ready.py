"""The image's health check: exits with 0 if the site in this container answers /readyz."""

import os
import ssl
import sys
from http.client import HTTPConnection, HTTPSConnection


def connect(port: int) -> HTTPConnection:
    if not os.environ.get("NARROWS_TLS_CERT"):
        return HTTPConnection("127.0.0.1", port)
    # The certificate need not name the loopback address, and no secret is sent.
    unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    unverified.check_hostname = False
    unverified.verify_mode = ssl.CERT_NONE
    return HTTPSConnection("127.0.0.1", port, context=unverified)


if __name__ == "__main__":
    site = connect(int(os.environ["NARROWS_LISTEN"].rpartition(":")[2]))
    try:
        site.request("GET", "/readyz")
        status = site.getresponse().status
    except OSError as error:
        sys.exit(f"The site does not answer: {error}")
    sys.exit(0 if status == 200 else f"/readyz answers {status}")
