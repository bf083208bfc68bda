import subprocess
import sys

SCRIPT = """
import sys
from octdaemon.domain.starting import imported_for_good
imported_for_good("octdaemon.dicom.header")
print([name for name in ("pydicom", "gdcm", "requests") if name in sys.modules])
import requests
"""


def test_a_role_starts_without_pydicoms_optional_libraries_and_can_still_import_them():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).strip() == "['pydicom']"
