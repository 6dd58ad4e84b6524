from dsparity.asv_plugin import suite


class Zero(suite.Trainings):
    params = suite.scenario_ids("zero")
