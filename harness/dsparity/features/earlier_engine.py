"""Another training in the same process before this one, as in a search over hyperparameters."""

import copy

from dsparity.features.feature import Feature
from dsparity.schemas.trait import EVERYWHERE, awkward_option
from dsparity.versions import marks
from dsparity.versions.tree import Tree


class EarlierEngine(Feature):
    option = "earlier-engine"
    traits = awkward_option(
        option,
        "another engine trained and destroyed first",
        "stage0",
        *EVERYWHERE,
        "stage1 bf16 fp32-accumulation",
        "stage3 cpu-both",
        any_model=False,
    )

    def require(self, tree: Tree) -> None:
        marks.require_engine_method(tree, "destroy")

    def prepare(self) -> None:
        import deepspeed
        import torch

        deepspeed.init_distributed(torch.distributed.get_backend(), auto_mpi_discovery=False)
        model = torch.nn.Linear(8, 8)
        config = {key: one for key, one in copy.deepcopy(self.rank.config).items() if key != "scheduler"}
        own = {} if "optimizer" in config else {"optimizer": torch.optim.AdamW(model.parameters())}
        engine = deepspeed.initialize(model=model, model_parameters=list(model.parameters()), config=config, **own)[0]
        for _ in range(self.training.accumulation):
            engine.backward(engine(torch.ones(2, 8, dtype=model.weight.dtype, device=engine.device)).mean())
            engine.step()
        engine.destroy()
        engine.destroy()  # as the collector does after a script has
