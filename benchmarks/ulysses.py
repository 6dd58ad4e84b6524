from dsparity.asv_plugin import suite


class Ulysses(suite.CompiledTrainings):
    params = suite.scenario_ids("ulysses")
