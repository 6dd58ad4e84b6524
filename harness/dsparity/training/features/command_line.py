"""The config as a file that the script's command line names, as under DeepSpeed's launcher."""

import argparse
import json
import os
from typing import Any

from dsparity.schemas.trait import awkward_option
from dsparity.training.features.feature import Feature


class CommandLine(Feature):
    option = "command-line"
    traits = awkward_option(option, "a config file named in `args`", "stage2 fp16 accumulation warmup")

    def initialize(self, arguments: dict[str, Any]) -> None:
        import deepspeed

        file = self.rank.folder / f"config{self.rank.group.rank}.json"
        file.write_text(json.dumps(arguments.pop("config")))
        parser = deepspeed.add_config_arguments(argparse.ArgumentParser())
        parser.add_argument("--local_rank", type=int)
        arguments["args"] = parser.parse_args(
            ["--deepspeed_config", str(file), "--local_rank", os.environ["LOCAL_RANK"]]
        )
