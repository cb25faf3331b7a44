"""Finding the variables that a subscription names."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from asyncua import ua
from asyncua.client.client import Client
from asyncua.ua.attribute_ids import AttributeIds
from asyncua.ua.object_ids import ObjectIds
from asyncua.ua.uaerrors import UaError

from narrows.model.errors import BadInput

T = TypeVar("T")

MAX_VARIABLES = 10_000

_MAX_BROWSED = 5 * MAX_VARIABLES
# Small controllers take no more in one request.
_AT_ONCE = 100
_HIERARCHY = ua.NodeId(ua.Int32(ObjectIds.HierarchicalReferences))
_PROPERTY = ua.NodeId(ua.Int32(ObjectIds.HasProperty))
_TOO_MANY = f"It has more than {MAX_VARIABLES} variables. Name smaller folders, or use several."


class Found(NamedTuple):
    variables: dict[str, ua.NodeId]
    """By the names that their rows get."""
    faults: list[str]


def node_id(text: str) -> ua.NodeId:
    try:
        return ua.NodeId.from_string(text.strip())
    except (UaError, ValueError):
        raise BadInput(
            f"{text[:100]!r} is not a node id. Write it as ns=2;s=Press.Speed, ns=2;i=7 or "
            "nsu=URI;s=Press.Speed."
        ) from None


def in_parts(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[at : at + _AT_ONCE] for at in range(0, len(items), _AT_ONCE))


async def read_all(
    client: Client, ids: Sequence[ua.NodeId], attribute: AttributeIds
) -> list[ua.DataValue]:
    parts = [await client.uaclient.read_attributes(list(part), attribute) for part in in_parts(ids)]
    return [value for part in parts for value in part]


async def find(client: Client, wanted: Mapping[str, str]) -> Found:
    """An object, such as a folder, stands for every variable below it."""
    namespaces, found = await client.get_namespace_array(), Found({}, [])
    ids: dict[str, ua.NodeId] = {}
    for name, text in wanted.items():
        if (uri := getattr(given := node_id(text), "NamespaceUri", None)) is None:
            ids[name] = given
        elif uri in namespaces:
            ids[name] = ua.NodeId(given.Identifier, ua.Int16(namespaces.index(uri)))
        else:
            found.faults.append(f"{text} (no such namespace)")
    classes = await read_all(client, list(ids.values()), AttributeIds.NodeClass)
    folders = {}
    for (name, node), kind in zip(ids.items(), classes, strict=True):
        if kind.StatusCode and kind.StatusCode.is_bad():
            found.faults.append(f"{wanted[name]} ({kind.StatusCode.name})")
        elif kind.to_python() == ua.NodeClass.Variable:
            found.variables[name] = node
        else:
            folders[name] = node
    for name, folder in folders.items():
        before = len(found.variables)
        await _browse(client, name, folder, found.variables)
        if len(found.variables) == before:
            found.faults.append(f"{wanted[name]} (no variables below it)")
    return found


async def _browse(
    client: Client, name: str, root: ua.NodeId, variables: dict[str, ua.NodeId]
) -> None:
    """Breadth first, so that a variable with several paths gets its shortest."""
    level, seen = [(name, root)], {root}
    while level:
        below = []
        for part in in_parts(level):
            results = await _children(client, [node for _, node in part])
            for (path, _), children in zip(part, results, strict=True):
                for child in filter(_is_content, children):
                    node = ua.NodeId(child.NodeId.Identifier, child.NodeId.NamespaceIndex)
                    if node in seen:
                        continue
                    seen.add(node)
                    below.append((inner := f"{path}/{child.BrowseName.Name}", node))
                    if child.NodeClass == ua.NodeClass.Variable:
                        # Siblings of different namespaces may have one name.
                        is_taken = variables.get(inner, node) != node
                        variables[f"{inner} {node.to_string()}" if is_taken else inner] = node
            if len(variables) > MAX_VARIABLES or len(seen) > _MAX_BROWSED:
                raise BadInput(_TOO_MANY)
        level = below


async def _children(client: Client, nodes: list[ua.NodeId]) -> list[list[ua.ReferenceDescription]]:
    asking = ua.BrowseParameters()
    asking.NodesToBrowse = [
        ua.BrowseDescription(
            NodeId=node,
            BrowseDirection=ua.BrowseDirection.Forward,
            ReferenceTypeId=_HIERARCHY,
            IncludeSubtypes=True,
            ResultMask=ua.BrowseResultMask.All,
        )
        for node in nodes
    ]
    found: list[tuple[ua.NodeId, list[ua.ReferenceDescription] | None]] = []
    for node, result in zip(nodes, await client.uaclient.browse(asking), strict=True):
        # A server keeps few continuation points, so the others wait until those are used up.
        if result.StatusCode.name == "BadNoContinuationPoints" and len(nodes) > 1:
            found.append((node, None))
            continue
        children = list(result.References or ())
        while result.ContinuationPoint and len(children) <= _MAX_BROWSED:
            onward = ua.BrowseNextParameters(False, [result.ContinuationPoint])
            (result,) = await client.uaclient.browse_next(onward)
            children += result.References or ()
        found.append((node, children))
    return [(await _children(client, [node]))[0] if each is None else each for node, each in found]


def _is_content(reference: ua.ReferenceDescription) -> bool:
    """Properties describe a node, as its unit does, and are not readings."""
    is_instance = reference.NodeClass in (ua.NodeClass.Object, ua.NodeClass.Variable)
    return is_instance and reference.ReferenceTypeId != _PROPERTY
