"""One version of a pipeline with its placement, and each site's share of that."""

from functools import cached_property

from pydantic import BaseModel

from narrows.algorithms.placement.problem import Spot, path_up
from narrows.model.box_terms import OnFailure
from narrows.model.pipelines import Output, Pipeline
from narrows.model.spread import Outset, Placed, Share, Types


class Deployment(BaseModel, frozen=True):
    owner: str
    creation: str
    pipeline: Pipeline
    types: Types
    parents: dict[str, str]
    lanes: dict[str, tuple[str, ...]]
    spots: dict[str, Spot]
    able: dict[str, tuple[str, ...]]
    """By site, the boxes that it has the means to run."""
    boxes: dict[str, Placed]
    """By instance."""
    measured: bool
    outsets: dict[str, Outset] = {}
    left_out: dict[str, str] = {}

    @cached_property
    def shares(self) -> dict[str, Share]:
        """Each site comes after its parent. This may block."""
        paths = {name: path_up(self.parents, spot.home) for name, spot in self.spots.items()}
        sites = {site: len(path) - n for path in paths.values() for n, site in enumerate(path)}
        pipeline, shares = without_secrets(self.pipeline), {}
        for site in sorted(sites, key=lambda site: (sites[site], site)):
            shares[site] = self._share(
                site, self.pipeline if site == self.owner else pipeline, paths
            )
        return shares

    def _share(self, site: str, pipeline: Pipeline, paths: dict[str, list[str]]) -> Share:
        here = [name for name, path in paths.items() if path[0] == site]
        below = {
            name: path[path.index(site) - 1] for name, path in paths.items() if site in path[1:]
        }
        routes = {
            lane: path_up(self.parents, lane) for some in self.lanes.values() for lane in some
        }
        via = {
            lane: path[path.index(site) - 1] for lane, path in routes.items() if site in path[1:]
        }
        lent = (self.boxes[name] for name in here if self.spots[name].site != site)
        return Share(
            owner=self.owner,
            creation=self.creation,
            outsets={name: self.outsets[name] for name in here if name in self.outsets},
            pipeline=pipeline,
            types=self.types,
            lanes={
                box: tuple(lane for lane in some if site in routes[lane])
                for box, some in self.lanes.items()
            },
            via=via,
            here=tuple(here),
            below=below,
            workers={one.instance: (one.site, *one.standby) for one in lent},
            able=self.able[site] if below else (),
        )


def without_secrets(pipeline: Pipeline) -> Pipeline:
    """Outside addresses and their headers stay with the owner."""
    outputs = {n: Output(**{"from": one.after}, keep=1) for n, one in pipeline.outputs.items()}
    boxes = {
        name: box.model_copy(update={"on_failure": OnFailure()})
        for name, box in pipeline.boxes.items()
    }
    return pipeline.model_copy(update={"boxes": boxes, "outputs": outputs, "fallback": None})
