from collections.abc import Sequence
from typing import Annotated

import typer

from octdaemon.cli.choosing import checked_uids
from octdaemon.cli.options import ConfigOption, DataDirOption, YesOption, audit_command, load_settings, operator


def purge(
    study_uids: Annotated[list[str] | None, typer.Argument(metavar="STUDY_UID", help="Only these studies.")] = None,
    older_than: Annotated[
        float | None, typer.Option(min=0, metavar="DAYS", help="Only what came at least this long ago.")
    ] = None,
    only_elsewhere: Annotated[
        bool, typer.Option("--only-elsewhere", help="Only what an archive is known to have.")
    ] = False,
    yes: YesOption = False,
    data_dir: DataDirOption = None,
    config: ConfigOption = None,
) -> None:
    """Delete originals for good. Results stay, as does whatever is held or not yet screened or forwarded."""
    from octdaemon.service import worklist
    from octdaemon.service.data_dir import existing_database, open_spool
    from octdaemon.service.disk_reserve import is_disk_full
    from octdaemon.service.retention import DAY_SECONDS
    from octdaemon.service.retention import purge as purge_originals
    from octdaemon.service.spool_label import require_same_spool
    from octdaemon.store import retention
    from octdaemon.store.database import Transaction

    if not study_uids and older_than is None:
        raise typer.BadParameter("Name studies, or give --older-than DAYS.")
    uids = checked_uids(study_uids or ())
    settings = load_settings(config, data_dir=data_dir)
    with existing_database(settings) as database:
        require_same_spool(database, open_spool(settings))  # or the files would only be marked as deleted
        if not is_disk_full(settings.data_dir):  # it writes; without it, a changed study counts as unseen
            worklist.catch_up(settings, database)
        with database.read() as tx:
            chosen = retention.purgeable(uids, tx.now - (older_than or 0) * DAY_SECONDS, only_elsewhere=only_elsewhere)
            stakes = retention.stakes(tx, chosen)
        if not stakes.objects:
            print("There is nothing of that to delete.")
            return
        print(
            f"{stakes.objects} objects, {stakes.size / 1e6:,.0f} MB. {stakes.only_copies} may be the ONLY COPY, "
            f"and {stakes.to_be_seen} have yet to be seen by a reader."
        )
        if not yes:
            typer.confirm("Delete them?", abort=True)

        def audit(tx: Transaction) -> None:
            retention.note_purge(tx, operator(), studies=uids, older_than_days=older_than, **vars(stakes))
            audit_command(tx, _describe_purge(stakes.objects, stakes.only_copies, uids, older_than))

        print(f"Deleted {purge_originals(settings, database, chosen, audit)}.")


def _describe_purge(object_count: int, only_copy_count: int, study_uids: Sequence[str], days: float | None) -> str:
    studies = f" of studies {', '.join(study_uids)}" if study_uids else ""
    age = "" if days is None else f" older than {days:g} days"
    return f"purged {object_count} originals{studies}{age}; {only_copy_count} may have been the only copy"
