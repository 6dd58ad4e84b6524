from dsparity.asv_plugin import suite


class Offload(suite.Trainings):
    params = suite.scenario_ids("offload")
