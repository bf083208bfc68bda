from pathlib import Path

import numpy as np
import pytest

from octdaemon.domain.errors import ConfigError
from octdaemon.domain.shipped import ENGINES_DIR
from octdaemon.imaging.phantom import phantom
from octdaemon.modelling.recipe import Augmentation, load_recipe
from tests.support.outside import module


def augment_phantom(recipe, seed):
    module("torch")
    import torch

    from octdaemon.modelling.augmentation import augment_images, crop_frame

    torch.manual_seed(seed)
    images = torch.from_numpy(crop_frame(phantom(0), recipe, np.random.default_rng(seed))).float()[None]
    return images, *augment_images(images, images, recipe.augmentation)


@pytest.mark.parametrize("name", ["checkup", "explainable"])
def test_a_variation_follows_from_its_seed(name):
    recipe = load_recipe(name)
    first, again, other = (augment_phantom(recipe, seed)[1] for seed in (1, 1, 2))
    assert first.shape[2:] == (recipe.preprocessing.rows, recipe.preprocessing.columns)
    assert first.equal(again)
    assert not first.equal(other)


def test_the_checkup_recipe_pads_with_blue():
    image = augment_phantom(load_recipe("checkup"), 0)[1][0].permute(1, 2, 0).numpy()
    assert (image == (0, 0, 255)).all(axis=2).mean() > 0.02


def test_mask_moves_with_its_image_and_no_augmentation_changes_nothing():
    recipe = load_recipe("explainable")
    _, image, mask = augment_phantom(recipe, 0)
    np.testing.assert_allclose(image[:, 0], mask, atol=0.01)
    original, image, _ = augment_phantom(recipe.model_copy(update={"augmentation": Augmentation()}), 0)
    np.testing.assert_allclose(image[:, 0], original, atol=0.05)


def test_balancing_draws_as_the_recipe_says():
    module("torch")
    from octdaemon.modelling.batches import Example, draw_epoch

    examples = [Example(path=Path(), target=target) for target in np.repeat([0, 1, 2], [100, 880, 20])]
    equal, weighted = (
        np.bincount([example.target for example in draw_epoch(examples, balance, np.random.default_rng(0))])
        for balance in ("undersample", "weighted")
    )
    assert equal[0] == equal[1:].sum() == 100
    assert weighted[0] == pytest.approx(550, abs=20)
    assert weighted[2] > 50


def test_the_checkup_schedule_halves_four_times():
    module("torch")
    from octdaemon.modelling.fitting import get_rate_factor

    schedule = load_recipe("checkup").schedule
    assert [get_rate_factor(schedule, done) for done in (0.2, 0.25, 0.6, 0.8, 0.95)] == [1, 1 / 2, 1 / 4, 1 / 8, 1 / 16]


def test_a_recipe_that_is_based_on_another_changes_only_what_it_names(tmp_path):
    (tmp_path / "mine.toml").write_text('based_on = "checkup"\nschedule.epochs = 3\nclasses = {normal = [], x = []}')
    mine, checkup = load_recipe(str(tmp_path / "mine.toml")), load_recipe("checkup")
    assert (mine.schedule.epochs, list(mine.classes)) == (3, ["normal", "x"])
    assert (mine.schedule.halve_at, mine.members) == (checkup.schedule.halve_at, checkup.members)


def test_a_mistyped_recipe_key_is_named(tmp_path):
    (tmp_path / "mine.toml").write_text((ENGINES_DIR / "starter.toml").read_text().replace("mirror", "mirorr"))
    with pytest.raises(ConfigError, match=r"augmentation\.mirorr"):
        load_recipe(str(tmp_path / "mine.toml"))
