from dsparity.asv_plugin import suite


class Schedule(suite.Family):
    params = suite.scenario_ids("schedule")

    track_gathered_bytes = suite.track(
        "gathered_bytes", "bytes", lambda record: record.metrics.extra.get("gathered_bytes")
    )
