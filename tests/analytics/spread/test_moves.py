"""The protocol of cuts, on many random histories, with sites that only count what passes."""

import random
from collections import Counter, deque

import pytest

from narrows.algorithms.pipelines.progress import Progress
from narrows.algorithms.placement.cuts import Branching
from narrows.algorithms.placement.instances import box_of, instances_of, lanes_of
from narrows.algorithms.placement.problem import Spot, path_up
from narrows.model.pipelines import Pipeline
from narrows.model.spread import Placed, Types
from narrows_analytics.messages import SavedBox, SavedTask, State
from narrows_analytics.spread.moves import Standpoint, moved, received
from narrows_analytics.spread.notes import UP, Note, down
from narrows_manager.placement.deployment import Deployment

PARENTS = {"plant": "cloud", "line-1": "plant", "line-2": "plant", "farm": "cloud"}
LANES = "line-1", "line-2", "plant"
COUNT = {"aggregate": {"n": "count(*)"}, "window": "1m"}
PIPELINE = Pipeline.model_validate(
    {
        "boxes": {
            "source": {"source": "s", "at": "all"},
            "kept": {"filter": "true"},
            "first": COUNT | {"by": "_site"},
            "second": COUNT | {"by": "_site"},
            "aside": COUNT | {"by": "_site", "from": "kept"},
            "whole": COUNT | {"from": "second"},
        },
        "outputs": {"a": {"from": "whole", "keep": 1}, "b": {"from": "aside", "keep": 1}},
    }
)
INSTANCES = instances_of(PIPELINE, lanes_of(PIPELINE, {"source": LANES}))


def any_placement(chance):
    spots = {}
    for name, one in INSTANCES.items():
        ways = [path_up(PARENTS, spots[sender].home) for sender in one.senders]
        homes = [site for site in min(ways, key=len, default=[]) if all(site in w for w in ways)]
        site = "cloud" if one.is_output else chance.choice(homes + homes[:1]) if homes else one.lane
        spots[name] = Spot(site, site)
    return Deployment(
        owner="cloud",
        creation="",
        pipeline=PIPELINE,
        types=Types(),
        parents=PARENTS,
        lanes=lanes_of(PIPELINE, {"source": LANES}),
        spots=spots,
        able=dict.fromkeys(["cloud", *PARENTS], tuple(PIPELINE.boxes)),
        boxes={n: Placed(box=box_of(n), site=one.site, why="") for n, one in spots.items()},
        measured=False,
    ).shares


class Site:
    """The state of a box is the number of rows that it has had."""

    def __init__(self, name, results):
        self.name, self.results, self.branching = name, results, None
        self.standpoint, self.state, self.is_due = Standpoint(), State(), False
        self.up, self.inbox, self.handing = deque(), deque(), deque()

    @property
    def runs(self):
        return self.branching and not self.standpoint.is_waiting

    def adopt(self, share):
        self.branching, self.is_due = Branching(share), True
        self.renew()

    def renew(self):
        if self.is_due and self.runs:
            self.is_due = False
            self.move(None)

    def move(self, note):
        is_owner = self.name == "cloud"
        self.commit(
            moved(self.branching, self.standpoint, note, self.state, None, is_owner=is_owner)
        )

    def commit(self, move):
        self.standpoint, self.state = move.standpoint, move.state
        for entry in move.entries:
            note = Note.of(entry.content)
            self.up.append(note) if entry.output == UP else self.handing.append(
                (entry.output, note)
            )

    def read(self):
        child, note = self.inbox.popleft()
        if isinstance(note, Note):
            note.head.child = child
            self.move(note)
        else:
            self.give(self.standpoint.cut.taken[child][note[0]], note[1])

    def give(self, sender, passed):
        cut = self.standpoint.cut
        if sender in cut.claim.gives:
            self.up.append((sender, passed))
        for name in (one for one in self.branching.takers[sender] if one in cut.local):
            if INSTANCES[name].is_output:
                self.results[name, passed] += 1
                continue
            if "aggregate" in type(PIPELINE.boxes[box_of(name)]).model_fields:
                task = SavedTask(progress=Progress(), values={"rows": self.counted(name) + 1})
                self.state.boxes[f"boxes.{name}"] = SavedBox(shape="", tasks=[task])
            self.give(name, (*passed, box_of(name)))

    def counted(self, name):
        saved = self.state.boxes.get(f"boxes.{name}")
        return saved.tasks[0].values["rows"] if saved else 0


@pytest.mark.parametrize("seeds", [range(first, first + 30) for first in (0, 30)], ids=str)
def test_each_row_passes_each_box_once_and_no_state_is_lost(seeds):
    for seed in seeds:
        chance, results, written = random.Random(seed), Counter(), Counter()
        sites = {name: Site(name, results) for name in ("cloud", "plant", "line-1", "line-2")}
        shares, steps = any_placement(chance), 0
        while steps < 400 or any(_is_busy(site, shares) for site in sites.values()):
            steps += 1
            assert steps < 20_000, seed
            site, deed = chance.choice(list(sites.values())), chance.random()
            parent = sites.get(PARENTS.get(site.name))
            if deed < 0.03 and steps < 400:
                shares = any_placement(chance)
            elif deed < 0.25:
                if _lacks(site, shares) and not (parent and _lacks(parent, shares)):
                    site.adopt(shares[site.name])
            elif deed < 0.4:
                if site.runs and site.name in LANES and steps < 400:
                    written[site.name] += 1
                    site.give(f"source@{site.name}", ())
            elif deed < 0.65:
                if site.up:
                    parent.inbox.append((site.name, site.up.popleft()))
            elif deed < 0.9:
                if site.inbox and site.runs:
                    site.read()
            elif site.handing:
                log, note = site.handing.popleft()
                child = next(one for name, one in sites.items() if down(name) == log)
                child.commit(received(child.standpoint, note, child.state))
                child.renew()

        assert results == {
            ("outputs.a", ("kept", "first", "second", "whole")): written.total(),
            ("outputs.b", ("kept", "aside")): written.total(),
        }, seed
        for site in sites.values():
            assert set(site.standpoint.cut.local) == set(shares[site.name].here), seed
            for name in site.standpoint.cut.local:
                if box_of(name) in ("first", "second", "aside", "whole"):
                    rows = written[lane] if (lane := INSTANCES[name].lane) else written.total()
                    assert site.counted(name) == rows, (seed, name)


def _lacks(site, shares):
    return not site.branching or site.branching.share != shares[site.name]


def _is_busy(site, shares):
    return site.up or site.inbox or site.handing or _lacks(site, shares)
