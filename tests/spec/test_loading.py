import json
import os

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mocl_dist.errors import InputError
from mocl_dist.registry import Range
from mocl_dist.spec import SweepSpec, load_sweep, preset_names, yaml_text

seeded = settings(
    derandomize=True, deadline=None, database=None, max_examples=100, suppress_health_check=list(HealthCheck)
)
BASE = "tasks: {a: {train: a.csv}, my.task 2: {train: b.csv, text: [x, y]}}\n"


@pytest.fixture
def sweep(tmp_path):
    def load(*overrides, text=BASE, **options):
        (tmp_path / "sweep.yaml").write_text(text, encoding="utf-8")
        return load_sweep(tmp_path / "sweep.yaml", overrides, **options)

    return load


def dumped(spec):
    return yaml_text.dump(spec.model_dump(mode="json", exclude_none=True))


def test_defaults_are_filled_in_and_paths_follow_the_file(sweep, tmp_path):
    spec = sweep()
    assert (spec.name, spec.orders, spec.search) == ("sweep", [["a", "my.task 2"]], None)
    assert spec.tasks["a"].train == str(tmp_path / "a.csv")


def test_scalars_take_the_type_of_their_field(sweep):
    spec = sweep(text="tasks: {no: {train: a.csv, labels: {01: 1.0, yes: NA}}}\nparams: {lr: 1e-3}")
    assert (spec.tasks["no"].labels, spec.params.lr) == ({"01": "1.0", "yes": "NA"}, 0.001)


def test_a_description_is_inherited_only_while_the_experiment_is_the_same(sweep):
    def description(text, *overrides):
        return sweep(*overrides, text=f"extends: mtl5_t5\n{text}").description

    assert description("workers: {retries: 0}", "engine=torch") == load_sweep("mtl5_t5").description != ""
    assert description("orders: [[agnews, yahoo]]") == description("", "data.train_per_class=2") == ""
    assert description("seeds: [7]\ndescription: mine") == "mine"


def test_extends_merges_mappings_and_replaces_lists_and_text(sweep):
    spec = sweep(
        text="extends: mtl5_t5\nseeds: [7]\nbackbone: {max_length: 9}\ntasks: {yahoo: {text: {q: x}}}"
    )
    assert (spec.name, spec.seeds, spec.tasks["yahoo"].text) == ("sweep", [7], {"q": "x"})
    assert (spec.backbone.model, spec.backbone.max_length) == ("google-t5/t5-large", 9)


def test_a_dotted_key_changes_one_field_of_text(sweep):
    assert sweep("tasks.my.task 2.text.y=z").tasks["my.task 2"].text == {"x": "x", "y": "z"}


@pytest.mark.parametrize("removal", [[], ["tasks.dbpedia=null"]])
def test_a_task_in_no_order_is_dropped_with_its_params(removal):
    spec = load_sweep("mtl5_t5", [*removal, "orders=[yahoo, agnews]"])
    assert (list(spec.tasks), list(spec.params.tasks)) == (["yahoo", "agnews"], ["yahoo"])


def test_a_shadowed_override_is_warned_of(caplog):
    params = load_sweep("mtl5_t5", ["params.lr=1e-3"]).params
    assert (params.of("yahoo", "mocl").lr, params.of("agnews", "mocl").lr) == (0.02, 0.001)
    assert "params.lr does not reach dbpedia, yahoo" in caplog.text


def test_a_dimension_changes_between_range_and_list():
    def space(override):
        return load_sweep("mtl5_t5", ["methods=per_task", f"search.space.{override}"]).search.space.of(
            "yahoo", "per_task"
        )

    assert space("lr=[1e-2, 0.1]") == {"lr": [0.01, 0.1], "prefix_length": [10, 20, 50]}
    assert space("lr=0.1")["lr"] == [0.1]
    assert space("lr.high=1")["lr"] == Range(low=1e-3, high=1, log=True)
    assert space("prefix_length={low: 2, high: 9}")["prefix_length"] == Range(low=2, high=9)
    assert list(space("prefix_length=null")) == ["lr"]


