"""The config's batch sizes, buckets and thresholds, scaled from the user's cluster to a small model on a few ranks."""

from dsparity.configs import keys
from dsparity.configs.draft import Draft
from dsparity.configs.keys import ZERO
from dsparity.schemas.errors import UsageError
from dsparity.schemas.training import Training
from dsparity.schemas.user_models import UserModel
from dsparity.training.features.registry import deepspeed_config

SCALED = "scaled to the model, so that it still fills"
_MOST_ROWS, _MOST_ACCUMULATION = 4, 8
#: DeepSpeed swaps no shard smaller than a block, nor any under this.
_BLOCK_BYTES = 2**20


def batch(draft: Draft, own: UserModel | None) -> tuple[int, int]:
    """The rows of a micro-batch, and the micro-batches of a step."""
    total = draft.take("train_batch_size", why="follows from the micro-batch, the accumulation and the ranks here")
    fixed = own is not None and own.source.kind == "file"
    why = "your function's batches have this size" if fixed else "kept small"
    rows = draft.take("train_micro_batch_size_per_gpu", why=why)
    steps = draft.take("gradient_accumulation_steps")
    stated = {"train_micro_batch_size_per_gpu", "gradient_accumulation_steps"}.isdisjoint(draft.given.autos)
    if total and stated and total % ((rows or 1) * (steps or 1)):
        raise UsageError(
            f"`train_batch_size` is {total}, but must be {(rows or 1) * (steps or 1)} times the number of GPUs"
        )
    if steps is None and total and rows:
        gpus = (draft.given.launch and draft.given.launch.gpus) or 2
        steps = max(total // (rows * gpus), 1)
        draft.explain(
            "gradient_accumulation_steps", f"as `train_batch_size` on {gpus} GPUs, up to {_MOST_ACCUMULATION}"
        )
    elif steps:
        draft.explain("gradient_accumulation_steps", "more micro-batches would try nothing new")
    return own.batch if own and fixed else min(rows or 2, _MOST_ROWS), min(steps or 1, _MOST_ACCUMULATION)


def sizes(draft: Draft, bare: Training) -> None:
    model, stage = bare.model, bare.stage
    if stage < 3:
        draft.drop(f"{ZERO}.stage3_", "it acts only at stage 3")
    given = {key: draft.take(key, why=SCALED) for key in keys.SCALED if stage == 3 or "stage3_" not in key}
    for key in given.keys() - keys.flatten(deepspeed_config(bare, 1)).keys():
        draft.explain(key, "it would make no difference to a model of this size")
    if stage == 3:
        draft.explain(
            f"{ZERO}.stage3_max_reuse_distance", "layers are gathered again for backward, as a large model's are"
        )
    # By default a model's norms and biases are small enough to stay gathered, and its matrices are not.
    threshold = f"{ZERO}.stage3_param_persistence_threshold"
    if stage == 3 and given[threshold] != 0:
        draft.settings[threshold] = min(given[threshold] or model.parameters, model.parameters // 200, 10**5)
        draft.explain(threshold, "scaled to the model, so that only small tensors stay gathered")
    if stage == 3 and given[f"{ZERO}.sub_group_size"] is not None and not bare.swaps:
        draft.settings[f"{ZERO}.sub_group_size"] = min(given[f"{ZERO}.sub_group_size"], model.parameters // 4)
        draft.explain(f"{ZERO}.sub_group_size", SCALED)
    if not bare.swaps:
        draft.drop("aio.", "nothing is swapped")
    elif block := draft.take("aio.block_size", why=SCALED):
        draft.settings["aio.block_size"] = min(block, _BLOCK_BYTES)
