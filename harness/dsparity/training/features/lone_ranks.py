"""As DeepSpeed's launcher starts one rank on each host: a local rank says nothing of the place in a group."""

import os

from dsparity.schemas.trait import awkward_option
from dsparity.training.features.feature import Feature


class LoneRanks(Feature):
    option = "lone-ranks"
    traits = awkward_option(
        option,
        "a local rank of 0 on every rank",
        "stage2 universal",
        "stage3 universal",
        "stage3 bf16 zero-init export resume",
        "stage2 resume lone-ranks python-writer",
        "stage3 resume lone-ranks python-writer",
    )

    def prepare(self) -> None:
        if self.rank.group.device.type == "cpu":  # elsewhere it chooses the GPU
            os.environ.update(LOCAL_RANK="0", LOCAL_SIZE="1", LOCAL_WORLD_SIZE="1")
        os.environ.update(CROSS_RANK=str(self.rank.group.rank), CROSS_SIZE=str(self.rank.group.size))
