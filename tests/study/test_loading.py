from importlib import resources

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from masksweep.core.errors import MasksweepError
from masksweep.study.document import parse
from masksweep.study.loading import load_study, parse_overrides

HEAD = "tasks: [subject_verb_singular]\nmodels: [bert_small_pretrained]\n"
PRESETS = [f.name[:-5] for f in (resources.files("masksweep.study") / "presets").iterdir()]


@pytest.fixture
def load(tmp_path):
    def write_and_load(text, *assignments):
        path = tmp_path / "my study.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_study(path, parse_overrides(assignments))

    return write_and_load


def test_defaults_are_the_papers(load):
    study = load(HEAD)
    [experiment] = study.experiments
    data, base, masks = experiment.data, experiment.base, experiment.masks
    assert (data.train, data.val, data.test) == (9500, 500, 1000)
    assert (data.partition_val, data.partition_test) == (300, 300)
    assert (base.seeds, base.lr, base.batch_size) == ([0, 1, 2], [1e-5], [32])
    assert (base.epochs, base.patience, base.gate) == (100, 30, 0.9)
    assert (masks.lr, masks.init) == ([0.01, 0.0001], [0.1, 0.05, 0, -0.05])
    assert (masks.start, masks.penalty) == (["all", "last_two", "last"], [1e-8])
    assert (masks.epochs, masks.batch_size, masks.final_temperature) == (90, 64, 200)
    assert (masks.gate, masks.early_pruning, masks.repeats) == (0.9, True, 3)
    assert study.controls == ["random_network", "random_mask", "random_damage"]


@pytest.mark.parametrize("preset", PRESETS)
def test_a_printed_preset_is_the_same_study(preset, load):
    text = (resources.files("masksweep.study") / "presets" / f"{preset}.yaml").read_text()
    assert load(text).experiments == load_study(preset).experiments


@pytest.mark.parametrize(
    ("line", "section", "key", "value"),
    [
        ("masks: {lr: [1e-4]}", "masks", "lr", [0.0001]),
        ("masks: {lr: 1E-4}", "masks", "lr", [0.0001]),
        ("masks: {lr: [0.01, 1e-2, .01]}", "masks", "lr", [0.01]),
        ("masks: {init: [0, -0.0]}", "masks", "init", [0]),
        ("masks: {gate: 0}", "masks", "gate", 0),
        ("masks: {early_pruning: no}", "masks", "early_pruning", False),
        ("masks:\n  # lr: 1", "masks", "epochs", 90),
        ("base: {seeds: [010, 08]}", "base", "seeds", [10, 8]),
        ("data: {train: 1e4}", "data", "train", 10_000),
        ("data: {train: 10_000}", "data", "train", 10_000),
        ("data: {val: 50}", "data", "partition_val", 50),
        ("data: {val: 50, partition_val: 80}", "data", "partition_val", 80),
    ],
)
def test_values_mean_what_was_typed(load, line, section, key, value):
    assert getattr(getattr(load(HEAD + line).experiments[0], section), key) == value


@given(st.floats(1e-12, 1e6), st.sampled_from(["{:e}", "{:.0e}", "{:g}", "{!r}", "{:.3E}"]))
def test_any_spelling_of_a_number_is_a_number(value, form):
    assert parse(form.format(value), "test") == float(form.format(value))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_and_crlf_change_nothing(load, encoding):
    text = HEAD + "masks:\n  epochs: 7  # naïve\n"
    assert load(text.replace("\n", "\r\n").encode(encoding)) == load(text)


