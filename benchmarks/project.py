from dsparity.asv_plugin import suite


class Project(suite.Trainings):
    params = suite.scenario_ids("project")
