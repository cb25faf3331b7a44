"""Facts from JSON Schema, from OpenAPI and from examples of JSON."""

import math

from tests.upgrade.facts import literal

_BOUNDS = {
    "least": (min, ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")),
    "most": (max, ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")),
}
_TYPES = {str: "string", int: "number", float: "number", bool: "boolean", list: "array"}


def of_schema(name, schema, root=None, *, sent=True, within=()):
    """`sent` is for what a caller sends, and `root` is what references point into."""
    root = root or schema
    branches = list(_branches(schema, root, within))
    within = (*within, *(ref for ref, _ in branches if ref))
    forms = [form for _, form in branches]
    traits = {}
    if "any" not in (types := sorted({one for form in forms for one in _types(form)})):
        traits["takes" if sent else "gives"] = types
    if sent:
        traits |= _limits(forms)
        if "default" in schema:
            traits["default"] = schema["default"]
    facts = {name: traits}

    objects = [form for form in forms if "properties" in form]
    members = {key for form in objects for key in form["properties"]}
    parts = {key: [form["properties"].get(key) for form in objects] for key in members}
    parts["[]"] = [
        one for form in forms for one in [form.get("items"), *form.get("prefixItems", ())]
    ]
    parts["*"] = [
        one
        for form in forms
        for one in [form.get("additionalProperties"), *form.get("patternProperties", {}).values()]
    ]
    for key, choices in parts.items():
        if choices := [each for each in choices if each and each is not True]:
            part = choices[0] if len(choices) == 1 else {"anyOf": choices}
            facts |= of_schema(f"{name} {key}", part, root, sent=sent, within=within)
            if key in members and all(key in form.get("required", ()) for form in objects):
                facts[f"{name} {key}"]["required" if sent else "always"] = True
    return facts


def _branches(schema, root, within, ref=None):
    if pointer := schema.get("$ref"):
        if pointer in within:
            yield None, {}
            return
        target = root
        for step in pointer.split("/")[1:]:
            target = target[step]
        yield from _branches(target, root, (*within, pointer), pointer)
    elif choices := schema.get("anyOf") or schema.get("oneOf"):
        for choice in choices:
            yield from _branches(choice, root, within, ref)
    else:
        yield ref, schema


def _types(form):
    if "enum" in form or "const" in form:
        return map(literal, form.get("enum") or [form["const"]])
    kind = form.get("type", "any")
    return kind if isinstance(kind, list) else [kind]


def _limits(forms):
    limits = {}
    for trait, (loosest, keys) in _BOUNDS.items():
        stated = [_bound(key, form[key]) for form in forms for key in keys if key in form]
        limits |= {trait: loosest(stated)} if stated else {}
    patterns = sorted({form["pattern"] for form in forms if "pattern" in form})
    return limits | ({"pattern": "|".join(patterns)} if patterns else {})


def _bound(key, value):
    inward = {"exclusiveMinimum": math.inf, "exclusiveMaximum": -math.inf}.get(key)
    return math.nextafter(value, inward) if inward else value


def of_openapi(document, without_body=()):
    """Errors are left to examples, since every route has the same."""
    facts = {}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()}:{path}"
            scopes = {s for one in operation["security"] for each in one.values() for s in each}
            facts[route] = {}
            facts[f"{route} scope"] = {"takes": sorted(scopes)} if scopes else {}
            for given in operation.get("parameters", ()):
                name = f"{route} {given['in']}:{given['name']}"
                facts |= of_schema(name, given.get("schema", {}), document)
                facts[name] |= {"required": True} if given.get("required") else {}
            if body := operation.get("requestBody"):
                facts[f"{route} body"] = {"required": True} if body.get("required") else {}
                if route not in without_body:
                    facts |= _content(f"{route} body", body, document, sent=True)
            for status, answer in operation["responses"].items():
                if status.startswith("2"):
                    facts[f"{route} {status}"] = {}
                    facts |= _content(f"{route} {status}", answer, document, sent=False)
    return facts


def _content(name, message, document, *, sent):
    facts = {}
    for media, content in message.get("content", {}).items():
        schema = content.get("schema") or {}
        root = document | {"$defs": schema.get("$defs", {})}
        facts |= of_schema(f"{name} {media.removeprefix('application/')}", schema, root, sent=sent)
    return facts


def of_examples(name, values, keyed=(), opaque=()):
    """The members `keyed` have data as their keys, and those `opaque` are not looked into."""
    types = sorted({_TYPES.get(type(each), "object") for each in values if each is not None})
    facts = {name: {"seen": True} | ({"gives": types} if types else {})}
    member, parts = name.rpartition(" ")[2], {}
    for value in () if member in opaque else values:
        if isinstance(value, list):
            parts.setdefault("[]", []).extend(value)
        elif isinstance(value, dict):
            for key, part in value.items():
                parts.setdefault("[]" if member in keyed else key, []).append(part)
    for key, examples in parts.items():
        facts |= of_examples(f"{name} {key}", examples, keyed, opaque) if examples else {}
    return facts
