from dsparity.asv_plugin import suite


class Multimodal(suite.Family):
    params = suite.scenario_ids("multimodal")
