"""A site as its users reach it: by its published port."""

import ssl
from typing import Any

import httpx
import pyarrow as pa

from narrows.formats.problems import read_problem

_ARROW = "application/vnd.apache.arrow.stream"


class Endpoint:
    def __init__(self, url: str, token: str, authority: str) -> None:
        self.http = httpx.Client(
            base_url=url,
            headers={"authorization": f"Bearer {token}"},
            verify=ssl.create_default_context(cadata=authority),
            timeout=120,
            trust_env=False,
        )

    def call(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Raises the site's refusal."""
        answer = self.http.request(method, path, **options)
        if not answer.is_success:
            raise read_problem(answer.status_code, answer.content)
        return answer

    def get(self, path: str) -> Any:
        return self.call("GET", path).json()

    def append(self, stream: str, table: pa.Table) -> None:
        body = pa.BufferOutputStream()
        with pa.ipc.new_stream(body, table.schema) as writer:
            writer.write(table)
        content, headers = body.getvalue().to_pybytes(), {"content-type": _ARROW}
        self.call("POST", f"/v1/streams/{stream}/rows", content=content, headers=headers)

    def query(self, sql: str, *, allow_partial: bool = False) -> pa.Table:
        body = {"sql": sql, "allow_partial": allow_partial}
        answer = self.call("POST", "/v1/query", json=body, headers={"accept": _ARROW})
        return pa.ipc.open_stream(answer.content).read_all()

    def linked(self) -> set[str]:
        return {site["name"] for site in self.get("/v1/sites")["sites"] if site["connected"]}
