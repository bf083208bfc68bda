"""Draws key images beside the worker's lanes, after their reports are committed, so that no report waits for one."""

import logging
import threading
from functools import partial

from octdaemon.dicom.key_objects import build_key_image, headline, key_image_uid
from octdaemon.domain.errors import BundleError
from octdaemon.domain.logs import describe
from octdaemon.domain.notice import describe_provenance
from octdaemon.domain.results import DISCLAIMER, SCOPE, Outcome
from octdaemon.imaging.key_picture import PANEL_SIZE, key_picture
from octdaemon.imaging.text_image import render_text_image
from octdaemon.screening.explanation import Explanation
from octdaemon.screening.pipeline import Screener
from octdaemon.service.loops import keep_doing
from octdaemon.settings import Settings
from octdaemon.store import drawings, outbox
from octdaemon.store.database import Database, DatabaseError
from octdaemon.store.drawings import Drawing
from octdaemon.store.spool import Spool

logger = logging.getLogger(__name__)

MAX_ATTEMPTS = 2  # fewer than a job has, so that a picture that kills the worker cannot use up a job's
_REPLACEMENT_LINES = ("This is an updated result.", "Earlier key images of this scan are superseded.")


def keep_drawing(
    settings: Settings, database: Database, spool: Spool, screener: Screener, stopping: threading.Event
) -> None:
    if settings.key_image_destinations and not settings.shadow:
        keep_doing("draw a key image", partial(draw_next, settings, database, spool, screener), stopping)


def draw_next(settings: Settings, database: Database, spool: Spool, screener: Screener) -> bool:
    """Whether one was due. After a fault it is due again when its lease ends."""
    with database.read() as tx:
        drawing = drawings.next_up(tx, map(str, settings.key_image_destinations))
    if not drawing:
        return False
    with database.write() as tx:
        if not drawings.claim(tx, drawing):
            return True
        if drawing.attempts >= MAX_ATTEMPTS:
            logger.warning("Report %s goes without a key image, which could not be drawn", drawing.report_uid)
            outbox.give_up(tx, *drawing.deliveries)
            return True
    try:
        content = _key_image(drawing, spool, screener)
    except DatabaseError:  # a shared spool is down, which is no fault of this picture's
        with database.write() as tx:
            drawings.put_back(tx, drawing)
        raise
    except Exception as error:
        logger.warning("Could not draw a key image for report %s: %s", drawing.report_uid, describe(error))
    else:
        with database.write() as tx:
            drawings.drawn(tx, drawing, content)
    return True


def _key_image(drawing: Drawing, spool: Spool, screener: Screener) -> bytes:
    eye = next(eye for eye in drawing.eyes if key_image_uid(drawing.report_uid, eye) == drawing.uid)
    if eye.outcome is not Outcome.ABNORMAL:
        # A viewer that shows no SR and ignores rejection notes would otherwise show only the old ABNORMAL image.
        picture = render_text_image(headline(eye), (*_REPLACEMENT_LINES, f"Unverified. {SCOPE}", DISCLAIMER))
        return build_key_image(drawing.uid, drawing.report, eye, drawing.images[0].header, picture).data
    if eye.provenance.bundle_hash != screener.bundle.content_hash:
        raise BundleError("Another bundle made the report, and this one's heat map would not explain it.")
    deciding = eye.driving_frames[0]
    source = next(image for image in drawing.images if image.header.sop_instance_uid == deciding.sop_instance_uid)
    explanation = Explanation(screener, screener.frame(spool.path(source.file), deciding.number), PANEL_SIZE)
    place = f"image {source.header.instance_number or '?'}, frame {deciding.number} of {source.header.frame_count}"
    picture = key_picture(
        explanation.picture,
        explanation.grad_cam(),
        title=headline(eye),
        labels=(f"Deciding B-scan: {place}. Not to scale", "Orange: evidence for abnormal"),
        footnotes=(describe_provenance(eye.provenance), f"Unverified. {SCOPE} {DISCLAIMER}"),
    )
    return build_key_image(drawing.uid, drawing.report, eye, source.header, picture).data
