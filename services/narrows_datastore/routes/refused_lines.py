"""The answer, and the dead letters, for the lines of a body that were refused."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from narrows.formats.line_protocol import Excerpts, ParsedLines
from narrows.model.names import fold
from narrows.model.wording import counted
from narrows_datastore.routes.dead_letters import MAX_CONTENT_BYTES, MAX_LETTERS, Letter
from narrows_datastore.routes.error_forms import RefusedLines
from narrows_datastore.routes.sifting import Fault

_FAULTS_TOLD = 10
_LINES_SHOWN = 100
_SHOWN_BYTES = 200
_MAX_LINES_KEPT = 20_000
_NO_FAULT_NOTED = "Too many lines were refused to note each fault. Send these alone to learn it."
_WITH_THE_REST = "Another line of the body was refused, and accept_partial is false."


@dataclass
class _Pile:
    stream: str
    reason: str | None = None
    texts: list[bytes] = field(default_factory=list)

    def letter(self, otherwise: str, facts: Mapping[str, str]) -> Letter:
        reason, content = self.reason or otherwise, b"\n".join(self.texts)
        return Letter(self.stream, reason, len(self.texts), content, facts, is_text=True)


def account_for(
    body: bytes,
    parsed: ParsedLines,
    faults: Sequence[Fault],
    facts: Mapping[str, str],
    *,
    whole: bool,
) -> tuple[RefusedLines, list[Letter]]:
    """`faults` are those that the store found. With `whole`, no line was stored."""
    excerpts = Excerpts(body, parsed.last_lines)
    told = {int(fault.lines[0]): ("", fault.reason) for fault in faults}
    told |= {error.line: (f", column {error.column}", error.message) for error in parsed.errors}
    first = sorted(told)[:_LINES_SHOWN]
    lines = np.sort(np.concatenate([parsed.refused_lines, *(fault.lines for fault in faults)]))

    count = f"{counted(len(lines), 'line')} refused"
    head = (
        f"{count}, so none stored." if whole else f"partial write: {count}, and any others stored."
    )
    detail = [head, *(f"line {n}{told[n][0]}: {told[n][1]}" for n in first[:_FAULTS_TOLD])]
    shown = [
        (n, told[n][1], excerpts.text(n)[:_SHOWN_BYTES].decode(errors="replace")) for n in first
    ]
    if whole:
        lines = np.unique(np.concatenate([lines, *(one.lines for one in parsed.batches)]))
    reasons = {line: reason for line, (_, reason) in told.items()}
    otherwise = _WITH_THE_REST if whole else _NO_FAULT_NOTED

    piles, size, kept = dict[str, _Pile](), 0, 0
    for line in lines[:_MAX_LINES_KEPT].tolist():
        text, stream = excerpts.text(line), excerpts.measurement(line)
        size += len(text) + 1
        is_full = len(piles) == MAX_LETTERS - 1 and fold(stream) not in piles
        if is_full or (kept and size > MAX_CONTENT_BYTES):
            break
        pile = piles.setdefault(fold(stream), _Pile(stream))
        pile.reason = pile.reason or reasons.get(line)
        pile.texts.append(text)
        kept += 1
    letters = [pile.letter(otherwise, facts) for pile in piles.values()]
    if kept < len(lines):
        letters.append(Letter.for_the_rest(len(lines) - kept))
    return RefusedLines("\n".join(detail), shown, whole=whole), letters
