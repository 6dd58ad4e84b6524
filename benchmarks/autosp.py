from dsparity.asv_plugin import suite


class AutoSP(suite.CompiledTrainings):
    params = suite.scenario_ids("autosp")

    track_passes_seconds = suite.extra("passes_seconds", "seconds")
    track_step_seconds_over_counterpart = suite.extra("step_seconds_over_counterpart", "times Ulysses")
    track_traffic_bytes_over_counterpart = suite.extra("traffic_bytes_over_counterpart", "times Ulysses")
    track_gpu_bytes_over_counterpart = suite.extra("gpu_bytes_over_counterpart", "times Ulysses")
    track_tensor_bytes_over_counterpart = suite.extra("tensor_bytes_over_counterpart", "times Ulysses")
