import numpy as np
import pytest

from octdaemon.domain.frame_kind import FrameKind
from octdaemon.imaging.phantom import phantom
from octdaemon.inference.bundle import load_bundle
from octdaemon.modelling.recipe import Augmentation, load_recipe
from octdaemon.modelling.synthesis.anatomy import offset_slice
from octdaemon.modelling.synthesis.scenes import Variation, draw_rejected_scene, draw_retina_scene
from octdaemon.modelling.synthesis.traced_scan import MIN_FOVEAL_PIT_DEPTH, TracedScan, level_scan
from tests.support.outside import module

UNCHANGED = Variation(off_centre=0, lesions=0, harmless_marks=0)


@pytest.fixture(scope="module")
def sampler():
    module("torch")
    import torch

    from octdaemon.modelling.views import ViewSampler

    starter = load_bundle("starter")
    return ViewSampler(starter.load_locator_weights(), starter.manifest.preprocessing, torch.device("cpu"))


@pytest.fixture(scope="module")
def traced_path(sampler, tmp_path_factory):
    path = tmp_path_factory.mktemp("traced") / "scan.npz"
    sampler.trace_frame(np.pad(phantom(0), ((40, 0), (60, 0)), constant_values=255))[1].save(path)
    return path


def test_traced_scan_holds_the_bscan_alone_with_its_pit(traced_path):
    scan = TracedScan.load(traced_path)
    assert scan.image[:20].mean() < 0.1
    assert scan.pit_column == pytest.approx(256, abs=20)
    assert scan.pit_depth > 0.2


def test_pit_becomes_shallower_with_the_offset_of_the_slice(traced_path):
    scan = level_scan(TracedScan.load(traced_path))
    depths = [offset_slice(scan, offset, 1, np.random.default_rng(0)).pit_depth for offset in (0, 25, 120)]
    assert depths[0] > MIN_FOVEAL_PIT_DEPTH
    assert depths[0] > depths[1] > depths[2] == 0


@pytest.mark.parametrize("seed", range(8))
def test_scene_boundaries_follow_the_drawn_retina(traced_path, seed):
    scene = draw_retina_scene(TracedScan.load(traced_path), UNCHANGED, np.random.default_rng(seed), is_diseased=False)
    columns = np.flatnonzero(scene.weights.min(axis=0) > 0.5)
    surface, epithelium, _ = scene.boundaries[:, columns]

    def get_intensity(rows):
        return np.median(scene.signal[np.clip(rows * 512, 0, 511).astype(int), 4 * columns + 2])

    assert get_intensity(surface - 0.15 * scene.thickness) < 90
    assert get_intensity(epithelium) > 130


def test_drawn_lesion_makes_a_normal_scan_unspecified_and_leaves_others_their_class(traced_path):
    from octdaemon.modelling.batches import AugmentedScans, Example

    recipe = load_recipe("starter").model_copy(update={"augmentation": Augmentation(made_up_lesions=1)})
    scans = AugmentedScans([Example(path=traced_path, target=target) for target in (0, 1)], recipe, [0])
    assert [list(recipe.classes)[scans[index][1]] for index in (0, 1)] == ["unspecified", "AMD"]
    assert np.array_equal(scans[0][0].signal, scans[0][0].signal)


def test_locator_recognises_new_scenes_of_each_kind(sampler, traced_path):
    import torch
    from torch.utils.data import default_collate

    from octdaemon.modelling.synthesis.device_simulation import render_scenes

    scan, random = TracedScan.load(traced_path), np.random.default_rng(0)
    scenes = default_collate(
        [
            draw_retina_scene(scan, UNCHANGED, random, is_diseased=False, kind=kind)
            if kind <= FrameKind.CIRCLE
            else draw_rejected_scene(scan, kind, random)
            for kind in [*FrameKind] * 4
        ]
    )
    torch.manual_seed(0)
    logits, _ = sampler.front_end.locate(render_scenes(scenes, 0.5).frames)
    assert (logits.kinds.argmax(dim=1) == scenes.kind).float().mean() > 0.7


def test_members_learn_beside_a_teacher_with_attention_and_consistency(sampler, traced_path, tmp_path):
    import torch
    from rich.progress import Progress

    from octdaemon.domain.preprocessing import Preprocessing
    from octdaemon.modelling.batches import Example
    from octdaemon.modelling.initial_weights import initial_network
    from octdaemon.modelling.member_training import Run, fit_members
    from octdaemon.modelling.recipe import Member, Schedule
    from octdaemon.modelling.views import ViewSampler

    options = {"backbone": "resnet10t", "last_stage": 1, "weights": "random", "learning_rate": 0.01}
    members = [
        Member(name=name, pooling="attention", teacher=name == "teacher", **options) for name in ("net", "teacher")
    ]
    view, schedule = Preprocessing(rows=32, columns=64), Schedule(epochs=1, batch_size=2, consistency_loss=1)
    changes = {"members": members, "preprocessing": view, "schedule": schedule, "forest": None}
    run = Run(
        recipe=load_recipe("starter").model_copy(update=changes),
        work_dir=tmp_path,
        device=sampler.device,
        progress=Progress(disable=True),
    )
    small_sampler = ViewSampler(sampler.front_end.locator.state_dict(), view, sampler.device)
    weights = fit_members(run, small_sampler, [Example(path=traced_path, target=target) for target in (0, 1)], "fold")

    torch.manual_seed(run.recipe.seed)
    initial = initial_network(members[0], len(run.recipe.classes), None).state_dict()
    assert list(weights) == ["net"]
    assert 0 < (weights["net"]["head.0.weight"] - initial["head.0.weight"]).abs().max() < 0.02
