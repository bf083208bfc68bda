"""Empties the outbox. Each destination has its own thread, so one that is down or slow holds up no other."""

import logging
import shlex
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from octdaemon.domain.endpoints import Destination
from octdaemon.domain.listeners import Listener
from octdaemon.service.courier import Courier
from octdaemon.service.data_dir import open_database
from octdaemon.service.loops import keep_doing
from octdaemon.service.membership import Membership, Work
from octdaemon.service.ris.announcer import Announcer, kind_for
from octdaemon.service.ris.ordering import look_up_orders
from octdaemon.settings import Settings
from octdaemon.store import announcements, outbox
from octdaemon.store.bells import Bell
from octdaemon.store.database import Database
from octdaemon.store.outbox import OPTIONAL_KINDS, Kind
from octdaemon.store.supersession import drop_superseded

logger = logging.getLogger(__name__)

Route = tuple[Destination | Listener, tuple[Kind, ...]]


def run(settings: Settings, ready: Callable[[], None], stopping: threading.Event) -> None:
    with ExitStack() as stack:
        database = stack.enter_context(open_database(settings))
        member = stack.enter_context(Membership(settings, database, "delivery"))
        _settle_undeliverable(database, settings)

        def start(duty: str, work: Work) -> threading.Thread:
            thread = threading.Thread(target=member.on_duty, args=(duty, stopping, work), daemon=True)
            thread.start()
            return thread

        threads = []
        for route in routes(settings):
            destination, (kind, *_) = route
            bell = stack.enter_context(database.bell(outbox.bell_topic(str(destination), kind)))
            threads.append(
                start(f"delivering {kind}s to {destination}", partial(_deliver, settings, database, route, bell))
            )
        if settings.listeners or settings.shadow:
            bell = stack.enter_context(database.bell(announcements.BELL_TOPIC))
            announce = partial(keep_doing, "announce flags", Announcer(settings, database).step, bell=bell)
            threads.append(start("announcing flags", announce))
        if worklist := settings.modality_worklist:  # not waited for: a query that is cut short is only asked again
            look_up = partial(look_up_orders, settings, database, worklist)
            start("looking up orders", partial(keep_doing, "look up orders", look_up))
        ready()
        stopping.wait()
        for thread in threads:
            thread.join()


def routes(settings: Settings) -> list[Route]:
    """Each has a thread, so that no large original, key image or refused answer holds up a report."""
    # An answer to a device's own request is no result, so it goes even in shadow.
    answers: list[Route] = [(peer, (Kind.COMMITMENT,)) for peer in settings.commitment_peers]
    if settings.shadow:
        return answers
    # Rejection notes share the key objects' thread, so that none overtakes a key image that it rejects.
    enabled = {
        Kind.SELECTION: settings.selection_destinations,
        Kind.KEY_IMAGE: settings.key_image_destinations,
        Kind.REJECTION: settings.rejection_destinations,
    }
    optional = {to: tuple(kind for kind in OPTIONAL_KINDS if to in enabled[kind]) for to in settings.destinations}
    return [
        *((destination, (Kind.REPORT,)) for destination in settings.destinations),
        *((destination, kinds) for destination, kinds in optional.items() if kinds),
        *((listener, (kind_for(listener),)) for listener in settings.listeners),
        *((pacs, (Kind.ORIGINAL,)) for pacs in settings.forward_to),
        *answers,
    ]


def _deliver(settings: Settings, database: Database, route: Route, bell: Bell, over: threading.Event) -> None:
    destination, kinds = route
    keep_doing("deliver", partial(Courier(settings, database, destination, over).deliver_due, *kinds), over, bell)


def _settle_undeliverable(database: Database, settings: Settings) -> None:
    if settings.shadow:
        logger.warning("In shadow: results show in `octdaemon status` and on the worklist, and nothing is delivered")
        return
    if not settings.destinations:
        logger.warning("No --destination is set: results show in `octdaemon status`, and no report is sent")
    served = {(str(destination), str(kind)) for destination, kinds in routes(settings) for kind in kinds}
    with database.write() as tx:
        drop_superseded(tx)
        for owed in outbox.owed(tx):
            if (owed.destination, owed.kind) in served:
                continue
            if owed.kind in OPTIONAL_KINDS and (owed.destination, Kind.REPORT) in served:  # they have been turned off
                outbox.give_up_all(tx, owed)
                continue
            logger.warning(
                "%d %ss are owed to a destination that is no longer set. To send them elsewhere: "
                "octdaemon retry --redirect %s NEW",
                *(owed.reports, owed.kind, shlex.quote(owed.destination)),
            )
