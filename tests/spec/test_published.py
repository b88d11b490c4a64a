import pytest

from mocl_dist.spec import load_sweep, read_preset
from mocl_dist.spec.published import differences, row_counts_differ

PAPER = ["mtl5_t5", "mtl5_bert", "wos_bert", "afrisenti_xlmr"]


def published_rows(spec):
    rows = {
        task: {"train": 0, "test": 0, "all": 0} | spec.published.rows.get(task, {}) for task in spec.tasks
    }
    rows[spec.orders[0][0]]["all"] = spec.published.total_rows or 0
    return rows


@pytest.mark.parametrize(
    ("preset", "length", "prefix", "rates", "orders"),
    [
        ("mtl5_t5", 512, 50, [2e-2, 5e-2, 2e-2, 5e-2], 3),
        ("mtl5_bert", 256, 20, [8e-4, 2e-3, 1e-3, 2e-3, 2e-3], 4),
        ("wos_bert", 256, 16, [3e-2] * 7, 1),
        ("afrisenti_xlmr", 128, 8, [2e-4] * 12, 3),
        ("long15_t5", 512, 10, [5e-2] * 15, 3),
    ],
)
def test_presets_hold_the_published_settings(preset, length, prefix, rates, orders):
    spec = read_preset(preset)
    params = [spec.params.of(task, "mocl") for task in spec.tasks]
    assert [each.lr for each in params] == rates
    assert {(each.prefix_length, each.epochs, each.patience, each.batch_size) for each in params} == {
        (prefix, 40, 5, 8)
    }
    assert (spec.backbone.max_length, spec.compose.key_init, len(spec.seeds)) == (length, "uniform", 3)
    assert (spec.methods[0], len(spec.methods)) == ("mocl", 5)
    assert [sorted(order) for order in spec.orders] == [sorted(spec.tasks)] * orders
    assert spec.published.rows.keys() == spec.tasks.keys() or spec.published.total_rows == 11_967
    assert all(len(figure.orders) in (0, orders) for figure in spec.published.figures)


@pytest.mark.parametrize(
    ("preset", "keep", "clip_norm"),
    [
        *((preset, "best", None) for preset in (*PAPER, "long15_t5", "mtl5_llama", "superni_t5")),
        ("olora_t5", "last", None),
        ("trace_llama", "last", 1),
    ],
)
def test_every_method_of_a_preset_steps_as_the_paper_does(preset, keep, clip_norm):
    spec = read_preset(preset)
    params = [spec.params.of(task, method) for task in spec.tasks for method in spec.methods]
    assert {
        (each.keep, each.clip_norm, each.schedule, each.warmup, each.weight_decay) for each in params
    } == {(keep, clip_norm, "constant", 0, 0)}


@pytest.mark.parametrize("preset", [*PAPER, "long15_t5"])
def test_how_a_sweep_is_run_is_no_difference(preset, tmp_path):
    overrides = [
        "engine=torch",
        "workers.gpu_share=0.5",
        "search.trials=2",
        "seeds=[4, 5, 6]",
        "methods=mocl",
    ]
    spec = load_sweep(preset, overrides, tmp_path)
    assert differences(spec, published_rows(spec)) == []


@pytest.mark.parametrize(
    ("override", "phrases"),
    [
        ("backbone.model=tiny", ["backbone.model is tiny, not google-t5/t5-large"]),
        ("data.test_rows=null", ["data.test_rows is unset, not 7600"]),
        ("data.tasks.yahoo.test_rows=all", ["data.tasks.yahoo.test_rows is unset, not 7600"]),
        ("data.tasks.yahoo.test_rows=7600", []),
        ("params.clip_norm=1", ["clip_norm is 1.0, not unset"]),
        ("compose.weights=cosine", ["compose.weights is cosine, not softmax"]),
        ("scoring=generate", ["scoring is generate, not rank"]),
        ("seeds=0", ["1 seed, not 3"]),
        ("params.epochs=2", ["epochs is 2, not 40"]),
        ("params.rank=2", []),
        ("params.methods.epi.yahoo.lr=0.1", ["lr is 0.1, not 0.02 (yahoo)"]),
        ("orders=[dbpedia, amazon, yahoo, agnews]", ["1 of the 3 orders"]),
        ("orders=[agnews, amazon, yahoo, dbpedia]", ["other orders"]),
        ("orders=[agnews, amazon]", ["without dbpedia, yahoo"]),
        ("tasks.yahoo.text=best_answer", ["yahoo has other text"]),
        ("published=null", []),
    ],
)
def test_each_departure_is_named(override, phrases):
    assert differences(load_sweep("mtl5_t5", [override]), published_rows(read_preset("mtl5_t5"))) == phrases


def test_more_rows_differ_only_where_no_cap_draws_from_them():
    def found(preset, task, **sizes):
        spec = read_preset(preset)
        return differences(spec, published_rows(spec) | {task: sizes})

    assert found("mtl5_bert", "yelp", train=650_000, test=50_000) == []
    assert found("mtl5_bert", "yelp", train=4600, test=7600) == ["yelp has 4,600 training rows, not 116,000"]
    assert found("afrisenti_xlmr", "tso", train=804, test=300) == ["tso has 300 test rows, not 254"]
    assert found("wos_bert", "civil", all=33) == ["the tasks have 12,000 rows, not 11,967"]


def test_the_laptop_preset_is_not_comparable():
    spec = load_sweep("mtl5_small")
    assert "backbone.model is google-t5/t5-small, not google-t5/t5-large" in differences(spec, {})


def test_other_row_counts_are_told_apart_from_other_settings():
    spec = load_sweep("mtl5_bert", ["seeds=[0]"])
    rows = published_rows(spec)
    assert differences(spec, rows) and not row_counts_differ(spec, rows)
    assert row_counts_differ(spec, rows | {"yelp": {"train": 4600, "test": 7600}})
