import pytest
import yaml
from pydantic import ValidationError

from narrows.model.box_checks import format_fault
from narrows.model.operators import OperatorInfo
from narrows.model.pipelines import Pipeline


def pipeline(source="", box="filter: v > 1", rest="", output="{keep: 1m}"):
    text = (
        f"boxes:\n  s: {{source: s, {source}}}\n  b: {{{box}}}\noutputs: {{out: {output}}}\n{rest}"
    )
    return Pipeline.model_validate(yaml.safe_load(text))


@pytest.mark.parametrize(
    ("short", "long"),
    [
        ("at: plant-a", "at: {sites: [plant-a]}"),
        ("at: [7, plant-a]", "at: {sites: ['7', plant-a]}"),
        ("at: ALL", "at: {all: true}"),
        ("transfer: Stream", ""),
        ("on_failure: Redeploy_Box", ""),
        ("on_failure: nothing", "on_failure: {do: nothing}"),
        ("pool: GPU, output_format: Raw", "pool: gpu, output_format: raw"),
    ],
)
def test_each_way_to_write_a_term_means_the_same_and_survives_storing(short, long):
    found = pipeline(short)
    assert found == pipeline(long) == Pipeline.model_validate_json(found.model_dump_json())


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"source": "output_format: raw", "box": "map: {w: v}, input_format: [alert, report]"},
         "boxes.b.input_format: it takes alert or report, and 's' gives raw"),
        ({"source": "input_format: raw"}, "boxes.s.input_format: a source has no input"),
        ({"box": "filter: x, stateful: true"}, "boxes.b.stateful: this kind of box has no state"),
        ({"box": "sort: v, slack: 1, stateful: false"}, "stateful: this kind of box has state"),
        ({"box": "filter: x, parallel: 2, replicable: false"}, "boxes.b.parallel"),
        ({"box": "python: m, stateful: true, replicable: true"}, "give it `by`"),
        ({"source": "transfer: {every: 1m}", "box": "filter: x, response_time: 2s"},
         "boxes.b.response_time: the micro-batches of 's'"),
        ({"source": "transfer: sometimes"}, "write `stream`, or a micro-batch"),
        ({"source": "at: a, on_failure: fallback"}, "give the pipeline a `fallback`"),
        ({"source": "at: a", "rest": "shedding: true"}, "shedding: it is for one site"),
        ({"source": "at: a", "rest": "runner: flink"}, "runner: it is for one site"),
        ({"source": "at: a", "output": "{}"}, "outputs.out: across sites, an output needs a sink"),
    ],
    ids=str,
)  # fmt: skip
def test_terms_that_contradict_are_refused_by_name(given, words):
    with pytest.raises(ValidationError) as raised:
        pipeline(**given)
    assert words in str(raised.value)


def test_a_format_passes_a_filter_and_an_operator_declares_its_own():
    boxes = Pipeline.model_validate(
        yaml.safe_load("""
        boxes:
          s: {source: s, output_format: temperature}
          hot: {filter: v > 80}
          model: {python: m}
          told: {map: {w: v}, input_format: alert}
        """)
    ).boxes

    def fault(**formats):
        return format_fault(
            boxes, {"model": OperatorInfo(name="m", origin="package", provider="p", **formats)}
        )

    assert fault() is fault(input_format="temperature", output_format="alert") is None
    assert fault(input_format="vibration") == (
        "boxes.model.input_format: it takes vibration, and 's' gives temperature"
    )
    assert "'model' gives score" in fault(output_format="score")
