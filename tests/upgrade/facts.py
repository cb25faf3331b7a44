"""A public surface as facts, and which changes of them break a program.

A fact has a name, whose words go from the whole to the part, and some traits:

    takes, gives   what a caller may send, and may get: types, or JSON values after `=`
    required       a caller must send it
    always         a caller always gets it
    least, most    bounds on what it takes
    pattern        what text must match
    seen           only an example showed it, so it says nothing where an example has no parts

Any other trait, such as a `default` or a `position`, has to stay as it is.
"""

import json

_WIDER = {"integer": "number"}
_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}


def render(facts):
    lines = (f"{name}\t{_json(traits)}" if traits else name for name, traits in facts.items())
    return "".join(f"{line}\n" for line in sorted(lines))


def parse(text):
    parts = (line.partition("\t") for line in text.splitlines())
    return {name: json.loads(traits or "{}") for name, _, traits in parts}


def breaks(old, new):
    """In words, each change that a program written against `old` could fail on."""
    found = []
    for name, traits in old.items():
        if name in new:
            found += [f"{name}: {change}" for change in _changes(traits, new[name])]
        elif _is_missed(name, traits, new, old):
            found.append(f"{name}: is gone")
    for name, traits in new.items():
        if name not in old and traits.get("required") and _whole(name) in old:
            found.append(f"{name}: is new and required")
    return sorted(found)


def additions(old, new):
    """The names that `new` has more of, given that it breaks nothing."""
    wider = [
        name for name in old.keys() & new if old[name] != new[name] and "seen" not in new[name]
    ]
    fresh = [name for name in new.keys() - old if _is_missed(name, new[name], old, new)]
    return sorted(wider + fresh)


def merged(old, new):
    """`new`, with what examples have shown before."""
    seen = {name: old.get(name, {}) | traits for name, traits in new.items() if "seen" in traits}
    return old | new | seen


def _is_missed(name, traits, there, here):
    """Whether `there` lacks it, and not merely its whole or an example of it."""
    whole = _whole(name)
    if whole in here and whole not in there:
        return False
    if traits.get("seen") and whole in there:
        return not name.endswith(" []") and any(_whole(other) == whole for other in there)
    return True


def _whole(name):
    return name.rpartition(" ")[0]


def _changes(old, new):
    for trait in sorted({*old, *new} - {"seen"}):
        was, now = old.get(trait), new.get(trait)
        if trait == "takes":
            if lost := _beyond(was or ["any"], now or ["any"]):
                yield f"no longer takes {', '.join(lost)}"
        elif trait == "gives":
            if (now or not new.get("seen")) and (gained := _beyond(now or ["any"], was or ["any"])):
                yield f"may now give {', '.join(gained)}"
        elif trait == "required":
            if not was:
                yield "is now required"
        elif trait == "always":
            if not now:
                yield "may now be absent"
        elif trait in ("least", "most"):
            sign = 1 if trait == "least" else -1
            if now is not None and (was is None or sign * now > sign * was):
                yield f"now takes at {trait} {now}"
        elif _json(was) != _json(now) and (now is not None if trait == "pattern" else trait in old):
            yield f"its {trait} was {_json(was)}, and is {_json(now)}"


def _beyond(some, allowed):
    def is_allowed(one):
        kind = _TYPES.get(type(json.loads(one[1:]))) if one.startswith("=") else one
        return {"any", one, kind, _WIDER.get(kind)} & set(allowed)

    return [one for one in some if not is_allowed(one)]


def literal(value):
    """One value, where `takes` and `gives` otherwise name a type."""
    return f"={_json(value)}"


def _json(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
