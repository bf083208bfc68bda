import pytest

from octdaemon.domain.errors import ConfigError
from octdaemon.service.retention import delete_expired
from octdaemon.settings import Settings
from tests.support import scans
from tests.support.daemon import command
from tests.support.peers import Pacs
from tests.support.ris import Ris, announce
from tests.support.studies import eye, visit


def test_going_live_sends_nothing_of_the_shadow_and_deletes_none_of_it(new_site, tmp_path):
    (first, late), abnormal, troubled = eye(images=2), eye(lesion="fluid"), eye()
    with Pacs() as pacs, Ris() as ris:
        outputs = {"destinations": [pacs.peer], "rejection_notes": [pacs.peer], "hl7": [ris.address]}
        with new_site(shadow=True, archives=["OCT@127.0.0.1"], **outputs) as site:
            site.send(first, *abnormal, scans.document(*eye()), *troubled, scans.beside(*troubled, PatientID="OTHER"))
            announce(site, 300)
            assert "abnormal" in [study.outcome for study in site.overview().studies]
        assert "3 of those were made in shadow" in command("status", "--data-dir", tmp_path).output
        with new_site(**outputs) as site:
            site.send(*abnormal)
            announce(site, 400)
            announce(site, 400)
            assert (pacs.reports, pacs.key_objects, ris.messages, site.overview().undelivered) == ([], [], [], [])
            site.clock.now += 99 * 86400
            delete_expired(site.settings, site.database)
            assert not any(each.is_deleted for each in site.instances() if each.scored)
            site.send(late)
            announce(site)
    (report,) = pacs.reports  # and no note that rejects a report which the PACS never had
    assert ("PredecessorDocumentsSequence" in report, ris.story) == (False, ["N P"])


def test_a_flag_that_changed_in_a_spell_of_shadow_is_corrected_afterwards(new_site):
    study = visit()
    with Ris() as ris:
        for shadow, arrivals in ((False, eye(study)), (True, eye(study, "L", lesion="fluid")), (False, [])):
            with new_site(shadow=shadow, hl7=[ris.address]) as site:
                site.send(*arrivals)
                announce(site)
            assert ris.story == (["N P"] if arrivals else ["N P", "A P"])


def test_shadow_is_refused_where_originals_would_not_reach_the_archive():
    with pytest.raises(ConfigError, match="forward_to"):
        Settings(shadow=True, forward_to=["PACS@127.0.0.1:104"])
