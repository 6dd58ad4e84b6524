"""The multimodal family on DeepSpeed, on a mended copy, and on copies that are broken in other ways."""

import pytest

import planting
from dsparity.catalogue.selection import catalogue
from dsparity.runner.measure import measure
from dsparity.runner.station import mount
from dsparity.subject import tree

FUSION, VIT = "sequence/autosp_fusion.py", "sequence/autosp_vit.py"

SWITCHES = """
def planted(name):
    return open({switch!r}).read() == name

class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx, shard):
        parts = [torch.empty_like(shard) for _ in range(dist.get_world_size())]
        dist.all_gather(parts, shard)
        return torch.stack(parts)

    @staticmethod
    def backward(ctx, gradient):
        gradient = gradient.clone()
        if not planted("half-mended"):
            dist.all_reduce(gradient)
        return gradient[dist.get_rank()]

def gather(parts, shard, group):
    if planted("mended") or planted("half-mended"):
        parts[:] = _Gather.apply(shard)
    else:
        dist.all_gather(parts, shard, group=group)
    if planted("shards-reversed"):
        parts.reverse()

def attend(attention, tokens, **options):
    if planted("attention-gradient-doubled"):
        next(attention.parameters()).register_hook(lambda gradient: 2 * gradient)
    return attention(tokens, **options)
"""


@pytest.fixture(autouse=True)
def one_timing_launch(monkeypatch):
    monkeypatch.setattr("dsparity.runner.evidence.TIMING_LAUNCHES", 1)


@pytest.fixture(scope="module")
def planted(station, tmp_path_factory):
    """Measures a scenario on a copy that holds every change, with only the named one switched on."""
    folder = tmp_path_factory.mktemp("multimodal")
    root, switch = planting.copy_of_deepspeed(folder / "deepspeed"), folder / "change"
    planting.replace(root, FUSION, "dist.all_gather(parts,", "gather(parts,")
    planting.replace(root, VIT, "dist.all_gather(gathered,", "gather(gathered,")
    planting.replace(root, VIT, "self.attn(full_input,", "attend(self.attn, full_input,")
    planting.replace(root, VIT, ":all_lens[r], :]", ':None if planted("attends-to-padding") else all_lens[r], :]')
    for path in (FUSION, VIT):
        planting.append(root, path, SWITCHES.format(switch=str(switch)))

    def run(change, variant):
        switch.write_text(change)
        return measure(catalogue()[f"multimodal/{variant}"], rig)

    with mount(station, tree.of_directory(root)) as rig:
        yield run


@pytest.mark.parametrize("variant", ["vit-cls-5patches-forward", "llava-batch-forward"])
def test_forward_passes_and_proves_its_path(rig, variant):
    record = measure(catalogue()[f"multimodal/{variant}"], rig)
    assert record.status == "pass", record.reason
    assert "the ranks all-gather their tokens" in record.proofs and record.metrics.traffic_bytes > 0


@pytest.mark.parametrize(
    ("variant", "defect"),
    [
        ("llava-batch-backward", "fusion-cuts-gradients"),
        ("vit-cls-5patches-backward", "vit-wrapper-cuts-gradients"),
        ("autowrap-positional-mask", "vit-wrapper-refuses-positional-mask"),
    ],
)
def test_a_standing_defect_is_known(rig, variant, defect):
    record = measure(catalogue()[f"multimodal/{variant}"], rig)
    assert (record.status, record.reason.partition(":")[0]) == ("known", defect), record.reason


@pytest.mark.parametrize("variant", ["qwen2vl-batch-backward", "vit-cls-5patches-backward", "autowrap-clip-backward"])
def test_backward_passes_once_the_gather_is_differentiable(planted, variant):
    record = planted("mended", variant)
    assert record.status == "pass", record.reason
    assert "no longer shows" in record.notes[0]


@pytest.mark.parametrize(
    ("change", "variant", "complaint"),
    [
        ("shards-reversed", "internvl-batch-forward", "output of rank 0's shard is wrong"),
        ("shards-reversed", "llava-batch-backward", "output of rank 0's shard is wrong"),
        ("attends-to-padding", "vit-nocls-5patches-backward", "output of rank 0's shard is wrong"),
        ("attention-gradient-doubled", "vit-cls-5patches-backward", "gradient of "),
        ("half-mended", "llava-batch-backward", "gradient of inputs.visual "),
    ],
)
def test_a_known_defect_hides_no_other_fault(planted, change, variant, complaint):
    record = planted(change, variant)
    assert record.status == "fail" and record.reason.startswith(complaint), record.reason
