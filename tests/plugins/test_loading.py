"""Naming a plugin: what keys cover of its code, and what is refused."""

import inspect
import pickle
import sys

import pytest

import mocl_dist.plugin
from mocl_dist import InputError
from mocl_dist.driver.steps.preparing import prepare
from mocl_dist.registry import Plugin, Registry, sources
from mocl_dist.results.schemas import SCHEMAS
from mocl_dist.runs.walk import walk_run
from mocl_dist.spec import Params, load_sweep
from mocl_dist.spec.own_params import COLUMNS
from mocl_dist.spec.params import built_in_kinds
from mocl_dist.store import Record

HEADER = "from mocl_dist.plugin import *\n"


def method_source(name="mine", body="pass", base="Method"):
    return f'{HEADER}@register("{name}")\nclass Mine({base}):\n    {body}\n'


def stage_ids(file, *overrides):
    runs = prepare(load_sweep(file, overrides), search=False).plan.given_runs()
    return {run.chain.method: list(run.chain.plan_ids()) for run in runs}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_an_edit_changes_the_keys_of_its_method_alone_and_a_comment_changes_none(sparse):
    before, plugin = stage_ids(sparse), sparse.with_name("sparse_mocl.py")
    assert before["mocl"] == stage_ids(sparse, "plugins=null", "methods=mocl")["mocl"]
    edit(plugin, "of cosines", "of other words\n\n        'A stray string.'")
    edit(plugin, "two best modules", "best modules")
    assert stage_ids(sparse) == before
    edit(plugin, "min(2,", "min(3,")
    after = stage_ids(sparse)
    assert after["mocl"] == before["mocl"] and not {*after["sparse_mocl"]} & {*before["sparse_mocl"]}


def test_its_parameter_changes_only_the_keys_that_read_it(sparse):
    before, after = stage_ids(sparse), stage_ids(sparse, "params.tasks.moods.temperature=0.5")
    assert after["mocl"] == before["mocl"] and after["sparse_mocl"][:2] == before["sparse_mocl"][:2]
    assert after["sparse_mocl"][2] != before["sparse_mocl"][2]
    assert stage_ids(sparse, "params.temperature=0.125", "params.tasks.animals.temperature=9") == before


def test_a_new_method_shares_no_stage_unless_it_asks_to(sparse):
    plugin, methods = sparse.with_name("sparse_mocl.py"), "methods=[mine, per_task]"
    plugin.write_text(method_source(body="chained = False", base="Mocl"))
    own = stage_ids(sparse, methods)
    assert not {*own["mine"]} & {*own["per_task"]}
    edit(plugin, '"mine"', '"mine", shares_first_stage=True')
    assert stage_ids(sparse, methods)["mine"] == own["per_task"]


def test_raising_a_built_in_methods_version_changes_its_keys_and_its_subclasses(sparse, monkeypatch):
    before = stage_ids(sparse)
    monkeypatch.setattr(mocl_dist.plugin.Mocl, "version", 2)
    assert all(stages[-1] != before[method][-1] for method, stages in stage_ids(sparse).items())


@pytest.mark.parametrize(
    ("role", "name", "overrides"),
    [
        ("module", "prefix", []),
        ("module", "lora", ["params.module=lora"]),
        ("metric", "accuracy", []),
        ("method", "per_task", []),  # its code trains MoCL's first stage
    ],
)
def test_raising_a_built_in_version_changes_the_key_of_every_stage_that_uses_it(
    sparse, monkeypatch, role, name, overrides
):
    before = stage_ids(sparse, *overrides)["mocl"]
    component = Registry().find(role, name)
    monkeypatch.setattr(component, "version", component.version + 1)
    assert not {*before} & {*stage_ids(sparse, *overrides)["mocl"]}


@pytest.mark.parametrize(("name", "changed"), [("gaussian", {"gaussian"}), ("key", {"key", "blend"})])
def test_raising_a_built_in_routers_version_changes_only_its_scores(sparse, monkeypatch, name, changed):
    def keys():
        plan = prepare(load_sweep(sparse, ["methods=mocl"]), search=False).plan
        jobs = []
        walk_run(plan.given_runs()[0], lambda job: jobs.append(job) or Record(job.key, "", "", "", {}))
        return plan.digest(), {job.key: getattr(job, "router", None) for job in jobs}

    plan, before = keys()
    monkeypatch.setattr(Registry().find("router", name), "version", 2)
    new_plan, after = keys()
    assert {after[key].name for key in after.keys() - before.keys()} == changed
    assert new_plan != plan  # so the earlier results are set aside


def test_a_file_travels_with_the_sweep_and_no_other_sweep_sees_it(sparse):
    sent = pickle.dumps(Plugin.read(str(sparse.with_name("sparse_mocl.py"))))
    sparse.with_name("sparse_mocl.py").unlink()
    assert Registry([pickle.loads(sent)]).method("sparse_mocl", temperature="2").params.temperature == 2
    with pytest.raises(InputError, match=r'methods\.0: unknown value "sparse_mocl"'):
        load_sweep(sparse, ["plugins=null"])


