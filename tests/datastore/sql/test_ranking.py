"""Which queries the planner makes a top-k of, and that the leading groups are enough for those."""

from dataclasses import replace

import pytest

from narrows.algorithms.topk.rows import leading
from narrows.formats.wire import decode_table
from narrows.model.errors import BadInput
from narrows.model.topk import Opening
from narrows_datastore import jobs
from narrows_datastore.fragment import State

FROM = "FROM events GROUP BY 1"
RANKED = {
    f"SELECT id, sum(v) {FROM} ORDER BY 2 DESC, 1 LIMIT 3": 3,
    f"SELECT id, count(*) {FROM} ORDER BY 2 DESC, 1 DESC LIMIT 3 OFFSET 4": 7,
    f"SELECT id % 7 AS m, count(v) AS c {FROM} ORDER BY c DESC NULLS LAST, m LIMIT 2": 2,
    f"SELECT id {FROM} ORDER BY sum(n) DESC, id LIMIT 5": 5,
    f"SELECT id, sum(n) AS n {FROM} ORDER BY sum(n) DESC, id LIMIT 5": 5,
    f"SELECT id, -count(v) AS v {FROM} ORDER BY count(v) DESC, id LIMIT 5": 5,
    f"SELECT id, round(sum(n) / 10, 1) AS tenth {FROM} ORDER BY sum(n) DESC, 1 LIMIT 5": 5,
    f"SELECT id, count(*) FILTER (WHERE ok) {FROM} ORDER BY 2 DESC, 1 LIMIT 5": 5,
    f"SELECT id, count_if(v > 0) {FROM} ORDER BY 2 DESC, 1 LIMIT 10000": 10_000,
    "SELECT count(*), line, machine FROM events WHERE n > 0 GROUP BY ALL "
    "ORDER BY 1 DESC, 2, 3 LIMIT 4": 4,
    "SELECT CAST(time AS DATE), ok, _site, sum(abs(n)) FROM events GROUP BY ALL "
    "ORDER BY 4 DESC, 1, 2, 3 LIMIT 4": 4,
    f"WITH top AS (SELECT id, sum(n) AS s {FROM} ORDER BY s DESC, id LIMIT 6) "
    "SELECT count(*), min(s) FROM top WHERE id > 3": 6,
}
PLAIN = [
    f"SELECT id, sum(v) {FROM} ORDER BY 2 LIMIT 3",
    f"SELECT id, sum(v) {FROM} ORDER BY 2 DESC NULLS FIRST LIMIT 3",
    f"SELECT id, sum(v) {FROM} ORDER BY 1 DESC, 2 DESC LIMIT 3",
    f"SELECT id, sum(v) {FROM} ORDER BY 2 DESC",
    f"SELECT id, sum(v) {FROM} ORDER BY 2 DESC LIMIT 10001",
    f"SELECT id, sum(v) {FROM} ORDER BY 2 DESC LIMIT 10%",
    f"SELECT id, sum(v) {FROM} ORDER BY 2 DESC LIMIT 0",
    f"SELECT id, sum(v) {FROM} ORDER BY ALL DESC LIMIT 3",
    f"SELECT id, -sum(v) {FROM} ORDER BY 2 DESC LIMIT 3",
    f"SELECT id, -sum(v) AS v {FROM} ORDER BY v DESC LIMIT 3",
    f"SELECT id, max(v) {FROM} ORDER BY 2 DESC LIMIT 3",
    f"SELECT id, avg(v) {FROM} ORDER BY 2 DESC LIMIT 3",
    f"SELECT id, sum(v), count(*) {FROM} ORDER BY 2 DESC LIMIT 3",
    f"SELECT id, sum(v) {FROM} ORDER BY 2 DESC, count(*) LIMIT 3",
    f"SELECT id, count(DISTINCT n) {FROM} ORDER BY 2 DESC LIMIT 3",
    f"SELECT id, sum(v), count(DISTINCT n) {FROM} ORDER BY 2 DESC LIMIT 3",
    f"SELECT id, sum(v) {FROM} HAVING sum(v) < 100 ORDER BY 2 DESC LIMIT 3",
    f"SELECT id, sum(v), sum(v) / sum(sum(v)) OVER () {FROM} ORDER BY 2 DESC LIMIT 3",
    f"SELECT id, sum(v), unnest(range(id % 2)) {FROM} ORDER BY 2 DESC LIMIT 3",
    f"SELECT id, sum(v) {FROM} QUALIFY rank() OVER (ORDER BY id) > 5 ORDER BY 2 DESC LIMIT 3",
    "SELECT DISTINCT count(*) FROM events GROUP BY id ORDER BY 1 DESC LIMIT 3",
    "SELECT id, sum(v) FROM events GROUP BY ROLLUP (id) ORDER BY 2 DESC LIMIT 3",
    "SELECT sum(v) FROM events ORDER BY 1 DESC LIMIT 3",
    f"SELECT note COLLATE NOCASE, count(*) {FROM} ORDER BY 2 DESC LIMIT 3",
    f"SELECT time - TIMESTAMPTZ '2020-01-01', count(*) {FROM} ORDER BY 2 DESC LIMIT 3",
    "SELECT e.id, sum(e.v) FROM events e JOIN readings r USING (machine) GROUP BY 1 "
    "ORDER BY 2 DESC LIMIT 3",
    "SELECT id, sum(v) FROM events WHERE n > (SELECT avg(n) FROM readings) GROUP BY 1 "
    "ORDER BY 2 DESC LIMIT 3",
]


@pytest.fixture
def ranking(sites, monkeypatch):
    """The final step gets only the leading groups, as it does from the topk service."""
    do = sites.worker.do

    def narrowed(one):
        if not one.fragment.ranking:
            return one
        totals = decode_table(do(jobs.RunFragment(plain(one), 2**26)).payload)
        return jobs.Input(
            one.fragment, payloads=(totals.take(leading(totals, one.fragment.ranking.k)),)
        )

    def plain(one):
        return replace(one, fragment=one.fragment.unranked())

    def doing(job):
        match job:
            case jobs.MakePlan():
                job = replace(job, opening=Opening(k=1))
            case jobs.RunFragment():
                job = replace(job, input=plain(job.input))
            case jobs.RunFinal():
                job = replace(job, inputs=tuple(map(narrowed, job.inputs)))
        return do(job)

    monkeypatch.setattr(sites.worker, "do", doing)
    return sites


@pytest.mark.parametrize("sql", RANKED)
def test_the_leading_groups_give_the_whole_answer(ranking, oracle, sql):
    (fragment,) = ranking.plan(sql).fragments
    assert fragment.ranking.k == RANKED[sql]
    oracle.check(f"{sql} -- ordered", ranking.query(sql))


@pytest.mark.parametrize("sql", PLAIN)
def test_other_queries_get_every_group(ranking, sql):
    assert not any(fragment.ranking for fragment in ranking.plan(sql).fragments)


@pytest.mark.parametrize(
    "change", [{"keys": ()}, {"grouped": False}, {"states": (State(kind="max", arguments=("v",)),)}]
)
def test_a_site_refuses_to_rank_what_has_no_score(ranking, change):
    (fragment,) = ranking.plan(next(iter(RANKED))).fragments
    with pytest.raises(BadInput, match="only be ranked"):
        ranking.worker.do(jobs.CheckFragments((fragment.model_copy(update=change),)))
