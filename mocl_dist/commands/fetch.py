from pathlib import Path
from typing import Annotated

from typer import Option

from mocl_dist.commands.arguments import Overrides, SweepFile


def fetch(
    name_or_file: SweepFile,
    overrides: Overrides = None,
    data_dir: Annotated[
        Path | None, Option(help="The data is in this folder, so fetch only the model.")
    ] = None,
) -> None:
    """Download a sweep's model and data into the caches under HF_HOME, for nodes that are offline."""
    from mocl_dist.backbones.sources.identity import fetch_files, identify, load_tokenizer
    from mocl_dist.data.tasks import load_tasks
    from mocl_dist.spec import load_variants

    specs = [variant.spec for variant in load_variants(name_or_file, overrides or (), data_dir)]
    for backbone in dict.fromkeys(spec.backbone for spec in specs):
        model = identify(backbone, bf16_device=False)
        load_tokenizer(model)
        print(f"{model.model}: fetching", flush=True)
        print(f"{model.model}: in {fetch_files(model).folder}")
    on_hub = {
        task.model_dump_json(): (name, task, spec)
        for spec in specs
        for name, task in spec.tasks.items()
        if task.hub
    }
    for name, task, spec in on_hub.values():
        load_tasks({name: task}, spec.data, spec.evaluate.held_out)
        print(f"{name}: {task.hub} is cached")
    print("Offline nodes need this HF_HOME, shared or copied, and HF_HUB_OFFLINE=1.")
