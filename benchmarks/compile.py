from dsparity.asv_plugin import suite


class Compile(suite.CompiledTrainings):
    params = suite.scenario_ids("compile")
