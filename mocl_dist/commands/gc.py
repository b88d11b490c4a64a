from typing import Annotated

from typer import Argument, Option

from mocl_dist.errors import InputError


def gc(
    out: Annotated[
        str | None,
        Argument(metavar="[OUT]", help="The output folder. Default: $MOCL_DIST_OUT, or ./results."),
    ] = None,
    delete: Annotated[bool, Option("--delete", help="Delete them as well as listing them.")] = False,
    shared_with: Annotated[
        list[str] | None,
        Option(metavar="FOLDER", help="Another results folder that uses this store. Name every one."),
    ] = None,
    not_shared: Annotated[
        bool, Option("--not-shared", help="Confirm that no other results folder uses this store.")
    ] = False,
) -> None:
    """List the stored stages and scores that no sweep uses."""
    from mocl_dist.driver.maintenance.garbage import collect
    from mocl_dist.driver.output.paths import out_folder
    from mocl_dist.store import Folder

    if shared_with and not_shared:
        raise InputError("--shared-with and --not-shared contradict each other; give one of them")
    others = [Folder.at(folder) for folder in shared_with or ()]
    unused = collect(out_folder(out), others if others or not_shared else None, delete)
    for key, size in unused.items():
        print(f"{key}  {size:,} bytes")
    ending = "; deleted" if delete else "; --delete deletes them" if unused else ""
    print(f"{len(unused)} unused, {sum(unused.values()) / 1e6:,.1f} MB{ending}")