def test_a_packages_key_covers_what_it_imports_and_workers_must_have_the_same(tmp_path, monkeypatch):
    package = tmp_path / "my_lab"
    package.mkdir()
    files = {
        "__init__": "",
        "methods": "from .maths import SCALE\n" + method_source(),
        "maths": "SCALE = 1",
        "plots": "",
    }
    for name, source in files.items():
        (package / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    first = Plugin.read("my_lab.methods")
    assert "mine" in Registry([first]).names("method")
    (package / "plots.py").write_text("WIDTH = 3")
    assert Plugin.read("my_lab.methods") == first
    (package / "maths.py").write_text("SCALE = 2")
    with pytest.raises(InputError, match="not the code that the driver has"):
        Registry([first])
    with pytest.raises(InputError, match="edited after it was imported"):
        Registry.of(["my_lab.methods"])


@pytest.mark.parametrize("named", [["FILE"], ["FILE", "lab_base"], ["lab_base", "FILE"]])
def test_keys_cover_the_module_that_a_class_or_its_base_comes_from(tmp_path, monkeypatch, named):
    (tmp_path / "site").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "site")
    module, file = tmp_path / "site" / "lab_base.py", tmp_path / "child.py"
    module.write_text(method_source("base", "scale = 1"))
    file.write_text("from lab_base import Mine as Base\n" + method_source("child", "shift = 1", "Base"))

    def codes():
        """As in a new process, and the same on a worker."""
        monkeypatch.setattr(sources, "_imported", {})
        sources._execute.cache_clear()
        registry = Registry.of(str(file) if each == "FILE" else each for each in named)
        here, there = (
            [each.code("method", name) for name in ("base", "child")]
            for each in (registry, Registry(registry.plugins))
        )
        del sys.modules["lab_base"]
        assert here == there
        return here

    first = codes()
    edit(file, "shift = 1", "shift = 22")
    second = codes()
    assert second[0] == first[0] and second[1] != first[1]
    edit(module, "scale = 1", "scale = 22")
    assert not {*codes()} & {*second}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def broken(:", r"cannot read .*line 1"),
        (HEADER + "\n1 / 0", r"sparse_mocl.py:3: ZeroDivisionError"),
        (HEADER, "registers nothing"),
        (HEADER + "@register\nclass Mine(Method): ...", "give register a name"),
        (method_source(base="object"), "must subclass Method"),
        (method_source("mocl"), "name that is taken"),
        (method_source("a/b"), "needs a name of"),
        (method_source(base="Router"), "must define pick"),
        (method_source(body="class Params(Parameters): heat: float"), "give its parameter heat a default"),
        (method_source(body="class Params(Parameters): lr: float = 1"), "name of a built-in parameter"),
        (
            method_source(body="class Params(Parameters): seed: int = 1"),
            "name of a built-in parameter or column",
        ),
        (method_source(body="class Params(Parameters): sizes: list = []"), "must be a float"),
        (method_source(body="routers = ('gausian',)"), 'router "gausian", and there is none'),
        (method_source(body="chained, forgets = False, True"), "must leave `chained` True"),
        ("import helpers\n" + method_source(), "imports helpers.py from beside it"),
    ],
)
def test_a_faulty_plugin_is_refused_with_its_cause(sparse, source, message):
    sparse.with_name("helpers.py").touch()
    sparse.with_name("sparse_mocl.py").write_text(source)
    with pytest.raises(InputError, match=message):
        stage_ids(sparse, "methods=mine")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("params.temprature=1", 'params.temprature: unknown field; did you mean "temperature"'),
        (
            "params.tasks.moods.temperature=-1",
            "params.tasks.moods.temperature: input should be greater than 0",
        ),
        ("search.space.temperature=[1, hot]", "search.space.temperature: input should be a valid number"),
        ("search.space.module=[lora]", "cannot be searched"),
        ("plugins=absent.py", "cannot read"),
        ("plugins=absent", "no such module is installed"),
    ],
)
def test_its_parameters_are_checked_as_the_built_in_ones_are(sparse, override, message):
    with pytest.raises(InputError, match=message):
        load_sweep(sparse, [override])


def test_no_own_parameter_can_take_a_columns_name():
    declared = {name for each in (Params, *built_in_kinds().values()) for name in each.model_fields}
    assert {*SCHEMAS["trials"].names, *SCHEMAS["stages"].names} <= {*COLUMNS, *declared}


def test_the_plugin_interface_stays_as_released():
    """Add to it; never take away."""
    offered = {name: getattr(mocl_dist.plugin, name) for name in mocl_dist.plugin.__all__}
    signatures = {
        "Method.begin_task": "task weights",
        "Method.training_rows": "task",
        "Method.validation_rows": "task",
        "Method.mixing_weights": "lineage inputs",
        "Method.compose": "kind lineage inputs",
        "Method.loss": "task weights batch",
        "Method.before_step": "task weights",
        "Method.after_step": "task weights",
        "Method.end_task": "task weights",
        "Mocl.matches": "lineage inputs",
        "Sequential.begin_task": "task weights",
        "Router.fit": "rows",
        "Router.pick": "embeddings stages",
        "Metric.score": "labels predictions",
        "Metric.upper_bound": "labels predictions scored",
        "ModuleKind.create": "geometry size generator",
        "ModuleKind.mix": "modules weights size",
        "ModuleKind.concatenate": "modules",
        "Composition.update": "attention projection inputs",
        "Geometry.projection": "name",
        "Task.loss": "weights batch dropout composition",
        "Task.compose": "weights batch",
        "Task.generator": "purpose task",
        "Task.rng": "purpose task",
        "TaskWeights.__init__": "config module task_key head statistics extra state old_heads",
        "Examples.take": "rows",
        "Inputs.take": "rows",
    }
    assert offered.keys() == {name.split(".")[0] for name in signatures} | {
        "Parameters",
        "Range",
        "lora_factors",
        "parameter",
        "register",
    }
    for name, expected in signatures.items():
        owner, function = name.split(".")
        assert list(inspect.signature(getattr(offered[owner], function)).parameters)[1:] == expected.split()