def test_a_relative_path_works(load, tmp_path, monkeypatch):
    expected = load(HEAD)
    monkeypatch.chdir(tmp_path)
    assert load_study("my study.yaml") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + "mask: {}", "unknown key 'mask'. Did you mean 'masks'"),
        (HEAD + "masks: {epoch: 3}", "masks: unknown key 'epoch'. Did you mean 'epochs'"),
        ("tasks: subject_verb_singlar\nmodels: bert_tiny", "mean 'subject_verb_singular'"),
        ("tasks: anaphora_plural\nmodels: bert-tiny", "Did you mean 'bert_tiny'"),
        ("tasks: anaphora_plural", "models: required"),
        ("tasks: anaphora_plural\nmodels: vit", "needs a model for text input"),
        (HEAD + "masks: {lr: 1}\nmasks: {init: 1}", "'masks' is given twice, on lines 3 and 4"),
        (HEAD + "masks: {lr: []}", "masks.lr: the list is empty"),
        (HEAD + "masks: {epochs: -1}", "masks.epochs: got -1, but it should be greater"),
        (HEAD + "base: {epochs: -1}", "base.epochs: got -1"),
        (HEAD + "masks: {gate: 90}", "masks.gate: got 90.*write 0.9 for 90%"),
        (HEAD + "masks: {lr: [0.1, .nan]}", r"masks.lr\[1\]: got"),
        (HEAD + "masks: {lr: true}", "should be a number"),
        (HEAD + "masks:\n  lr: 0.1, 0.01", "Write a list in brackets"),
        (HEAD + "masks: {epochs: 1:30}", "masks.epochs: got '1:30'"),
        (HEAD + "masks: 3", "should be keys with values"),
        (HEAD + "masks:\n\tlr: 1", "line 4.*Use spaces, not tabs"),
        (HEAD + "masks:\xa0\n  lr: 1", "non-breaking spaces"),
        (f"```yaml\n{HEAD}```", "Remove the ``` lines"),
        (HEAD + "controls: [random]", "'random_network', 'random_mask'|'random_network' or"),
        (HEAD + "resources: {gpus_per_trial: many}", "resources.gpus_per_trial: got 'many'"),
        (HEAD + "data: {train: 2000000}", "data.train: got 2000000.*1000000"),
        (HEAD + "name: !!python/object/apply:os.getcwd []", "not valid YAML"),
        (HEAD.encode() + b"# caf\xe9", "Save it as UTF-8"),
        ("", "should hold keys"),
        ("tasks: inside_contact\nmodels: vit\ndata: {image_size: 40}", "a multiple of 16"),
        (
            "tasks: planted\nmodels: [planted_modular, {name: planted_modular, base: {gate: 0}}]",
            "given twice with different settings",
        ),
    ],
)
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(MasksweepError, match=f"(?s)my study.yaml.*({message})"):
        load(text)


@pytest.mark.parametrize(
    "text",
    [
        HEAD + "#" * 300_000,
        "a: " + "[" * 5000,
        "a: &a [*a]",
        "a0: &a0 [1, 1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40)),
        HEAD + yaml.dump({"masks": {key: list(range(1, 99)) for key in ("lr", "init", "penalty")}}),
    ],
    ids=["size", "nesting", "cycle", "aliases", "grid"],
)
def test_input_past_a_limit_is_refused(load, text):
    with pytest.raises(MasksweepError, match="limit"):
        load(text)


def test_the_nearer_setting_wins_and_the_command_line_wins_over_all(load):
    text = """
tasks: [{name: anaphora_plural, masks: {epochs: 2, repeats: 2}}, inside_contact]
models: [{name: mine, extends: bert_tiny, masks: {epochs: 3}}, resnet_tiny]
masks: {epochs: 1, repeats: 1}
controls: []
"""
    study = load(text)
    assert [(e.task, e.model, e.masks.epochs, e.masks.repeats) for e in study.experiments] == [
        ("anaphora_plural", "mine", 3, 2),
        ("inside_contact", "resnet_tiny", 1, 1),
    ]
    assert study.controls == []
    forced = load(text, "masks.epochs=9", "masks.lr=[1e-3]").experiments
    assert [(e.masks.epochs, e.masks.lr) for e in forced] == [(9, [0.001])] * 2


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (["masks.lr"], "KEY=VALUE"),
        (["masks.lr=[1"], "--set masks.lr.*not valid YAML"),
        (["masks.lrr=1"], "Did you mean 'lr'"),
        (["tasks.name=x"], "tasks has no keys"),
        (["masks.lr=1", "masks.lr=2"], "twice"),
    ],
)
def test_a_bad_assignment_is_named(load, assignments, message):
    with pytest.raises(MasksweepError, match=message):
        load(HEAD, *assignments)


def test_a_missing_study_is_named():
    with pytest.raises(MasksweepError, match="Did you mean 'quickstart'"):
        load_study("quikstart")
    with pytest.raises(MasksweepError, match=r"Cannot read the study file absent\.yaml"):
        load_study("absent.yaml")
