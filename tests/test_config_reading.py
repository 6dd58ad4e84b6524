import codecs
import json
from pathlib import Path

import hjson
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from dsparity.configs import fitting, keys, reading
from dsparity.configs.given import load
from dsparity.meters import nccl_log, traffic
from dsparity.schemas.errors import HarnessError, UsageError
from dsparity.training.features.registry import deepspeed_config

pytestmark = pytest.mark.usefixtures("accelerate_here")
SAMPLES = Path(__file__).parent / "data" / "configs"
TEXTS = {path.name: path.read_text() for path in sorted(SAMPLES.iterdir())}

SCALARS = st.none() | st.booleans() | st.integers(-3, 10**12) | st.floats(-1, 1e12) | st.text(max_size=8)
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=6), inner))


def read(tmp_path, content, name="config.json"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return reading.read(tmp_path / name)


def assert_refused_or_faithfully_fitted(source, overrides):
    """What runs has the user's stage and precision, and every other key of theirs unless it is listed as changed."""
    try:
        user = load(source, overrides)
        fitted = fitting.fit(user, "check/any", None)
    except UsageError as error:
        assert str(error).strip()
        return
    used = keys.flatten(deepspeed_config(fitted.scenario.workload, fitted.scenario.ranks or 2))
    for key in ("zero_optimization.stage", "bf16.enabled", "fp16.enabled"):
        assert used.get(key, 0) == user.values.get(key, 0), key
    changed = {key for key, value in user.values.items() if value and used.get(key) != value}
    assert changed - {"train_batch_size"} <= {one.key for one in fitted.adjustments}


def result_or_one_line(function, *arguments, **options):
    try:
        return function(*arguments, **options)
    except UsageError as error:
        assert str(error).strip()
        return None


def test_comments_and_trailing_commas_read_as_the_clean_twin():
    assert reading.read(SAMPLES / "commented.json") == {
        "zero_optimization": {"stage": 2, "reduce_bucket_size": 200_000_000},
        "bf16": {"enabled": True},
        "train_micro_batch_size_per_gpu": 2,
        "gradient_accumulation_steps": 4,
    }


@pytest.mark.parametrize("name", ["commented.json", "accelerate.yaml"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (b"", "utf-16-le"),
        (b"", "cp1252"),
    ],
)
def test_encodings_and_line_ends_change_nothing(tmp_path, name, ending, mark, encoding):
    text = f"# réglé\n{TEXTS[name]}".replace("\n", ending)
    assert read(tmp_path, mark + text.encode(encoding), name) == reading.read(SAMPLES / name)


def laughs(levels):
    lines = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, levels)]
    return "\n".join(["a0: &a0 [x]", *lines])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '{"fp16": {"enabled": true, "enabled": false}}', "`fp16.enabled` is given twice"),
        ("a.yaml", "a:\n  b: 1\n  b: 2", "`a.b` is given twice"),
        ("a.json", '{\n"a": 1,\n"b" 2\n}', "line 3"),
        ("a.json", '{\n"a": 1,\n', "line [23]"),
        ("a.json", '{\n"a": 1e999}', "line 2"),
        ("a.yaml", "a: 1\n b: 2", "line 2"),
        ("a.yaml", "a: .nan", "`a` is not a finite number"),
        ("a.yaml", "a: !!python/name:os.getcwd", "line 1"),
        ("a.json", "", "no settings"),
        ("a.json", "[1]", "not keys"),
        ("a.json", '{"a": 1}' + " " * 1_000_000, "larger than 1 MB"),
        ("a.json", '{"a":' * 51 + "1" + "}" * 51, "deeper than 50"),
        ("a.json", "[" * 400_000, "deeper than 50"),
        ("a.yaml", "[" * 400_000, "deeper than 50"),
        ("a.yaml", laughs(30), "expand the file to more than 1 MB"),
        ("a.yaml", "\n".join(["a0: &a0 [x]", *(f"a{n}: &a{n} [*a{n - 1}]" for n in range(1, 60))]), "deeper than 50"),
        ("a.yaml", laughs(30).replace(": &a0 [x]", ": &a0 {x: 1}").replace("[", "{<<: [").replace("]", "]}"), "expand"),
        ("a.yaml", "a: &a [*a]", "alias"),
        ("a.yaml", "a: *b", "line 1.*alias"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_file_is_refused_with_its_key_or_line(tmp_path, name, content, message):
    with pytest.raises(UsageError, match=f"{name}: .*{message}"):
        read(tmp_path, content, name)


def test_the_limits_themselves_are_allowed(tmp_path):
    assert read(tmp_path, '{"a":' * 50 + "1" + "}" * 50)
    assert read(tmp_path, '{"a": 1}'.ljust(1_000_000)) == {"a": 1}


def test_yaml_merges_and_exponents(tmp_path):
    text = "a: &a {x: 1e-3, y: 2}\nb: &b\n  <<: *a\n  y: 3\nc:\n  <<: *b\n  z: 4"
    assert read(tmp_path, text, "a.yaml") == {
        "a": {"x": 0.001, "y": 2},
        "b": {"x": 0.001, "y": 3},
        "c": {"x": 0.001, "y": 3, "z": 4},
    }


@given(st.binary(max_size=200), st.booleans())
def test_any_bytes_give_a_config_or_a_clear_error(data, as_yaml):
    found = result_or_one_line(lambda: reading.parse(reading.decode(data), as_yaml=as_yaml))
    assert found is None or json.loads(json.dumps(found, allow_nan=False)) == found


PIECES = [*"{}[]:,\"'#\n\\ -*&!|>?%1e.", "/*", "*/", "//", "'''", "\\u", "<<", "auto", "!!int ", "!!binary ", "0x"]


@given(st.sampled_from(sorted(TEXTS)), st.data())
def test_any_damage_to_a_sample_gives_a_scenario_or_a_clear_error(name, data):
    text = TEXTS[name]
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, len(text)))
        end = start + data.draw(st.sampled_from([0, 1, 5, len(text)]))
        text = text[:start] + "".join(data.draw(st.lists(st.sampled_from(PIECES), max_size=4))) + text[end:]
    if document := result_or_one_line(reading.parse, text, as_yaml=name.endswith(".yaml")):
        assert_refused_or_faithfully_fitted(document, {})


