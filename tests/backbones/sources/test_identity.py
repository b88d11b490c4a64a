import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from mocl_dist.backbones.loading import load_backbone
from mocl_dist.backbones.sources.identity import identify, load_tokenizer, weight_bytes
from mocl_dist.data.tokens import Tokens
from mocl_dist.errors import InputError
from mocl_dist.spec.backbone import BackboneSpec
from tests.backbones.cases import assert_identical
from tests.support.models import tiny_bert, tiny_t5

NATIVE = ("t5", "bert", "roberta", "xlmr")
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"


def identity(model, bf16_device=False, **spec):
    return identify(BackboneSpec(model=str(model), **spec), bf16_device)


@pytest.fixture
def folder(tiny, tmp_path):
    return Path(shutil.copytree(tiny("bert").model, tmp_path / "bert"))


def edit(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def rewrite(folder, change):
    weights = {name: each.clone() for name, each in load_file(folder / "model.safetensors").items()}
    change(weights)
    save_file(weights, folder / "model.safetensors")


def test_the_digest_follows_weights_configuration_and_tokenizer_but_nothing_else(folder):
    digests = [identity(folder).digest]
    for name in ("README.md", "generation_config.json", "chat_template.jinja"):
        (folder / name).write_text("{}")
    assert identity(folder, max_length=9).digest == digests[0]
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        with (folder / name).open("ab") as file:
            file.write(b" ")
        digests.append(identity(folder).digest)
    assert len(set(digests)) == 5


def test_precision_and_pooling_are_settled(tiny):
    t5 = tiny("t5").model
    assert [identity(t5, bf16).precision for bf16 in (False, True)] == ["fp32", "bf16"]
    assert identity(t5, True, precision="fp32").precision == "fp32"
    assert (identity(t5, pooling="pooler").pooling, tiny("bert", pooling="cls").pooling) == (None, "cls")


def test_identifying_and_tokenizing_import_no_torch(tiny):
    script = f"""
import sys
from mocl_dist.backbones.sources.identity import identify, load_tokenizer, require_modules, weight_bytes
from mocl_dist.spec import BackboneSpec, Params
for folder in {[tiny(name).model for name in NATIVE]!r}:
    model = identify(BackboneSpec(model=folder, pooling="pooler"), False)
    load_tokenizer(model)(["a text"]), require_modules(model, [Params()]), weight_bytes(model)
sys.exit("torch" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[3]).returncode == 0


@pytest.mark.parametrize("name", NATIVE)
@pytest.mark.parametrize("named", ["as saved", None, "TokenizersBackend"])
def test_the_tokenizer_is_the_one_that_transformers_would_choose(tiny, tmp_path, name, named):
    folder = Path(shutil.copytree(tiny(name).model, tmp_path / name))
    if named != "as saved":
        edit(folder / "tokenizer_config.json", tokenizer_class=named)
    ours, theirs = load_tokenizer(identity(folder)), transformers.AutoTokenizer.from_pretrained(folder)
    assert type(ours) is type(theirs)
    assert ours.backend_tokenizer.to_str() == theirs.backend_tokenizer.to_str()


@pytest.mark.parametrize("name", [*NATIVE, "flan", "shallow_decoder"])
def test_the_weights_size_is_that_of_the_checkpoint(tiny, name):
    weights = load_file(Path(tiny(name).model) / "model.safetensors")
    assert weight_bytes(tiny(name)) == sum(
        each.nbytes for key, each in weights.items() if key != "lm_head.weight"
    )


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"model_type": None}, 'no model_type in its config.json; add it, such as "model_type": "bert"'),
        ({"model_type": "vit"}, '"vit", which is not supported: it is not a text encoder'),
        ({"model_type": "mamba"}, "has no attention layers"),
        ({"model_type": "novel"}, "is unknown to Transformers .* needs a later release"),
        ({"position_embedding_type": "relative_key"}, '"bert with relative_key positions", which is not'),
        ({"is_decoder": True}, '"bert decoder", which is not supported'),
        ({"quantization_config": {"bits": 4}}, "is quantized"),
        ({"vision_config": {}}, "also reads images"),
        ({"num_hidden_layers": "two"}, "has a wrong size"),
        ({"num_hidden_layers": 3}, "lacks 16 weights, such as encoder.layer.2"),
        ({"intermediate_size": 32}, r"intermediate.dense.bias has the shape \[64\], not \[32\]"),
    ],
)
def test_a_configuration_that_cannot_run_is_refused_with_its_cause(folder, fields, cause):
    edit(folder / "config.json", **fields)
    with pytest.raises(InputError, match=cause):
        identity(folder)


def test_a_models_own_code_is_never_run(folder):
    (folder / "novel.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    edit(folder / "config.json", model_type="novel", auto_map={"AutoConfig": "novel.Config"})
    with pytest.raises(InputError, match="code from its repository, which is never run"):
        identity(folder)
    assert not (folder / "ran").exists()


@pytest.mark.parametrize(
    ("name", "spoil", "cause"),
    [
        ("model.safetensors", lambda _: LFS_POINTER, "is a Git LFS pointer"),
        ("pytorch_model.bin", lambda _: LFS_POINTER, "is a Git LFS pointer"),
        ("model.safetensors", lambda _: b"<!DOCTYPE html>", "does not hold weights, but begins b'<!DOC"),
        ("model.safetensors", lambda _: b"", "does not hold weights"),
        ("model.safetensors", lambda data: data[:9] + b"?" + data[10:], "does not hold weights"),
        ("model.safetensors", lambda data: data[:100], "is cut short"),
        ("model.safetensors", lambda data: data[:-1], "is cut short"),
        ("pytorch_model.bin", lambda data: b"PK" + data, "is cut short"),
    ],
)
def test_weights_that_are_not_weights_are_refused_unread(folder, name, spoil, cause):
    data = (folder / "model.safetensors").read_bytes()
    (folder / "model.safetensors").unlink()
    (folder / name).write_bytes(spoil(data))
    with pytest.raises(InputError, match=f"{name} of .* {cause}"):
        identity(folder)


@pytest.mark.parametrize(
    ("architectures", "cause"),
    [(["T5EncoderModel"], "a T5 with no decoder"), (None, "such as decoder.block.0")],
)
def test_a_t5_without_its_decoder_is_refused(tiny, tmp_path, architectures, cause):
    folder = Path(shutil.copytree(tiny("t5").model, tmp_path / "t5"))
    rewrite(folder, lambda weights: [weights.pop(name) for name in [*weights] if name.startswith("decoder")])
    edit(folder / "config.json", architectures=architectures)
    with pytest.raises(InputError, match=cause):
        identity(folder)


def test_an_old_checkpoints_names_are_known(tiny, folder):
    def rename(weights):
        for name in [*weights]:
            old = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
            weights[f"bert.{old}"] = weights.pop(name)

    rewrite(folder, rename)
    rows = Tokens.of([[5, 6, 7]])
    assert_identical(*(load_backbone(model, "cpu").embed(rows) for model in (identity(folder), tiny("bert"))))


def test_a_tokenizer_with_more_tokens_than_embeddings_is_refused(folder):
    tokenizer = load_tokenizer(identity(folder))
    tokenizer.add_tokens(["<item>"])
    tokenizer.save_pretrained(folder)
    with pytest.raises(InputError, match="more tokens than the model: 1, such as '<item>'"):
        load_tokenizer(identity(folder))


def test_a_mask_without_an_embedding_is_allowed(folder):
    tokenizer = load_tokenizer(identity(folder))
    tokenizer.add_special_tokens({"mask_token": "<new_mask>"})
    tokenizer.save_pretrained(folder)
    tokenizer = load_tokenizer(identity(folder))
    assert tokenizer.mask_token_id == len(tokenizer) - 1


def test_byt5_needs_no_vocabulary_file(tmp_path):
    (tiny_t5(tmp_path) / "tokenizer.json").unlink()
    transformers.ByT5Tokenizer().save_pretrained(tmp_path)
    assert load_tokenizer(identity(tmp_path))("é")["input_ids"] == [0xC3 + 3, 0xA9 + 3, 1]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("config.json", "no readable config"),
        ("tokenizer.json", "no tokenizer"),
        ("model.safetensors", "no model"),
    ],
)
def test_a_missing_file_is_named(folder, name, cause):
    (folder / name).unlink()
    with pytest.raises(InputError, match=cause):
        identity(folder)


def test_a_missing_folder_is_not_looked_for_on_the_hub(tmp_path):
    with pytest.raises(InputError, match="there is no folder"):
        identity(tmp_path / "absent")


@pytest.mark.parametrize("name", ["bert", "roberta"])
def test_rows_must_fit_an_encoders_positions(tiny, name):
    assert load_backbone(tiny(name, max_length=512), "cpu").embed(Tokens.of([[7] * 512])).isfinite().all()
    with pytest.raises(InputError, match="513 is more than the 512 positions"):
        tiny(name, max_length=513)


def test_an_absent_pooler_is_refused_when_identifying_or_else_when_loading(tmp_path):
    folder = tiny_bert(tmp_path, pooler=False)
    with pytest.raises(InputError, match="no trained pooler"):
        identity(folder, pooling="pooler")
    with pytest.raises(InputError, match="no trained pooler"):
        load_backbone(replace(identity(folder), pooling="pooler"), "cpu")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda weights: weights["pooler.dense.bias"].zero_(), "no trained pooler"),
        (lambda weights: weights.pop("embeddings.LayerNorm.bias"), "lacks 1 weights, such as embeddings"),
    ],
)
def test_weights_that_were_never_trained_are_refused(folder, change, cause):
    rewrite(folder, change)
    with pytest.raises(InputError, match=cause):
        load_backbone(identity(folder, pooling="pooler"), "cpu")


def test_files_that_changed_since_they_were_identified_are_refused(folder):
    model = identity(folder)
    edit(folder / "config.json", layer_norm_eps=0.1)
    with pytest.raises(InputError, match="not those that this work began with"):
        load_backbone(model, "cpu")


def test_a_pickled_checkpoint_loads_only_if_it_holds_nothing_but_tensors(tiny, folder):
    weights, rows = load_file(folder / "model.safetensors"), Tokens.of([[5, 6, 7]])
    torch.save(weights, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    assert_identical(*(load_backbone(model, "cpu").embed(rows) for model in (identity(folder), tiny("bert"))))
    torch.save(weights | {"extra": SimpleNamespace()}, folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="cannot load the weights"):
        load_backbone(identity(folder), "cpu")


@pytest.mark.parametrize("name", NATIVE)
def test_the_tokenizer_loads_and_tells_words_apart(tiny, name):
    rows = load_tokenizer(tiny(name))(["card_arrival", "card_linking", "Zebra 7", "Zebra 8"])["input_ids"]
    assert len(set(map(tuple, rows))) == 4
