"""`octdaemon calibrate`: a copy of a bundle with thresholds for a site's devices."""

from typing import TYPE_CHECKING, Annotated

import typer

from octdaemon.cli.modelling_options import (
    LabelMapOption,
    LabelsArgument,
    NewBundleOption,
    OnlyOption,
    PrevalenceOption,
    make_bundle_folder,
    read_sampled_scans,
    screened,
    share_option,
)
from octdaemon.cli.options import BundleOption, ConfigOption, RuntimeOption, load_settings
from octdaemon.cli.screen import printable
from octdaemon.domain.errors import OctdaemonError

if TYPE_CHECKING:
    from octdaemon.modelling.calibration import Calibration


def calibrate(
    labels: LabelsArgument,
    out: NewBundleOption,
    sensitivity: Annotated[float, share_option("The sensitivity to reach, with 95% confidence.")] = 0.95,
    min_specificity: Annotated[float, share_option("The lowest specificity to accept in exchange.")] = 0.8,
    prevalence: PrevalenceOption = 0.1,
    only: OnlyOption = None,
    label_map: LabelMapOption = None,
    bundle: BundleOption = None,
    runtime: RuntimeOption = None,
    config: ConfigOption = None,
) -> None:
    """Set and validate a threshold for each device. It takes the site's labelled scans."""
    from octdaemon.modelling.calibration import Rejection, Targets, calibrate_devices, write_calibrated

    settings = load_settings(config, bundle=bundle, runtime=runtime)
    scans = read_sampled_scans(settings, labels, only, label_map)
    make_bundle_folder(out)
    targets = Targets(sensitivity=sensitivity, min_specificity=min_specificity)
    with screened(settings, scans) as (cases, screener, _):
        results = calibrate_devices(cases, screener.bundle, targets)

    points, lines = {}, []
    for device, result in results.items():
        if isinstance(result, Rejection):
            lines.append(printable(f"{device}: not calibrated, {result.reason}"))
        else:
            points[device] = result.point
            lines.append(f"{printable(device)}: {_describe_calibration(result, prevalence)}")
    if unanalysed_count := sum(case.eye.probability is None for case in cases):
        lines.append(f"{unanalysed_count} of {len(cases)} scans were not analysed, and are in no figure.")
    if not points:
        raise OctdaemonError("\n".join(["No device could be calibrated, so no bundle was written.", *lines]))
    typer.echo("\n".join(lines))
    write_calibrated(screener.bundle, points, cases, out)
    typer.echo(f"Wrote the bundle to {out}", err=True)


def _describe_calibration(calibration: "Calibration", prevalence: float) -> str:
    from octdaemon.modelling.statistics import compute_predictive_values

    performance, reason = calibration.performance, calibration.not_validated_reason
    positive_value, negative_value = compute_predictive_values(
        performance.sensitivity.value, performance.specificity.value, prevalence
    )
    return (
        f"threshold {calibration.point.threshold:.3g} on the uncalibrated score, "
        f"{f'not validated: {reason}' if reason else 'validated'}.\n"
        f"  {performance} that {'were held out' if calibration.is_held_out else 'set the threshold'}\n"
        f"  PPV {positive_value:.3f} and NPV {negative_value:.3f} at a prevalence of {prevalence:g}"
    )
