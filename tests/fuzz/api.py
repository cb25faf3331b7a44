"""Runs Schemathesis against a real site, and prints a report in JSON. `test_api` starts it.

Generated requests seldom name anything that exists, so each is followed by a valid request that
has been given one generated or odd value.
"""

import json
import re
import subprocess
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from random import Random
from urllib.parse import quote

import click
import hypothesis
import psutil
import requests
import schemathesis
from schemathesis import GenerationMode

from narrows.formats.ipc import ARROW_STREAM
from narrows.formats.problems import PROBLEM_JSON
from narrows_datastore.routes.error_forms import ERROR_FORMS
from narrows_loadgen.fleet import Fleet
from tests.fuzz.examples import BEFORE, EXAMPLES, FURNISHING, MODELS, PARAMETERS, SITE, Example
from tests.fuzz.mutation import ODD_VALUES, mutated, with_odd_value

_TOKEN = "t" * 40
_WITHIN_S = 60
_RUNS_CODE = re.compile(rb'"(python|image)": ')
_STARTS_A_PROCESS = {"POST /v1/tail", "PUT /v1/pipelines/{name}"}
_MAX_SITE_BYTES = 2**30


class Caller:
    def __init__(self, site):
        self.statuses, self.faults = defaultdict(Counter), {}
        self._site, self._http = site, requests.Session()
        self._http.trust_env = False

    def send(self, operation, values, body=None, media=None):
        """`values` are those of its parameters, wherever each belongs."""
        path, query, headers = operation.path, {}, {"authorization": f"Bearer {_TOKEN}"}
        for parameter in operation.definition.raw.get("parameters", ()):
            if (name := parameter["name"]) not in values:
                continue
            value = values[name]
            if parameter["in"] == "path":
                path = path.replace(f"{{{name}}}", quote(_bytes(value), "").replace(".", "%2E"))
            elif parameter["in"] == "header":
                headers[name] = quote(_bytes(value), '*"')
            else:
                query[name] = list(map(_bytes, value if isinstance(value, list) else [value]))
        # A long poll would be within its rights to outlast the test.
        with suppress(LookupError, ValueError):
            if 0 < float(query["wait_s"][-1]) <= 3600:
                query["wait_s"] = "0.01"
        if media:
            headers["content-type"] = media
            body = body if isinstance(body, bytes) else json.dumps(body, default=repr).encode()
        if body and _RUNS_CODE.search(body):
            return False
        asked = f"{path[:200]} {str(query)[:300]} {body!r:.1500}"
        try:
            with self._http.request(
                operation.method,
                self._site.url + path,
                params=query,
                headers=headers,
                data=body,
                stream=True,
                timeout=_WITHIN_S,
                allow_redirects=False,
            ) as answer:
                self.statuses[operation.label][answer.status_code] += 1
                is_endless = "text/event-stream" in answer.headers.get("content-type", "")
                if not is_endless and (fault := _fault_of(operation, answer)):
                    self.faults.setdefault(f"{operation.label}: {fault}", asked)
                return answer.ok
        except requests.RequestException as error:
            self.faults.setdefault(f"{operation.label}: {type(error).__name__}", asked)
            return False

    def send_example(self, operation, example):
        values = _required(operation) | example.parameters
        return self.send(operation, values, example.body, example.body and example.media)


def _bytes(value):
    return (value if isinstance(value, str) else json.dumps(value, default=repr)).encode(
        errors="surrogatepass"
    )


def _required(operation):
    parameters = operation.definition.raw.get("parameters", ())
    return {one["name"]: PARAMETERS[one["name"]] for one in parameters if one.get("required")}


def _fault_of(operation, answer):
    status, content = answer.status_code, answer.content
    if status >= 500 and not (status == 503 and _may_be_unavailable(answer)):
        return f"{status} {content[:150]}"
    if status >= 400 and operation.path not in ERROR_FORMS:
        is_problem = answer.headers.get("content-type") == PROBLEM_JSON
        if not (is_problem and answer.json()["status"] == status and answer.json()["detail"]):
            return f"{status} is no problem detail"
    elif status >= 400 and not content.strip():
        return f"{status} gives no reason"
    try:
        operation.validate_response(answer, case=operation.Case(path_parameters=PARAMETERS))
    except (AssertionError, schemathesis.errors.FailureGroup) as failure:
        return f"{status} is not as documented: {str(failure)[:200]}"
    return None


def _may_be_unavailable(answer):
    """Nothing is overloaded here, but a site that has been invited is out of reach."""
    return "retry-after" in answer.headers and b"park" in answer.content


