import pyarrow as pa
import pyarrow.compute as pc

from narrows.model.batch import TIME_TYPE
from narrows_loadgen.plant import FIELDS, START_S, TAGS, Plant, line_protocol


def test_the_seed_fixes_the_rows():
    assert Plant(5, seed=1).advance(20) == Plant(5, seed=1).advance(20)
    assert Plant(5, seed=1).advance(20) != Plant(5, seed=2).advance(20)


def test_each_machine_reports_every_second_and_carries_on_between_calls():
    plant = Plant(12)
    table = pa.concat_tables([plant.advance(30), plant.advance(30)])
    assert table.column_names == ["time", *TAGS, *FIELDS]
    assert (len(TAGS), len(FIELDS), len(table["machine"].unique())) == (3, 8, 12)
    one = table.filter(pc.field("machine") == "machine-0011")
    seconds = one["time"].cast(pa.int64()).to_numpy() // 10**6
    assert seconds.tolist() == list(range(START_S, START_S + 60))
    cycles, temperatures = one["cycles"].to_numpy(), one["temperature"].to_numpy()
    assert set(cycles[1:] - cycles[:-1]) == {0, 1, 2}
    assert abs(temperatures[1:] - temperatures[:-1]).max() < 0.5
    assert (temperatures.round(2) == temperatures).all()


def test_line_protocol_escapes_and_leaves_out_what_it_cannot_write():
    table = pa.table(
        {
            "time": pa.array([1, 2, 3], TIME_TYPE),
            "_nanos": pa.array([5, 0, 0], pa.int16()),
            "hall": ["a b,c=d", "", "x"],
            "flow rate": [1.5, float("nan"), None],
            "n": [-2, None, None],
            "u": pa.array([3, None, None], pa.uint64()),
            "on": [True, None, None],
            "note": [None, 'say "\\"', None],
        }
    )
    assert line_protocol("my pump", table, ["hall"]).decode().splitlines() == [
        r"my\ pump,hall=a\ b\,c\=d flow\ rate=1.5,n=-2i,u=3u,on=true 1005",
        r'my\ pump note="say \"\\\"" 2000',
    ]
