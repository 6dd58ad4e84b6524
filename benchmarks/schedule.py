from dsparity.asv_plugin import suite


class Schedule(suite.Family):
    params = suite.scenario_ids("schedule")

    track_gathered_bytes = suite.extra("gathered_bytes", "bytes")
