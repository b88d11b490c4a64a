from typing import Annotated

from typer import Option

from mocl_dist.commands.arguments import DataDir, NoSearch, Out, Overrides, SweepFile, Workers
from mocl_dist.errors import InputError


def sweep(
    name_or_file: SweepFile,
    overrides: Overrides = None,
    data_dir: DataDir = None,
    out: Out = None,
    no_search: NoSearch = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Check the data and print the plan.")] = False,
    show: Annotated[
        int | None,
        Option(
            min=1,
            metavar="N",
            help="With --dry-run, print each task's first N training rows as the model gets them.",
        ),
    ] = None,
    workers: Workers = None,
) -> None:
    """Tune, train and score. Running it again resumes, and trains nothing twice."""
    from mocl_dist.driver.output.paths import out_folder
    from mocl_dist.spec import load_variants

    if show and not dry_run:
        raise InputError("--show prints rows in place of training; add --dry-run")
    if dry_run:
        variants = load_variants(name_or_file, overrides or (), data_dir)
        from mocl_dist.driver.planning.dry_run import describe_plan
        from mocl_dist.driver.steps.preparing import prepare_variants, show_variants

        prepared = prepare_variants(variants, not no_search)
        if show:
            print(*show_variants(prepared, show), "", sep="\n")
        print(*describe_plan(prepared, out_folder(out), workers), sep="\n")
        return
    from mocl_dist.driver.sweeping import write_sweep

    write_sweep(name_or_file, overrides or (), data_dir, out, not no_search, workers)
