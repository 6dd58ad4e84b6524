from dsparity.asv_plugin import suite


class Life(suite.Family):
    params = suite.scenario_ids("life")
