"""Runs a query's window functions at the sites, if each stays within one site.

They become columns of a derived table, and QUALIFY becomes a filter on it.
"""

from dataclasses import replace

from narrows.backends.sql import syntax
from narrows.backends.sql.syntax import Node, is_a, is_query, walk
from narrows.model.names import SITE
from narrows_datastore.sql.derived import Derivations, sees_other_columns
from narrows_datastore.sql.guard import is_window_call
from narrows_datastore.sql.rules.filters import push_filters, pushed_condition
from narrows_datastore.sql.rules.grouping import aggregates, may_name_an_alias
from narrows_datastore.sql.rules.pruning import only_site
from narrows_datastore.sql.scan import Scan, is_portable
from narrows_datastore.steps import Windows


def push_windows(scan: Scan, derivations: Derivations) -> bool:
    """Says whether it did. If not, it has changed nothing."""
    query = scan.select
    if query is None or scan.path or scan.opaque or scan.sampled:
        return False
    windows = [node for node in walk(syntax.outputs(query), is_query) if is_a(node, "WINDOW")]
    if not windows or aggregates(scan, query) or sees_other_columns(scan, query):
        return False
    filters = [pushed_condition(scan, part) for part in syntax.conjuncts(query["where_clause"])]
    if not all(filters):
        return False
    draft = replace(scan, reads=set(scan.reads))
    confined = only_site([*scan.filters, *filter(None, filters)]) is not None
    listed = {id(node) for node in walk(query["select_list"])}
    texts = []
    for window in windows:
        pushed = _pushed(scan, window)
        if pushed is None or (id(window) not in listed and may_name_an_alias(query, window)):
            return False
        if not (confined or syntax.column(SITE) in pushed["partitions"]):
            return False
        texts.append(draft.sql(pushed))
    if not all(map(is_portable, draft.types(texts, draft.reads))):
        return False

    push_filters([draft])
    names = {text: derivations.name(number) for number, text in enumerate(texts)}
    syntax.keep_names(scan.db, query, lambda node: is_a(node, "WINDOW"))
    for window, text in zip(windows, texts, strict=True):
        syntax.become(window, syntax.column(names[text]))
    for item in query["select_list"]:
        if is_a(item, "STAR"):
            item["exclude_list"] += names.values()
    query.update(where_clause=query["qualify"], qualify=None)
    step = Windows(kind="windows", calls={name: text for text, name in names.items()})
    derivations.add(scan.node, step, [draft], {name: name for name in step.calls})
    return True


def _pushed(scan: Scan, window: Node) -> Node | None:
    window = scan.without_aliases(window)
    return scan.over_own_columns(window) if is_window_call(window, scan.functions) else None
