"""isotrain preview and isotrain bench."""

import json

import numpy as np
import pytest
from PIL import Image
from support import failure, isotrain, read_images, set_flags


def preview(recipe, out, *flags, settings=()):
    isotrain("preview", recipe, "--out", out, *flags, *set_flags(settings))
    return np.load(out) if out.suffix == ".npy" else np.asarray(Image.open(out))


def bench(recipe, *flags, settings=()):
    return json.loads(
        isotrain("bench", recipe, "--seconds", 0.05, "--json", *flags, *set_flags(settings)).stdout
    )


def test_npy_holds_the_first_inputs_in_listing_order(recipe, pets, tmp_path):
    got = preview(recipe, tmp_path / "a.npy")
    assert got.dtype == np.float32 and np.array_equal(got, read_images(pets / "train")[0][:16])
    settings = ["data.transforms=[random_flip, normalize: {mean: 0.5, std: 0.25}]", "model=resnet18"]
    got = preview(recipe, tmp_path / "a.npy", "--split", "test", "--count", 99, settings=settings)
    assert np.allclose(got, (read_images(pets / "test")[0] - 0.5) / 0.25, atol=1e-6)


def test_png_shows_targets_beside_inputs_with_normalize_undone(recipe, pets, tmp_path):
    settings = ["data.target=input", "data.transforms=[salt_and_pepper: 0.5, normalize]"]
    grid = preview(recipe, tmp_path / "a.png", "--count", 5, settings=settings)
    assert grid.shape == (2 + 2 * 14, 2 + 3 * 28, 3)
    for i, image in enumerate(read_images(pets / "train")[0][:5]):
        clean = np.rint(image.transpose(1, 2, 0) * 255)
        cell = grid[2 + i // 3 * 14 :, 2 + i % 3 * 28 :][:12]
        noisy = cell[:, :12]
        assert np.array_equal(cell[:, 14:26], clean)
        assert set(noisy[noisy != clean]) == {0, 255}


def test_preview_names_what_is_wrong(recipe, tmp_path):
    out = tmp_path / "a.png"
    assert ".png" in failure("preview", recipe, "--out", tmp_path / "a.gif", status=2)
    assert "'dev'" in failure("preview", recipe, "--out", out, "--split", "dev", status=2)
    assert "no data.test" in failure(
        "preview", recipe, "--out", out, "--split", "test", "--set", "data.test=null", status=2
    )
    assert not out.exists()


@pytest.mark.parametrize("part", ["both", "data", "compute"])
def test_bench_counts_whole_steps_and_writes_nothing(recipe, tmp_path, monkeypatch, part):
    monkeypatch.chdir(tmp_path)
    flags = [] if part == "both" else ["--only", part]
    got = bench(recipe, "--threads", 2, *flags, settings=["train.drop_last=true", "train.max_steps=1"])
    assert got["measured"] == part and got["samples"] > 0 and got["samples"] % 16 == 0
    assert got["samples_per_second"] == pytest.approx(got["samples"] / got["seconds"], rel=1e-4)
    assert list(tmp_path.iterdir()) == [recipe]


@pytest.mark.parametrize("flags", [[], ["--only", "data"]])
def test_bench_runs_on_processes_of_which_one_is_idle(recipe, flags):
    got = bench(recipe, "-n", 2, "--threads", 1, *flags, settings=["train.batch=4"])
    assert got["processes"] == 2 and got["samples"] > 0


def test_only_data_needs_no_model(recipe):
    assert bench(recipe, "--only", "data", settings=["model=no_such_model"])["samples"] > 0
    assert "'disk'" in failure("bench", recipe, "--only", "disk", status=2)
    assert "'0'" in failure("bench", recipe, "--seconds", 0, status=2)


def test_both_take_a_bare_folder(pets, tmp_path):
    assert preview(pets, tmp_path / "a.npy", "--count", 3).shape[:2] == (3, 3)
    assert bench(pets, "--only", "data")["samples"] > 0
