"""What of a run folder can still be relied on."""

from masksweep.store.records import Record
from masksweep.store.run_folder import RunFolder


def recover(folder: RunFolder) -> tuple[dict[str, Record], set[str], int]:
    """The sound records, the ids of the intact files, and how many trials have lost their file.

    Those trials' records are removed, so they run again. Only the lease's holder may call this.
    """
    folder.clear_leftovers()
    records, intact = folder.read_records(), folder.intact_files()
    parents = {record.provenance.get("work", {}).get("weights") for record in records.values()}
    lost = [
        id
        for id, record in records.items()
        if record.outcome == "finished"
        and id not in intact
        and (id in parents or record.provenance.get("seal") or "kept_weights" in record.metrics)
    ]
    for id in lost:
        folder.remove(f"records/{id}.json")
        del records[id]
    return records, intact, len(lost)
