"""A Hugging Face architecture from its config: shrunk, with seeded weights and made-up text, images or sound."""

import json
from typing import Any

import torch
import transformers
from torch import Generator, Tensor, nn
from transformers.models.auto import modeling_auto

from dsparity.parity.replay import Batch
from dsparity.schemas.errors import UsageError
from dsparity.schemas.user_models import Architecture, as_finite
from dsparity.training.models import pictures, seeding, shrinking
from dsparity.training.models.shrinking import LENGTH

#: By task: the class that builds it, and the table of the architectures that have such a class.
_TASKS = {
    "vision-language": ("AutoModelForImageTextToText", "IMAGE_TEXT_TO_TEXT"),
    "speech": ("AutoModelForSpeechSeq2Seq", "SPEECH_SEQ_2_SEQ"),
    "causal": ("AutoModelForCausalLM", "CAUSAL_LM"),
    "masked": ("AutoModelForMaskedLM", "MASKED_LM"),
    "seq2seq": ("AutoModelForSeq2SeqLM", "SEQ_TO_SEQ_CAUSAL_LM"),
    "image-text": ("AutoModelForZeroShotImageClassification", "ZERO_SHOT_IMAGE_CLASSIFICATION"),
    "image": ("AutoModelForImageClassification", "IMAGE_CLASSIFICATION"),
    "ctc": ("AutoModelForCTC", "CTC"),
    "audio": ("AutoModelForAudioClassification", "AUDIO_CLASSIFICATION"),
}
_CLASSES = 8
_SAMPLES = 4000
#: The most placeholder tokens that an image is tried with.
MOST_IMAGE_TOKENS = LENGTH // 2 + 1


def prepared(source: Architecture, *, shrink: bool, wide: bool) -> Architecture:
    """With its task chosen, nothing random left in its config, and unless told otherwise the size of a toy."""
    config = shrinking.steady(json.loads(json.dumps(_config(source).to_dict()), parse_constant=as_finite))
    task = _task(source, config)
    config |= {"num_labels": _CLASSES} if task in ("image", "audio") else {}
    config = ({"decoder_start_token_id": 0} if task == "seq2seq" else {}) | config
    return source.replace(config=shrinking.shrunk(config, wide) if shrink else config, task=task)


def seeded(source: Architecture, seed: int) -> nn.Module:
    torch.manual_seed(seed)
    builder = getattr(transformers, _TASKS[source.task][0])
    config = _config(source)
    model = builder.from_config(config, trust_remote_code=source.code is not None)
    norms = {id(getattr(module, "weight", None)) for module in model.modules() if "Norm" in type(module).__name__}
    wide = nn.Conv2d | nn.Conv3d | (nn.Conv1d if source.task in ("speech", "ctc", "audio") else nn.Conv2d)
    kernels = {id(module.weight) for module in model.modules() if isinstance(module, wide)}
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            key = f"{name} norm" if id(parameter) in norms else name.replace("norm", "")
            shape = parameter.flatten(1).shape if id(parameter) in kernels else parameter.shape  # by its whole fan-in
            parameter.copy_(seeding.seeded_weight(key, shape, seed).view(parameter.shape))
    return model


def batch(source: Architecture, rows: int, random: Generator) -> Batch:
    """Labels for every token, so that each loss is a mean over as many as any other."""
    config: dict[str, Any] = source.config

    def noise(*shape: int) -> Tensor:
        return seeding.exact_in_16_bits(torch.randn(shape, generator=random))

    if source.task == "image":
        return {
            "pixel_values": noise(rows, *pictures.shape(config)),
            "labels": torch.randint(_CLASSES, (rows,), generator=random),
        }
    if source.task == "audio":
        spectra = (config["max_length"], config["num_mel_bins"]) if "num_mel_bins" in config else (_SAMPLES,)
        return {"input_values": noise(rows, *spectra), "labels": torch.randint(_CLASSES, (rows,), generator=random)}
    vocabulary = shrinking.vocabulary(config) or 0
    # The last few tokens are kept for placeholders.
    tokens, others = torch.randint(
        vocabulary - 8 * (source.task == "vision-language"), (2, rows, LENGTH), generator=random
    )
    if source.task == "ctc":
        return {"input_values": noise(rows, _SAMPLES), "labels": others[:, :3].clamp(min=1)}
    if source.task == "speech":
        frames = noise(rows, config["num_mel_bins"], 2 * config["max_source_positions"])
        return {"input_features": frames, "labels": others.clone()}
    if source.task == "vision-language" and source.image_layout:
        return pictures.beside(source, tokens.clone(), noise)
    if source.task == "image-text":
        images = noise(rows, *pictures.shape(config))
        return {"input_ids": tokens.clone(), "pixel_values": images, "return_loss": torch.tensor(True)}
    shifted = source.task in ("causal", "vision-language")
    return {"input_ids": tokens.clone(), "labels": (tokens if shifted else others).clone()}


def _config(source: Architecture) -> Any:
    settings = dict(source.config)
    kind = settings.pop("model_type", None)
    if source.code:
        found = transformers.AutoConfig.from_pretrained(source.code, trust_remote_code=True)
        return type(found).from_dict(settings, name_or_path=source.code)
    if not isinstance(kind, str) or kind not in transformers.CONFIG_MAPPING:
        if "auto_map" in settings:
            raise UsageError("it comes with code of its own: read that, and then pass --trust-remote-code")
        raise UsageError(f"transformers {transformers.__version__} has no model of the type {kind!r}")
    settings.pop("auto_map", None)
    return transformers.CONFIG_MAPPING[kind].from_dict(settings)


def _task(source: Architecture, config: dict[str, Any]) -> str:
    def has(task: str) -> bool:
        builder, table = _TASKS[task]
        listed = config["model_type"] in getattr(modeling_auto, f"MODEL_FOR_{table}_MAPPING_NAMES", ())
        suits = {"vision-language": "vision_config" in config, "speech": "num_mel_bins" in config}.get(task, True)
        return suits and (listed or bool(source.code and builder in config.get("auto_map", {})))

    tasks = list(filter(has, _TASKS))
    tasks = ["ctc"] if "ctc" in tasks else tasks
    if not tasks:
        raise UsageError(f"{config['model_type']} has no head that a check can feed: write a function that builds it")
    if config.get("is_encoder_decoder") and "seq2seq" in tasks:
        return "seq2seq"
    return "masked" if "masked" in tasks and not config.get("is_decoder") else tasks[0]