@given(
    st.dictionaries(st.text("abc_", min_size=1), st.integers() | st.booleans() | st.lists(st.integers()), min_size=1)
)
def test_what_is_written_is_read_back(config):
    assert reading.parse(json.dumps(config)) == reading.parse(hjson.dumps(config)) == config
    assert reading.parse(yaml.safe_dump(config), as_yaml=True) == config


LIKELY = st.sampled_from([0, 1, 2, 3, 0.5, True, False, "auto", "cpu", "nvme", "bf16", "SGD", "Lion", "OneCycle"])


@given(
    st.sampled_from(sorted(TEXTS)), st.dictionaries(st.sampled_from(sorted(keys.KNOWN)), LIKELY | VALUES, max_size=2)
)
def test_any_value_of_any_key_gives_a_scenario_or_a_clear_error(name, overrides):
    assert_refused_or_faithfully_fitted(SAMPLES / name, overrides)


CALLS = st.builds(
    "h:1:1 [0] NCCL INFO {}: opCount 1 sendbuff 0x1 recvbuff 0x1 "
    "count {} datatype {} op 0 root {} comm 0x{} [nranks={}]".format,
    st.sampled_from(["AllReduce", "AllGather", "ReduceScatter", "AlltoAll", "Send", "Recv", "Other"]),
    st.integers(0, 10**21),
    st.integers(0, 12),
    st.integers(-1, 3),
    st.sampled_from("ab"),
    st.integers(0, 4),
)


@given(st.lists(CALLS | st.text(), max_size=8), st.integers(0, 7))
def test_any_nccl_log_gives_collectives_or_a_clear_error(lines, rank):
    try:
        collectives = nccl_log.parse("\n".join(lines), rank)
    except HarnessError as error:
        assert "cannot read this line of NCCL's log" in str(error)
    else:
        assert len(collectives) <= len(lines)
        assert all(flow.wire_bytes >= 0 for flow in traffic.flows(collectives))
