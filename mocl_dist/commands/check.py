from mocl_dist.commands.arguments import DataDir, NoSearch, Out, Overrides, SweepFile, Workers


def check(
    name_or_file: SweepFile,
    overrides: Overrides = None,
    data_dir: DataDir = None,
    out: Out = None,
    no_search: NoSearch = False,
    workers: Workers = None,
) -> None:
    """Try a sweep on every node for a few batches, and say how long it would take."""
    from mocl_dist.driver.check.checking import check_sweep
    from mocl_dist.driver.output.paths import out_folder
    from mocl_dist.driver.steps.preparing import prepare_variants
    from mocl_dist.spec import load_variants

    variants, root = load_variants(name_or_file, overrides or (), data_dir), out_folder(out)
    for line in check_sweep(prepare_variants(variants, not no_search), root, workers):
        print(line, flush=True)  # a job's output is a pipe
