import time

from mocl_dist.commands.arguments import SweepFolder


def status(folder: SweepFolder) -> None:
    """Show the progress of a sweep, whether it is running or has stopped."""
    from mocl_dist.driver.console import duration
    from mocl_dist.driver.output.lease import Heartbeat
    from mocl_dist.results.files import MANIFEST, read_manifest
    from mocl_dist.results.variants import read_results
    from mocl_dist.store import Folder

    sweep = Folder.at(folder)
    if beat := Heartbeat.read(sweep):
        state = "dead" if beat.state == "running" and not beat.seems_alive else beat.state
        heard = duration(max(0, time.time() - beat.written))
        print(f"{sweep}: {state} (process {beat.pid} on {beat.host}, last heard {heard} ago)")
        print(beat.progress)
        if state not in ("running", "finished"):
            print("to resume, run the same command again")
        if sweep.read(MANIFEST) is None:
            return
    manifest = read_manifest(sweep)
    if not beat:
        print(f"{sweep}: {'dead' if manifest.state == 'running' else manifest.state}")
    tables = read_results(sweep, ["trials", "stages", "failures"])
    trials = tables["trials"].group_by(["study", "trial"]).aggregate([])
    print(f"in the tables: {len(tables['stages'])} stages, {len(trials)} trials")
    for cause in dict.fromkeys(tables["failures"]["cause"].to_pylist()):
        print(f"failed: {cause}")
