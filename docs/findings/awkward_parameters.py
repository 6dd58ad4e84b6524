"""Models and parameter groups that plain PyTorch trains. Each is tried without its trigger and with it."""

import os
import tempfile

import deepspeed
import torch
import torch.distributed as dist


class Model(torch.nn.Module):
    def __init__(self, extra):
        super().__init__()
        self.first, self.last = torch.nn.Linear(4, 4), torch.nn.Linear(4, 1)
        self.extra, self.uses_extra = torch.nn.Parameter(extra), True

    def forward(self, inputs):
        hidden = self.first(inputs)
        return self.last(hidden + hidden @ self.extra.T @ self.extra if self.uses_extra else hidden).sum()


def train(model, stage, groups=None, before_update=lambda: None):
    optimizer = torch.optim.AdamW(groups or model.parameters())
    if stage is None:
        model(torch.ones(2, 4)).backward()
        optimizer.step()
        return
    zero = {"stage": stage, "reduce_bucket_size": 1000, "allgather_bucket_size": 1000}
    config = {"train_micro_batch_size_per_gpu": 2, "zero_optimization": zero}
    engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]
    for _ in range(2):
        engine.backward(engine(torch.ones(2, 4)))
        before_update()
        engine.step()


def a_transposed_parameter(on, stage=2):
    train(Model(torch.ones(4, 3).T if on else torch.ones(3, 4)), stage)


def a_parameter_without_elements(on, stage=3):
    train(Model(torch.ones(0 if on else 3, 4)), stage)


def a_group_that_is_all_frozen(on, stage=2):
    model = Model(torch.ones(3, 4))
    model.extra.requires_grad_(not on)
    train(model, stage, [{"params": [*model.first.parameters(), *model.last.parameters()]}, {"params": [model.extra]}])


def a_parameter_that_one_rank_skips(on, stage=2):
    model = Model(torch.ones(30, 4))
    model.uses_extra = not on or dist.get_rank() == 0
    train(model, stage)


def an_odd_size_edited_jointly(on, stage=3):
    model = Model(torch.ones(3, 4))
    edited = [model.last.bias if on else model.last.weight]
    train(
        model, stage, None, lambda: deepspeed.utils.safe_update_full_grad_vectorized(edited, lambda grad, _: grad / 2)
    )


def an_odd_size_written(on, stage=3):
    model = Model(torch.ones(3, 4))
    weight, shape = (model.last.bias, (1,)) if on else (model.last.weight, (1, 4))
    train(model, stage, None, lambda: deepspeed.utils.safe_set_full_fp32_param(weight, torch.zeros(shape)))


def main(rank, folder, case):
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves building an op that plays no part
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    case(True, stage=None)
    case(False)
    dist.barrier()
    if rank == 0:
        print(f"{case.__name__}: ", end="", flush=True)
    dist.barrier()
    case(True)


if __name__ == "__main__":
    for case in (
        a_transposed_parameter,
        a_parameter_without_elements,
        a_group_that_is_all_frozen,
        a_parameter_that_one_rank_skips,
        an_odd_size_edited_jointly,
        an_odd_size_written,
    ):
        with tempfile.TemporaryDirectory() as folder:
            try:
                torch.multiprocessing.start_processes(main, (folder, case), nprocs=2, start_method="fork")
                print("trains", flush=True)
            except torch.multiprocessing.ProcessRaisedException as error:
                print(str(error).strip().splitlines()[-1][:64].partition("{")[0].rstrip(": "), flush=True)
            except torch.multiprocessing.ProcessExitedException as error:
                print(error.signal_name, flush=True)