def _generated(operation, seed, count):
    found = []
    for mode in GenerationMode:

        @hypothesis.seed(seed)
        @hypothesis.settings(
            max_examples=count,
            database=None,
            deadline=None,
            phases=[hypothesis.Phase.generate],
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(operation.as_strategy(mode))
        def collect(case):
            found.append(case)

        # Some operations have nothing that could be wrong.
        with suppress(hypothesis.errors.Unsatisfiable):
            collect()
    return found


def _fuzz(operation, caller, seed, count, restore):
    draw = Random(f"{operation.label} {seed}")
    examples = EXAMPLES.get(operation.label, [Example()])
    names = [one["name"] for one in operation.definition.raw.get("parameters", ())]
    for example in examples:
        restore(caller.send_example(operation, example))
    for case in _generated(operation, seed, count) if names or examples[0].body else ():
        values = {**(case.query or {}), **(case.headers or {}), **(case.path_parameters or {})}
        has_body = case.media_type and isinstance(case.body, dict | list | str | bytes | int)
        generated = case.body if has_body else None
        restore(caller.send(operation, values, generated, has_body and case.media_type))
        for _ in range(3 if count > 1 else operation.label not in _STARTS_A_PROCESS):
            body, media, given = draw.choice(examples)
            valid = _required(operation) | given
            if names and (body is None or draw.random() < 0.3):
                name = draw.choice(names)
                is_generated = name in values and draw.random() < 0.4
                valid[name] = values[name] if is_generated else draw.choice(ODD_VALUES)
            else:
                body = _changed(body, generated, draw)
            restore(caller.send(operation, valid, body, None if body is None else media))


def _changed(body, generated, draw):
    if isinstance(body, bytes):
        return mutated(body, draw)
    if isinstance(body, dict) and isinstance(generated, dict) and generated and draw.random() < 0.4:
        return body | dict([draw.choice(list(generated.items()))])
    return with_odd_value(body, draw)


def _operations(site):
    # Any bytes will do, which is what Schemathesis makes for that type.
    binary = ["application/x-protobuf", ARROW_STREAM, "application/vnd.apache.parquet"]
    schemathesis.serializer.alias([*binary, "application/x-ndjson"], "application/octet-stream")
    document = site.http.get(f"{site.url}/openapi.json").json()
    for label, model in MODELS.items():
        method, path = label.split()
        body = model.model_json_schema(ref_template="#/components/schemas/Read{model}")
        named = {f"Read{name}": one for name, one in body.pop("$defs", {}).items()}
        document["components"]["schemas"] |= named
        content = {"application/json": {"schema": body}}
        document["paths"][path][method.lower()]["requestBody"] = {
            "required": True,
            "content": content,
        }
    for operation in document["paths"]["/query"].values():
        operation["parameters"] = [{"name": "q", "in": "query", "schema": {"type": "string"}}]
    schema = schemathesis.openapi.from_dict(document)
    return {one.label: one for one in (found.ok() for found in schema.get_all_operations())}


def _isolate():
    """Generated resources hold addresses, which the site dials."""
    if any(interface.isup for interface in psutil.net_if_stats().values()):
        raise click.UsageError("Run this in a new network namespace, as test_api does.")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


@click.command()
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--seeds", default=1)
@click.option("--cases", default=2, help="For each operation and seed, valid and invalid each.")
@click.option("--only", default="", help="A pattern for operations, such as ^PUT.")
def main(folder, seeds, cases, only):
    _isolate()
    with Fleet(folder) as fleet:
        site = fleet.start(SITE, token=_TOKEN)
        caller, operations = Caller(site), _operations(site)

        def furnish(labels):
            for label in labels:
                caller.send_example(operations[label], EXAMPLES.get(label, [Example()])[0])

        furnish(FURNISHING)
        for seed in range(seeds):
            for label, operation in operations.items():
                if not re.search(only, label):
                    continue
                makers = [one for one in FURNISHING if operation.path in one]

                def restore(succeeded, operation=operation, makers=makers):
                    if succeeded and operation.method.upper() == "DELETE":
                        furnish(makers)

                furnish(BEFORE.get(label, ()))
                _fuzz(operation, caller, seed, cases, restore)

        held = psutil.Process(site.pid_of("datastore")).memory_info().rss
        if held > _MAX_SITE_BYTES:
            caller.faults["memory"] = held
        site.wait_ready()
        site.client.query("SELECT count(*) FROM pumps")
        tracebacks = [line[-1500:] for line in site.log().splitlines() if "Traceback" in line]
    report = {"statuses": caller.statuses, "faults": caller.faults, "tracebacks": tracebacks}
    print(json.dumps(report | {"operations": list(operations), "site_bytes": held}))


if __name__ == "__main__":
    main()
