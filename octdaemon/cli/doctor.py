import json
from dataclasses import asdict
from typing import Annotated

import typer

from octdaemon.cli.options import BundleOption, ConfigOption, DataDirOption, JsonOption, RuntimeOption, load_settings
from octdaemon.domain.errors import ConfigError


def doctor(
    source: Annotated[list[str] | None, typer.Option(metavar="AET@HOST:PORT", help="As for `serve`.")] = None,
    destination: Annotated[list[str] | None, typer.Option(metavar="AET@HOST:PORT", help="As for `serve`.")] = None,
    data_dir: DataDirOption = None,
    bundle: BundleOption = None,
    runtime: RuntimeOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Check the installation and each peer. Exits 1 if a check fails."""
    from octdaemon.service.doctor import examine
    from octdaemon.service.doctor.finding import Finding, Verdict

    flags = {"data_dir": data_dir, "bundle": bundle, "runtime": runtime, "sources": source, "destinations": destination}
    try:
        findings = examine(load_settings(config, log_level="warning", **flags))
    except ConfigError as error:
        findings = iter([Finding("config", Verdict.FAILED, str(error))])
    verdicts = set()
    for finding in findings:
        verdicts.add(finding.verdict)
        line = f"{finding.verdict.upper():8}{finding.subject}: {finding.detail}"
        print(json.dumps(asdict(finding)) if as_json else line, flush=True)
    if Verdict.FAILED in verdicts:
        raise typer.Exit(1)
