"""The parts of the public surface that the code declares, by their files in the snapshot."""

import inspect
import re
import types
import typing
from importlib import import_module
from importlib.metadata import entry_points

import click
from pydantic_core import to_jsonable_python

from narrows.cli import main
from narrows.client import Answer, Stats
from narrows.model import boxes, control, joining
from narrows.model.fleet import Selector
from narrows.runtime.settings import Settings
from narrows_manager.kinds import KINDS
from tests.upgrade.facts import literal
from tests.upgrade.schemas import of_schema

PUBLIC_MODULES = ("narrows.client", "narrows.algorithms.summaries.aggregator")

_MADE_BY_NARROWS = (Answer, Stats)

# Routes read these by hand, so the OpenAPI document lacks them.
_BODIES = {
    "command": control.Command,
    "override": control.Override,
    "invitation": joining.Invite,
    "join": joining.Join,
    "rotation": Selector,
}


def declared():
    return {
        "cli": of_command("narrows", main),
        "settings": _settings(),
        "specs": _specs(),
        "python": _python(),
    }


def _settings():
    facts = of_schema("setting", Settings.model_json_schema())
    return _with_made_defaults(facts, "setting", Settings)


def _specs():
    """Kinds that only narrows writes are its own affair."""
    models = {f"kind:{n}": k.spec for n, k in KINDS.items() if not k.set_by or n == "fleet-plan"}
    models |= {f"box:{name}": box for name, box in boxes.KINDS.items()}
    models |= {f"body:{name}": body for name, body in _BODIES.items()}
    facts = {}
    for name, model in models.items():
        facts |= _with_made_defaults(of_schema(name, model.model_json_schema()), name, model)
    return {name: traits for name, traits in facts.items() if "kind:pipeline boxes * " not in name}


def _with_made_defaults(facts, name, model):
    """A schema leaves out the defaults that a factory makes."""
    for key, field in model.model_fields.items():
        if field.default_factory and (member := f"{name} {field.alias or key}") in facts:
            facts[member]["default"] = to_jsonable_python(field.default_factory())
    return facts


def of_command(name, command):
    facts = {name: {}}
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for parameter in command.params:
        traits = _parameter(parameter)
        if parameter in arguments:
            facts[f"{name} <{arguments.index(parameter) + 1}>"] = traits
        else:
            facts |= {
                f"{name} {flag}": traits for flag in parameter.opts + parameter.secondary_opts
            }
    if isinstance(command, click.Group):
        context = click.Context(command)
        for each in command.list_commands(context):
            facts |= of_command(f"{name} {each}", command.get_command(context, each))
    return facts


def _parameter(parameter):
    info = parameter.to_info_dict()
    kind = info["type"]
    if info.get("is_flag"):
        takes = ["nothing"]
    elif "choices" in kind:
        takes = [literal(str(each)) for each in kind["choices"]]
    else:
        one = {"integer": "integer", "float": "number"}.get(kind["name"].split()[0], "string")
        takes = [one if info["nargs"] < 2 else f"{info['nargs']} of {one}"]
    takes += ["several"] if info["multiple"] or info["nargs"] == -1 else []
    traits = {
        "takes": sorted(takes),
        "required": info["required"] or None,
        "least": kind.get("min"),
        "most": kind.get("max"),
        "variable": info["envvar"],
    }
    traits = {trait: value for trait, value in traits.items() if value is not None}
    if not info["required"] and not callable(default := info["default"]):
        traits["default"] = to_jsonable_python(default, fallback=str)
    return traits


def _python():
    facts = {}
    for module in map(import_module, PUBLIC_MODULES):
        for name in module.__all__:
            facts |= _object(f"{module.__name__}.{name}", getattr(module, name))
    for group, methods in (("aggregators", ["query"]), ("operators", [])):
        for point in entry_points(group=f"narrows.{group}"):
            if point.dist.name == "narrows":
                name, kind = f"narrows.{group}:{point.name}", point.load()
                facts |= of_function(name, kind, gives=False)
                for method in methods:
                    facts |= of_function(f"{name} .{method}", getattr(kind, method))
    return facts


def _object(name, thing):
    if not inspect.isclass(thing):
        return of_function(name, thing)
    ours = [base for base in thing.__mro__ if base.__module__.startswith("narrows")]
    facts = {name: {}}
    if any("__init__" in vars(base) for base in ours) and thing not in _MADE_BY_NARROWS:
        facts = of_function(name, thing.__init__, gives=False)
    if issubclass(thing, Exception | dict):
        facts |= {f"{name} is:{base.__name__}": {} for base in thing.__mro__[1:-1]}
    for base in reversed(ours):
        for member, annotation in inspect.get_annotations(base).items():
            if _is_public(member):
                facts[f"{name} .{member}"] = {"gives": _types(annotation)}
        for member, value in vars(base).items():
            if isinstance(value, property) and _is_public(member):
                returned = inspect.signature(value.fget).return_annotation
                facts[f"{name} .{member}"] = {"gives": _types(returned)}
            elif inspect.isfunction(value) and _is_public(member):
                facts |= of_function(f"{name} .{member}", value)
            if member == "__init__":
                for attribute in re.findall(r"self\.([a-z]\w*)(?::.*)? = ", _source(value)):
                    facts.setdefault(f"{name} .{attribute}", {})
    # A subclass that is written against an earlier release lacks a new abstract member.
    for member in getattr(thing, "__abstractmethods__", ()):
        facts[f"{name} .{member}"]["required"] = True
    return facts


def _source(function):
    try:
        return inspect.getsource(function)
    except OSError:  # A dataclass has made it.
        return ""


def _is_public(member):
    return not member.startswith("_") or member in ("__enter__", "__exit__", "__len__")


def of_function(name, function, *, gives=True):
    signature = inspect.signature(function)
    facts = {name: {"gives": _types(signature.return_annotation)} if gives else {}}
    parameters = [each for each in signature.parameters.values() if each.name != "self"]
    for position, each in enumerate(parameters, 1):
        if typing.get_origin(each.annotation) is typing.Unpack:
            keywords = typing.get_type_hints(*typing.get_args(each.annotation))
            facts |= {f"{name} ({key})": {"takes": _types(one)} for key, one in keywords.items()}
            continue
        traits = {"takes": _types(each.annotation)}
        label = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind)
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            traits["position"] = position
        if each.default is not each.empty:
            traits["default"] = to_jsonable_python(each.default)
        elif not label:
            traits["required"] = True
        by_position = each.kind == each.POSITIONAL_ONLY
        facts[f"{name} ({label or (position if by_position else each.name)})"] = traits
    return facts


def _types(annotation):
    """Without their parameters, whose spelling differs between versions of Python."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation in (typing.Any, object, inspect.Signature.empty):
        return ["any"]
    if origin in (typing.Union, types.UnionType, typing.ClassVar):
        return sorted({one for each in arguments for one in _types(each)})
    if origin is typing.Literal:
        return sorted(map(literal, arguments))
    if text := getattr(annotation, "__forward_arg__", isinstance(annotation, str) and annotation):
        return sorted(each.strip() for each in text.split("|"))
    if annotation in (None, types.NoneType):
        return ["null"]
    plain = {str: "string", int: "integer", float: "number", bool: "boolean"}
    return [plain.get(annotation) or (origin or annotation).__name__]
