"""Whether what the boxes say of themselves fits them, and one another."""

from collections.abc import Mapping

from narrows.model.boxes import Box, Filter, Parallel, Python, Sort, Source, Union, has_state
from narrows.model.operators import OperatorInfo


def check_terms(boxes: Mapping[str, Box]) -> None:
    """Each box comes after its inputs. Raises ValueError with the place of a fault."""
    for name, box in boxes.items():
        if fault := _fault_of(box):
            raise ValueError(f"boxes.{name}.{fault}")
        for sender in box.inputs:
            if box.response_time and boxes[sender].transfer.every > box.response_time:
                raise ValueError(
                    f"boxes.{name}.response_time: the micro-batches of {sender!r} may wait longer "
                    "than that, so shorten their `every`"
                )
    if fault := format_fault(boxes, {}):
        raise ValueError(fault)


def format_fault(boxes: Mapping[str, Box], operators: Mapping[str, OperatorInfo]) -> str | None:
    """`operators` is by box. Where either end names no format, there is nothing to compare."""
    given: dict[str, dict[str, str]] = {}
    for name, box in boxes.items():
        takes, gives = box.input_format, box.output_format
        if operator := operators.get(name):
            if gives and operator.output_format not in (None, gives):
                return f"boxes.{name}.output_format: its operator gives {operator.output_format}"
            if operator.input_format and not set(takes) <= set(operator.input_format):
                known = ", ".join(operator.input_format)
                return f"boxes.{name}.input_format: its operator takes only {known}"
            takes, gives = takes or operator.input_format, gives or operator.output_format
        coming = {kind: by for sender in box.inputs for kind, by in given[sender].items()}
        for kind, by in coming.items():
            if takes and kind not in takes:
                return (
                    f"boxes.{name}.input_format: it takes {' or '.join(takes)}, and {by!r} "
                    f"gives {kind}"
                )
        keeps_format = isinstance(box, Filter | Sort | Union)
        given[name] = {gives: name} if gives else coming if keeps_format else {}
    return None


def _fault_of(box: Box) -> str | None:
    if isinstance(box, Source) and box.input_format:
        return "input_format: a source has no input, so give its `output_format`"
    if isinstance(box, Source) and box.replicable is False and box.at:
        return "replicable: a source reads at each of its sites, so leave it out"
    if box.stateful not in (None, has_state(box)) and not isinstance(box, Python):
        return f"stateful: this kind of box has {'' if has_state(box) else 'no '}state"
    if box.replicable is False and isinstance(box, Parallel) and box.parallel > 1:
        return "parallel: a box that is not replicable has one task"
    is_shared_out = box.replicable or (isinstance(box, Parallel) and box.parallel > 1)
    if isinstance(box, Python) and box.stateful and is_shared_out and not box.by:
        return "stateful: copies of it would each see only some rows, so give it `by`"
    return None
