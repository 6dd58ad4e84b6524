"""AutoSP's wrappers for vision encoders and for the fusion of image and text, against one device."""

from collections.abc import Iterator
from itertools import product

from pydantic import JsonValue

from dsparity.catalogue.variants import on_ranks
from dsparity.schemas.scenario import Probe, Scenario

QUICK = {
    "multimodal/vit-cls-5patches-forward",
    "multimodal/llava-batch-forward",
    "multimodal/llava-batch-backward",
}

_ADAPTERS = {"llava": "LlavaFusionAdapter", "internvl": "InternVLFusionAdapter", "qwen2vl": "Qwen2VLFusionAdapter"}
_ENCODERS = {"clip": "CLIP", "siglip": "SigLIP"}
#: The cases that also run on 1 rank and on 4.
_ON_OTHER_RANKS = {"vit-cls-5patches", "autowrap-clip", *(f"{adapter}-batch" for adapter in _ADAPTERS)}


def scenarios() -> Iterator[Scenario]:
    for cls, patches in product((True, False), (8, 12, 5)):
        name = f"vit-{'cls' if cls else 'nocls'}-{patches}patches"
        tested = f"UlyssesSPViTAttention, {patches} patches {'and a' if cls else 'and no'} CLS token"
        probe = _probe("vision:Attention", patches=patches, cls=cls, identity=False)
        yield from _passes(name, f"{tested}, real attention", probe)
        yield from _passes(f"{name}-identity", f"{tested}, around an identity", _with(probe, identity=True))

    for adapter, tested in _ADAPTERS.items():
        probe = _probe("fusion:Fusion", adapter=adapter, images=[1], identity=False)
        yield from _passes(adapter, f"{tested}, one image, real projection", probe)
        yield from _passes(f"{adapter}-identity", f"{tested}, one image, no projection", _with(probe, identity=True))
        batch = _with(probe, images=[1, 0, 2])
        yield from _passes(f"{adapter}-batch", f"{tested}, a batch with one, no and two images", batch)
        yield Scenario(
            id=f"multimodal/{adapter}-text-only-forward",
            description=f"{tested}, text without an image: forward",
            workload=_with(probe, images=[0, 0], backward=False),
        )

    for architecture, tested in _ENCODERS.items():
        probe = _probe("vision:Encoder", architecture=architecture)
        yield from _passes(f"autowrap-{architecture}", f"auto_wrap_model_for_sp on a {tested} vision encoder", probe)
    yield Scenario(
        id="multimodal/autowrap-positional-mask",
        description="auto_wrap_model_for_sp on a ViTModel, whose layers pass the attention mask by position",
        workload=_probe("vision:Encoder", architecture="vit", backward=False),
    )


def _passes(name: str, tested: str, probe: Probe) -> Iterator[Scenario]:
    for direction in ("forward", "backward"):
        scenario = Scenario(
            id=f"multimodal/{name}-{direction}",
            description=f"{tested}: {direction}",
            workload=_with(probe, backward=direction == "backward"),
        )
        yield scenario
        if name in _ON_OTHER_RANKS:
            yield from on_ranks(scenario, 1, 4)


def _probe(name: str, **arguments: JsonValue) -> Probe:
    return Probe(name=f"multimodal.{name}", arguments=arguments)


def _with(probe: Probe, **arguments: JsonValue) -> Probe:
    return probe.replace(arguments=probe.arguments | arguments)
