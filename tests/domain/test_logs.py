import logging

import pytest

from octdaemon.domain.logs import log_to_stderr


@pytest.mark.parametrize("form", ["text", "json"])
def test_an_error_that_a_library_logs_is_not_quoted(capsys, form):
    log_to_stderr(form=form)
    logging.getLogger("uvicorn.error").error("It failed", exc_info=ValueError("Yamada"))
    logged = capsys.readouterr().err
    assert ("ValueError" in logged, "Yamada" in logged) == (True, False)
