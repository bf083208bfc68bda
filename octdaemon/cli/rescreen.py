from typing import Annotated

import typer

from octdaemon.cli import choosing
from octdaemon.cli.choosing import AccessionsOption, FollowOption, FromOption, NowOption, ToOption
from octdaemon.cli.options import ConfigOption, DataDirOption, load_settings
from octdaemon.domain.errors import OctdaemonError
from octdaemon.domain.origin import Origin


def rescreen(
    study_uids: Annotated[
        list[str] | None, typer.Argument(metavar="STUDY_UID", help="These do not wait for the night window.")
    ] = None,
    first: FromOption = None,
    last: ToOption = None,
    accessions: AccessionsOption = None,
    source: Annotated[
        str | None, typer.Option(metavar="AET@HOST:PORT", help="Also choose from this PACS, and fetch from it.")
    ] = None,
    bundle: Annotated[
        str | None, typer.Option(metavar="NAME_OR_DIR", help="Refuse unless this is the bundle that the daemon serves.")
    ] = None,
    now: NowOption = False,
    follow: FollowOption = False,
    data_dir: DataDirOption = None,
    config: ConfigOption = None,
) -> None:
    """Screen studies again with the daemon's bundle. The new reports supersede the old."""
    from octdaemon.service.data_dir import existing_database
    from octdaemon.store import serving
    from octdaemon.store.fetching import holdings

    settings = load_settings(config, data_dir=data_dir, bundle=bundle)
    choice = choosing.chosen(settings, first, last, accessions, study_uids or ())
    name = choosing.checked_source(source) if source else None
    with existing_database(settings) as database:
        with database.read() as tx:
            daemon = serving.last(tx)
            if not (name or holdings.any_chosen(tx, choice)):
                raise OctdaemonError(
                    f"No study of those {choice.by} is known here, so nothing was queued. "
                    "To look in a PACS too, give --source."
                )
        # Also one from the config, which may have been changed without a restart.
        if daemon and "bundle" in settings.model_fields_set:
            _require_served(settings.bundle, daemon.bundle, daemon.bundle_hash)
        number = choosing.queue(settings, database, Origin.RESCREEN, name, choice, now or bool(study_uids))
        if daemon:
            print(f"The daemon's bundle is {daemon.bundle} ({daemon.bundle_hash[:12]}).", flush=True)
        if follow:
            choosing.follow(database, number)
            choosing.show(settings, database, number)


def _require_served(wanted: str, served: str, served_hash: str) -> None:
    from octdaemon.inference.bundle import load_bundle

    if load_bundle(wanted).content_hash != served_hash:
        raise OctdaemonError(
            f"The daemon serves the bundle {served} ({served_hash[:12]}). Restart it with --bundle {wanted} first, "
            "so that new scans and old ones are screened alike."
        )
