from narrows_manager.key_metrics import MAX_SERIES, bounded


def test_a_child_cannot_flood_its_parent_with_series():
    stalls = {f"child-{number}": number for number in range(1000)}
    kept = bounded(
        {
            "invented": {"": 1},
            "partitions": {"": 2, "labelled": 3},
            "degraded": {"": 1, "x" * 1000: 1},
            "transfer_stalled_seconds": stalls,
        }
    )
    assert sorted(kept.pop("transfer_stalled_seconds").values()) == [*range(1000)][-MAX_SERIES:]
    assert kept == {"partitions": {"": 2}}