def test_a_file_replaces_a_hub_source_and_the_reverse(sweep, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task = load_sweep("long15_t5", ["tasks.rte.train=mine.csv"]).tasks["rte"]
    assert (task.hub, task.hub_config, task.train, task.test) == (
        None,
        None,
        str(tmp_path / "mine.csv"),
        None,
    )
    assert load_sweep("long15_t5", ["tasks.rte.test=train"]).tasks["rte"].hub == "nyu-mll/glue"
    task = sweep("tasks.a.hub=some/set").tasks["a"]
    assert (task.hub, task.train) == ("some/set", None)


def test_data_dir_swaps_the_source_and_keeps_overrides(tmp_path):
    overrides = ["tasks.agnews.train=mine.csv", "tasks.agnews.text=title"]
    task = load_sweep("mtl5_t5", overrides, tmp_path).tasks["agnews"]
    assert (task.hub, task.text, task.labels["1"]) == (None, {"title": "title"}, "world")
    assert (task.train, task.test) == (str(tmp_path / "mine.csv"), str(tmp_path / "mtl5/test/agnews.csv"))


def test_a_file_beside_the_sweep_is_found_under_data_dir_too(sweep, tmp_path):
    (tmp_path / "a.csv").touch()
    (tmp_path / "data").mkdir()
    paths = [task.train for task in sweep(data_dir=tmp_path / "data").tasks.values()]
    assert paths == [str(tmp_path / "a.csv"), str(tmp_path / "data" / "b.csv")]


def test_a_preset_without_a_hub_source_says_what_to_download():
    with pytest.raises(InputError, match=r"give --data-dir.*WebOfScience\.zip"):
        load_sweep("wos_bert")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("params.rl=1", "params.rl: unknown field"),
        ("tasks.a.lable=x", 'tasks.a.lable: unknown field; did you mean "label"'),
        ("params.tasks.aa.lr=1", 'params.tasks.aa: unknown task; did you mean "a"'),
        ("params.tasks.a.lr=-1", "params.tasks.a.lr: .*greater than 0"),
        ("params.lr=nan", "params.lr: .*finite"),
        ("methods=[mocll]", 'methods.0: unknown value "mocll"; did you mean "mocl"'),
        ("orders=[[a, a]]", 'orders.0: "a" is listed twice'),
        ("search.seeds=0", "search.seeds: 0 is also in `seeds`"),
        ("search.space.lr={low: 1, high: 1}", "search.space.lr: low must be below high"),
        ("search.sampler=grid", "a grid needs a list"),
        ("backbone.precision=fp16", "overflow in fp16"),
        ("tasks.a.download={text}", "tasks.a.download: expected text; put quotation marks"),
        ("name=../x", "cannot name a folder"),
        ("data.test_rows=", "give a value, or null"),
        ("params.lr", "not of the form key=value"),
    ],
)
def test_an_error_names_the_source_the_field_and_the_way_out(sweep, override, message):
    with pytest.raises(InputError, match=f"^command line: .*{message}"):
        sweep(override)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "seeds: [0]\nseeds: [1]", 'line 3: "seeds" is given twice'),
        (BASE + "seed: 1", 'did you mean "seeds"'),
        ("tasks: [", "not valid YAML"),
        ("# mine\nname:\N{NO-BREAK SPACE}a\nseeds: [0]", "line 2 has a no-break space"),
        ("extends: sweep.yaml", "extends itself"),
        ("extends: mtl5_t6", 'did you mean "mtl5_t5"'),
        ("", "expected fields"),
        ("a: " + "[" * 50, "nested more than"),
        ("a: &a [*a]", "aliases expand"),
        (
            "k0: &k0 x\n" + "".join(f"k{n + 1}: &k{n + 1} [{f'*k{n}, ' * 9}]\n" for n in range(9)),
            "aliases expand",
        ),
        ("#" * 1_000_001, "longer than the limit"),
    ],
    ids=range(11),
)
def test_a_bad_file_is_refused_by_name(sweep, text, message):
    with pytest.raises(InputError, match=rf"sweep\.yaml: .*{message}"):
        sweep(text=text)


@pytest.mark.parametrize("preset", preset_names())
def test_a_resolved_preset_loads_back_equal(sweep, tmp_path, preset):
    for data_dir in (tmp_path, None)[: 1 if preset in ("wos_bert", "superni_t5", "trace_llama") else 2]:
        spec = load_sweep(preset, ["search.trials=2", "params.methods.mocl={}"], data_dir)
        assert sweep(text=dumped(spec)) == spec


names = st.text(min_size=1, max_size=8).filter(str.isprintable) | st.sampled_from(
    ["null", "~", "<<", "01", "a.b"]
)


@seeded
@given(names, names | st.sampled_from(["a\nb", "a\x85b", "a\u2028b"]), st.floats(1e-9, 1e3))
def test_any_names_and_rates_survive_overrides_and_dumping(sweep, task, word, lr):
    text = json.dumps({"tasks": {task: {"train": os.devnull, "labels": {task: task}}}}, ensure_ascii=False)
    quoted = json.dumps(task, ensure_ascii=False)
    spec = sweep(f"params.tasks={{{quoted}: {{lr: {lr}}}}}", text=text).model_copy(
        update={"description": word}
    )
    assert (spec.params.of(task, "mocl").lr, spec.tasks[task].labels) == (lr, {task: task})
    assert sweep(text=dumped(spec)) == spec


@seeded
@given(st.from_regex(r"[a-z0-9_ ]{1,4}(\.[a-z]{1,3}){0,2}", fullmatch=True), st.integers(1, 99))
def test_any_task_name_is_reached_by_a_dotted_key(sweep, task, epochs):
    text = json.dumps({"tasks": {task: {"train": "a.csv"}}})
    assert sweep(f"params.tasks.{task}.epochs={epochs}", text=text).params.tasks == {task: {"epochs": epochs}}


parts = [*SweepSpec.model_fields, "a", "lr", "space", "local", "text", "train", "hub", "mocl", "model", "0"]
values = [
    "null",
    "1",
    "-1",
    "x",
    "~x",
    "[]",
    "{}",
    "[[]]",
    "[a]",
    "[{a: 1}]",
    "{a: 1}",
    "{a: null}",
    "*x",
    '"\\0"',
]
starts = ["", "tasks.a.", "tasks.a.local.", "params.tasks.a.", "params.methods.", "search.", "search.space."]
overrides = st.builds(
    lambda start, path, value: f"{start}{'.'.join(path)}={value}",
    st.sampled_from(starts),
    st.lists(st.sampled_from(parts), min_size=1, max_size=2),
    st.sampled_from(values),
)


@settings(seeded, max_examples=400)
@given(st.lists(overrides, min_size=1, max_size=2))
def test_any_override_gives_a_sweep_or_an_input_error(sweep, arguments):
    try:
        spec = sweep(*arguments)
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert sweep(text=dumped(spec)) == spec


def test_several_mappings_are_merged_as_pyyaml_merges_them():
    text = "a: &a {x: one, y: one}\nb: &b {y: two, z: two}\nc: {<<: [*a, *b], z: own}"
    assert yaml_text.parse(text, "file") == yaml.safe_load(text)
