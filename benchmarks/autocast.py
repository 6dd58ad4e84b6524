from dsparity.asv_plugin import suite


class Autocast(suite.Trainings):
    params = suite.scenario_ids("autocast")
