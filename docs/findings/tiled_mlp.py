"""`TiledMLP` in 4 shards, of which `torch.chunk` makes only 3 from 6 tokens. The mean gradient is 2."""

import os
import tempfile

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.runtime.sequence_parallel.ulysses_sp import TiledMLP


class Tiled(torch.nn.Linear):
    def forward(self, hidden):
        return TiledMLP.apply(torch.nn.Linear.forward, self, hidden, 4, [self.weight])


def main(rank, folder, tokens):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    model = Tiled(2, 2, bias=False)
    torch.nn.init.zeros_(model.weight)
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": 0, "zero_allow_untested_optimizer": True}
    config["zero_optimization"] = {"stage": 2, "reduce_bucket_size": 100}
    engine = deepspeed.initialize(model=model, optimizer=torch.optim.SGD(model.parameters(), lr=1), config=config)[0]
    engine.backward(engine(torch.full((1, tokens, 2), 1.0 + 2 * rank, requires_grad=True)).mean(1).sum())
    engine.step()
    if rank == 0:
        print(f"{tokens} tokens: applied as {[round(-one, 2) for one in model.weight.flatten().tolist()]}", flush=True)


if __name__ == "__main__":
    for tokens in (8, 6):
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.start_processes(main, (folder, tokens), nprocs=2, start_method="fork")
