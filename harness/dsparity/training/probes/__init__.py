"""Parts of DeepSpeed that are exercised without training, each against a reference of its own."""

from dsparity.schemas.scenario import Probe


def accommodations(probe: Probe) -> tuple[str, ...]:
    if probe.name.startswith("script."):
        kept = ["the script's writes go to a scratch folder"] if probe.sandbox else []
        return (*kept, "on CPU, Accelerate and Lightning are told to use gloo")
    made_up = probe.name.startswith("schedule.")
    return ("the `dc` op and its profiles have stand-ins, since the graphs are made up",) if made_up else ()
