"""`octdaemon engines`: compiled engines."""

import typer

from octdaemon.cli.options import BundleOption, ConfigOption, RuntimeOption, load_settings

app = typer.Typer(no_args_is_help=True, help="Manage compiled engines.")


@app.command()
def build(bundle: BundleOption = None, runtime: RuntimeOption = None, config: ConfigOption = None) -> None:
    """Compile a bundle for this machine. It is checked on its probes, and the first start is then quick."""
    from octdaemon.inference.bundle import load_bundle
    from octdaemon.inference.engine import open_engine

    settings = load_settings(config, bundle=bundle, runtime=runtime)
    engine = open_engine(load_bundle(settings.bundle), settings.runtime, settings.cache_dir)
    typer.echo(f"{engine.bundle.name} ({engine.bundle.content_hash[:12]}) is ready on {engine.runtime}.")
