"""Each kind of module has its own rate and ranges, whatever file it is switched on in."""

import pytest

from mocl_dist import InputError
from mocl_dist.modules.lora import Lora
from mocl_dist.modules.prefix import Prefix
from mocl_dist.registry import Range
from mocl_dist.registry.parameters import default_space
from mocl_dist.spec import load_sweep, load_variants, preset_names, read_preset

KINDS = {"prefix": Prefix.Params, "lora": Lora.Params}
PLAIN = {"tasks": {"a": {"train": "a.csv"}, "b": {"train": "b.csv"}}, "methods": ["per_task"], "search": {}}
LORA_RATES, PREFIX_RATES = (default_space(KINDS[kind])["lr"] for kind in ("lora", "prefix"))


def test_lora_learns_at_a_far_lower_rate_than_a_prefix():
    prefix, lora = (load_sweep(PLAIN, [f"params.module={kind}"]) for kind in KINDS)
    assert (prefix.params.lr, lora.params.lr) == (0.05, 0.003)
    assert prefix.search.space.of("a", "per_task") == {
        "lr": Range(low=1e-3, high=0.3, log=True),
        "prefix_length": [10, 20, 50],
    }
    assert lora.search.space.of("a", "per_task") == {
        "lr": Range(low=1e-4, high=2e-2, log=True),
        "rank": [4, 8, 16],
    }


@pytest.mark.parametrize("preset", preset_names())
def test_a_preset_passes_none_of_its_modules_values_to_another_kind(preset, tmp_path, caplog):
    own = read_preset(preset).params.module
    (other,) = KINDS.keys() - {own}
    spec = load_sweep(preset, [f"params.module={other}", "methods=per_task", "search.trials=2"], tmp_path)
    # A preset that extends `mtl5_t5` has that preset's values for a prefix.
    inherited = read_preset("mtl5_t5").params if preset in ("olora_t5", "mtl5_llama") else None
    for task in spec.tasks:
        rate = inherited.of(task, "per_task").lr if inherited else KINDS[other]().lr
        assert spec.params.of(task, "per_task").lr == rate
        assert spec.search.space.of(task, "per_task") == default_space(KINDS[other])
    assert "params.lr" not in caplog.text


def test_an_axis_of_kinds_gives_each_variant_its_own_values():
    prefix, lora = load_variants("demo", {"variants": {"params.module": ["prefix", "lora"]}})
    assert (prefix.spec.params.lr, lora.spec.params.lr) == (0.1, Lora.Params().lr)
    assert lora.spec.search.space.of("tickets", "mocl")["lr"] == LORA_RATES


@pytest.mark.parametrize("place", ["tasks.yahoo", "methods.per_task.yahoo"])
def test_one_task_of_another_kind_gets_that_kinds_values(place):
    spec = load_sweep(
        "mtl5_t5", ["methods=per_task", f"params.{place}.module=lora", "for_module.lora.params.rank=2"]
    )
    yahoo, dbpedia = (spec.params.of(task, "per_task") for task in ("yahoo", "dbpedia"))
    assert (yahoo.lr, yahoo.rank, dbpedia.lr) == (Lora.Params().lr, 2, 0.02)
    assert spec.search.space.of("yahoo", "per_task")["lr"] == LORA_RATES
    assert spec.search.space.of("dbpedia", "per_task")["lr"] == PREFIX_RATES


def test_later_layers_lie_over_a_kinds_values_as_over_any():
    def rates(*overrides):
        params = load_sweep("mtl5_t5", overrides).params
        return [params.of(task, "mocl").lr for task in ("agnews", "yahoo")]

    assert rates() == [0.05, 0.02]
    assert rates("params.lr=0.01") == [0.01, 0.02]
    assert rates("params.lr=0.01", "params.tasks=null") == [0.01, 0.01]
    assert rates("params.lr=0.01", "params.module=lora") == [0.01, 0.01]
    assert rates("params.lr=0.01", "for_module.prefix.params.lr=0.2") == [0.2, 0.02]


def test_a_files_own_rate_stays_when_its_module_is_switched_and_that_is_said(caplog):
    stated = PLAIN | {"params": {"lr": 0.1}}
    assert load_sweep(stated, ["params.module=lora", "params.lr=null"]).params.lr == Lora.Params().lr
    assert load_sweep(stated, ["params.lr=0.01", "params.module=lora"]).params.lr == 0.01
    assert not caplog.text
    assert load_sweep(stated, ["params.module=lora"]).params.lr == 0.1
    assert "sets params.lr for prefix modules, which now also applies to lora" in caplog.text
    ranges = {"space": {"lr": {"low": 0.01, "high": 0.3}}}
    load_sweep(PLAIN | {"params": {"tasks": {"a": {"lr": 0.2}}}, "search": ranges}, ["params.module=lora"])
    assert "sets search.space.lr, params.tasks.a.lr for prefix modules" in caplog.text


@pytest.mark.parametrize("override", ["for_module=null", "for_module.prefix=null"])
def test_null_deletes_a_kinds_values(override):
    assert load_sweep("demo", [override]).params.lr == Prefix.Params().lr != load_sweep("demo").params.lr


def test_ranges_for_a_kind_ask_for_no_search():
    assert load_sweep("demo", ["search=null"]).search is None


def test_a_given_space_replaces_the_default_ranges_unless_they_are_asked_for():
    def names(*overrides):
        return list(load_sweep(PLAIN, ["methods=ewc", *overrides]).search.space.of("b", "ewc"))

    assert names() == ["lr", "prefix_length", "ewc_strength"]
    assert names("search.space.prefix_length=null") == ["lr", "ewc_strength"]
    assert names("search.space.epochs=[1, 2]") == ["epochs"]
    assert names("search.space.epochs=[1, 2]", "search.default_ranges=true") == [
        *("lr", "prefix_length", "epochs", "ewc_strength")
    ]
    assert names("search.space.methods.ewc.b.lr=[]") == ["prefix_length", "ewc_strength"]


def test_a_resolved_sweep_resolves_to_itself():
    spec = load_sweep(PLAIN, ["methods=[per_task, ewc]", "params.methods.per_task.b.module=lora"])
    assert load_sweep(spec.model_dump(mode="json", exclude_none=True)) == spec


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("for_module.lorra.params.lr=1", 'for_module.lorra: unknown kind of module; did you mean "lora"'),
        ("for_module.lora.lr=1", "for_module: expected `params` or `search` for each kind"),
        ("for_module=lora", "for_module: expected `params` or `search` for each kind"),
        ("for_module.prefix.params.module=lora", "for_module.prefix: it cannot choose the kind of module"),
        ("for_module.prefix.params.lr=-1", "command line: for_module.prefix: params.lr: input should be"),
        ("for_module.lora.params.rnak=2", "for_module.lora.params.rnak: unknown field"),
        ("search.sampler=grid", "search.space.lr: a grid needs a list of values"),
        ("search.space.prefix_lenght=null", 'did you mean "prefix_length"'),
    ],
)
def test_a_mistake_is_named(override, message):
    with pytest.raises(InputError, match=message):
        load_sweep(PLAIN, [override])
