"""A run's figures and findings."""

import math
from collections import Counter
from dataclasses import asdict
from typing import Any

from narrows_loadgen.faults.checker import answered_during_faults, check
from narrows_loadgen.faults.history import History

_SHOWN = 20


def summarise(history: History) -> dict[str, Any]:
    findings = check(history)
    writes = [write for write in history.writes if write.acknowledged_s < math.inf]
    partial = sum(bool(answer.missing) for answer in history.answers)
    return {
        "passed": not findings,
        "elapsed_s": round(max((answer.ended_s for answer in history.answers), default=0)),
        "faults": len(history.injections),
        "faults_by_kind": dict(sorted(Counter(one.kind for one in history.injections).items())),
        "writes": len(writes),
        "rows": sum(len(write.rows) for write in writes),
        "writes_sent_again": sum(write.attempts > 1 for write in writes),
        "whole_answers": len(history.answers) - partial,
        "partial_answers": partial,
        "answers_during_faults": answered_during_faults(history),
        "refusals_by_status": dict(sorted(Counter(one.status for one in history.refusals).items())),
        "replica_rows": history.replica_rows,
        "findings_by_kind": dict(Counter(finding.kind for finding in findings)),
        "findings": [asdict(finding) for finding in findings[:_SHOWN]],
    }


def text(report: dict[str, Any]) -> str:
    lines = []
    for name, value in report.items():
        if isinstance(value, dict):
            value = ", ".join(f"{key}: {each}" for key, each in value.items())
        if name not in ("passed", "findings") and value not in ("", None):
            lines.append(f"{name.replace('_', ' ').capitalize():<23}{value}")
    lines += ["{at_s:7.1f} s  {kind}: {detail}".format(**one) for one in report["findings"]]
    return "\n".join([*lines, "Passed." if report["passed"] else "FAILED."])
