from dsparity.asv_plugin import suite


class Streams(suite.Trainings):
    params = suite.scenario_ids("streams")
