from typing import Annotated

import typer

from octdaemon.cli.options import BundleOption, ConfigOption, DataDirOption, RuntimeOption, load_settings


def serve(
    data_dir: DataDirOption = None,
    host: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Address to listen on.", show_default="127.0.0.1")
    ] = None,
    port: Annotated[int | None, typer.Option(metavar="N", help="DICOM port.", show_default="11112")] = None,
    ae_title: Annotated[str | None, typer.Option(metavar="AET", help="Our AE title.", show_default="OCTDAEMON")] = None,
    sender: Annotated[list[str] | None, typer.Option(metavar="AET@ADDRESS", help="Who may send; repeatable.")] = None,
    destination: Annotated[
        list[str] | None,
        typer.Option(metavar="AET@HOST:PORT", help="Where reports go, or a DICOMweb URL or /folder; repeatable."),
    ] = None,
    source: Annotated[
        list[str] | None, typer.Option(metavar="AET@HOST:PORT", help="A PACS to poll, or its DICOMweb URL; repeatable.")
    ] = None,
    watch_dir: Annotated[list[str] | None, typer.Option(metavar="DIR", help="A folder to watch; repeatable.")] = None,
    http_port: Annotated[
        int | None,
        typer.Option(metavar="N", help="Port of the worklist and STOW-RS.", show_default="off"),
    ] = None,
    hl7: Annotated[
        list[str] | None, typer.Option(metavar="HOST:PORT", help="A RIS to tell by HL7; repeatable.")
    ] = None,
    shadow: Annotated[bool, typer.Option("--shadow", help="Screen and show, but deliver nothing.")] = False,
    role: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="receiver, worker, delivery or web; repeatable.", show_default="all"),
    ] = None,
    monitor_port: Annotated[
        int | None, typer.Option(metavar="N", help="Port of health checks and metrics.", show_default="off")
    ] = None,
    bundle: BundleOption = None,
    runtime: RuntimeOption = None,
    config: ConfigOption = None,
) -> None:
    """Receive or fetch scans, screen them, and send reports."""
    from octdaemon.service import supervisor

    network = {"host": host, "port": port, "ae_title": ae_title, "senders": sender}
    ways_out = {"destinations": destination, "hl7": hl7, "shadow": shadow or None}
    hosting = {"data_dir": data_dir, "roles": role, "monitor_port": monitor_port}
    ways_in = {"sources": source, "watch_dirs": watch_dir, "http_port": http_port}
    supervisor.serve(load_settings(config, bundle=bundle, runtime=runtime, **network, **ways_in, **ways_out, **hosting))
