from dsparity.asv_plugin import suite


class Training(suite.Trainings):
    params = suite.scenario_ids("training")
