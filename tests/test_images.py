"""Images: reading them, the networks, the scores, and whole runs."""

import gzip
import os
import pickle
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import scipy.linalg
import torch
from conftest import ALONE, mlflow_runs
from PIL import ExifTags, Image
from torch.testing import assert_close

import raynot
from raynot import InputError
from raynot.data.files import open_data
from raynot.evaluation import assess, distance, features
from raynot.nets.convolutional import ImagePotential, UNetMap
from raynot.nets.mlp import Trunk
from raynot.run.build import build_solver
from raynot.run.export import export
from raynot.run.task import make_task

SMALL = {"networks.width": 8, "solver.batch_size": 16, "evaluation.network": "none"}
RAMP = np.arange(12 * 20, dtype=np.uint8).reshape(12, 20)


def squares(count, colour, side, seed=0):
    """Black images [count, side, side, 3], each with a square of `colour` somewhere."""
    images = np.zeros((count, side, side, 3), np.uint8)
    corners = np.random.default_rng(seed).integers(side // 2, size=(count, 2))
    for image, (top, left) in zip(images, corners, strict=True):
        image[top : top + side // 2, left : left + side // 2] = colour
    return images


def save_all(folder, images):
    for number, image in enumerate(images):
        path = folder / f"plate {number % 2}" / f"{number}.{'png' if number % 3 else 'JPG'}"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return folder


def pixels(data, shape=(1, 12, 20)):
    images = open_data(ExitStack(), data, "the images")
    return images.read(0, images.count, shape)


def idx(images):
    return b"\0\0\x08\x03" + np.array(images.shape, ">u4").tobytes() + images.tobytes()


def test_every_way_to_save_a_picture_gives_the_same_pixels(tmp_path):
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    plain = Image.fromarray(RAMP)
    plain.save(tmp_path / "grey.png")
    plain.convert("RGB").save(tmp_path / "colour.png")
    plain.convert("P").save(tmp_path / "palette.png")
    Image.fromarray(RAMP.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    Image.fromarray(np.dstack([0 * RAMP, 255 - RAMP])).save(tmp_path / "ink on nothing.png")
    plain.rotate(90, expand=True).save(tmp_path / "turned.jpg", exif=turned, quality=100)
    Image.fromarray(np.pad(RAMP, ((0, 0), (5, 5)), "edge")).save(tmp_path / "wider.png")
    (tmp_path / "._grey.png").write_text("what macOS leaves")
    (tmp_path / "notes.txt").write_text("no image")
    np.testing.assert_allclose(pixels(tmp_path)[:, 0], np.stack([RAMP] * 7), atol=2)


def test_an_unreadable_file_is_named(tmp_path):
    folder = save_all(tmp_path, squares(30, 255, 16))
    (folder / "plate 1/7.png").write_bytes((folder / "plate 1/7.png").read_bytes()[:50])
    with pytest.raises(InputError, match=r"plate 1/7\.png"):
        make_task({}, folder, folder)


def test_idx_files_and_arrays_in_any_layout_and_range(tmp_path):
    stack = np.stack([RAMP, RAMP[::-1]])
    (tmp_path / "a-idx3-ubyte").write_bytes(idx(stack))
    (tmp_path / "a-idx3-ubyte.gz").write_bytes(gzip.compress(idx(stack)))
    np.save(tmp_path / "a.npy", stack[..., None] / 255)
    arrays = [stack, stack[:, None] / 127.5 - 1, stack.astype(float), np.stack([stack] * 3, -1)]
    for data in [*tmp_path.iterdir(), *arrays]:
        np.testing.assert_array_equal(pixels(data)[:, 0], stack)
    with pytest.raises(InputError, match="not clear what is black"):
        pixels(stack / 50 - 2)


@pytest.mark.parametrize(
    ("name", "folder"), [("kmnist", "KMNIST"), ("fashion_mnist", "FashionMNIST")]
)
def test_a_published_set_by_name_through_torchvision(name, folder):
    raw, images = Path(os.environ["RAYNOT_CACHE"], folder, "raw"), squares(5, 200, 28)[..., 0]
    raw.mkdir(parents=True)
    for part in ("train", "t10k"):
        (raw / f"{part}-images-idx3-ubyte").write_bytes(idx(images))
        (raw / f"{part}-labels-idx1-ubyte").write_bytes(b"\0\0\x08\x01\0\0\0\x05" + bytes(5))
    np.testing.assert_array_equal(pixels(name, (1, 28, 28))[:, 0], images)


def test_a_folder_is_decoded_once_and_travels_without_its_pixels(tmp_path, monkeypatch):
    folder = save_all(tmp_path, squares(40, 255, 64))
    side = make_task({}, folder, folder).data.source
    with monkeypatch.context() as patch:
        patch.delattr(Image, "open")
        packed = pickle.dumps(make_task({}, folder, folder).data.source.stored)
        np.testing.assert_array_equal(pickle.loads(packed).array, side.train)
    assert len(packed) < 1000
    Image.new("RGB", (64, 64), "red").save(folder / "plate 0/2.png")
    assert not np.array_equal(make_task({}, folder, folder).data.source.train, side.train)


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 45, 70), (3, 128, 96), (1, 8, 9)])
def test_the_networks_fit_any_size_and_treat_each_image_alone(shape):
    unet, potential = UNetMap(shape, 5, Trunk(8, 3), False), ImagePotential(shape, 1, Trunk(8, 3))
    torch.nn.init.normal_(potential.head)
    x, z = torch.rand(3, *shape), torch.randn(3, 5)
    assert unet(x, z).shape == x.shape
    assert not torch.allclose(unet(x, z), unet(x, -z))
    assert_close(unet(x, z)[:1], unet(x[:1], z[:1]), atol=1e-4, rtol=0)
    assert_close(potential(x)[:1], potential(x[:1]), atol=1e-3, rtol=1e-4)


def test_feature_distances_match_their_textbook_forms():
    a, b = torch.randn(40, 6).double(), torch.randn(50, 6).double() @ torch.randn(6, 6).double() + 1
    first, second = np.cov(a.T), np.cov(b.T)
    trace = np.trace(first + second - 2 * scipy.linalg.sqrtm(first @ second).real)
    assert features.frechet_distance(a, b) == pytest.approx(
        trace + (a.mean(0) - b.mean(0)).square().sum()
    )

    def mean(us, vs):
        pairs = [
            (u, v) for i, u in enumerate(us) for j, v in enumerate(vs) if us is not vs or i != j
        ]
        return np.mean([(u @ v / 6 + 1) ** 3 for u, v in pairs])

    assert features.kernel_distance(a, b) == pytest.approx(mean(a, a) + mean(b, b) - 2 * mean(a, b))


def test_the_pretrained_network_tells_colours_apart():
    try:
        features.feature_network(name := "timm/resnet18.a1_in1k")
    except features.Unavailable as error:
        pytest.skip(str(error))
    red, blue, more_blue = (
        torch.tensor(squares(32, colour, 28, seed)).movedim(3, 1) / 127.5 - 1
        for seed, colour in enumerate([(255, 0, 0), (0, 0, 255), (0, 0, 255)])
    )
    ours, theirs = features.feature_scores(name, red, blue, more_blue)
    assert ours["frechet_distance"] < theirs["identity_frechet_distance"] / 3


@pytest.mark.parametrize("kind", ["entropic", "stochastic_kantorovich"])
def test_costs_that_cannot_work_on_images_say_why(kind):
    with pytest.raises(InputError, match=r"images have none|is for tables"):
        make_task({"cost.kind": kind}, squares(30, 255, 16), squares(30, 99, 16))


@pytest.mark.parametrize("kind", ["strong", "weak", "kernel", "variance_penalty"])
def test_red_squares_turn_blue_where_they_are(kind):
    red, blue = squares(300, (255, 0, 0), 12), squares(300, (0, 0, 255), 12, seed=1)
    weights = {"cost.gamma": 0.3} if kind != "strong" else {}
    task = make_task(SMALL | {"cost.kind": kind} | weights, red, blue)
    solver = build_solver(task, ALONE)
    for step in range(250):
        solver.step(step / 250)
    x = torch.tensor(task.data.source.test)
    moved = solver.averaged.maps["to_target"](x, torch.randn(len(x), task.job.noise.dim))
    assert moved[:, 0].mean() < -0.8
    assert moved[:, 2].mean() > -0.75


def test_a_colour_folder_goes_through_two_workers_and_apply(fit, runs, tmp_path):
    source = save_all(tmp_path / "red", squares(40, (255, 0, 0), 64))
    target = save_all(tmp_path / "blue", [*squares(39, (0, 0, 255), 64), *squares(1, 9, 100)])
    settings = SMALL | {"cost.kind": "weak", "solver.steps": 25, "cluster.workers": 2}
    result = fit(source, target, settings)
    assert {"transport.png", "draws.png"} < {
        file.name for file in (result.folder / "figures").iterdir()
    }
    series = mlflow_runs(runs)[0].list_artifacts(result.mlflow_run_id, "images")
    assert sum(file.path.endswith(".png") for file in series) == 26

    def names(folder):
        return sorted(file.relative_to(folder) for file in folder.rglob("*.*"))

    out = raynot.apply(result.model, source, tmp_path / "moved")
    assert names(out) == names(source)
    drawn = result.model.sample(source)[:, 0]
    np.testing.assert_allclose(pixels(out, (3, 64, 64))[1], drawn[1], atol=0.51)
    assert len(names(raynot.apply(result.model, source, tmp_path / "many", draws=2))) == 80
    for taken in (out, source / "inside"):
        with pytest.raises(InputError, match=r"new or empty folder|lies inside"):
            raynot.apply(result.model, source, taken)
    assert result.model.sample(squares(2, 255, 64), draws=3).shape == (2, 3, 64, 64, 3)

    export(result.model, tmp_path / "model.onnx")
    x, z = torch.rand(2, 3, 64, 64), torch.randn(2, 32)
    [y] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
        None, {"x": x.numpy(), "z": z.numpy()}
    )
    np.testing.assert_allclose(y, result.model.transport.maps["to_target"](x, z), atol=1e-3)


def test_features_see_every_test_image_where_pixels_are_compared_for_few(fit, monkeypatch):
    seen = []

    def mean_colours(images):
        seen.append(len(images))
        return images.mean((2, 3))

    monkeypatch.setattr(features, "feature_network", lambda name: mean_colours)
    monkeypatch.setattr(distance, "FEWEST_IMAGES", 8)
    monkeypatch.setattr(distance, "MOST_PIXELS", 0)
    monkeypatch.setattr(assess, "MOST_CELLS", 0)
    settings = SMALL | {
        "evaluation.network": "mean/colours",
        "solver.steps": 2,
        "data.held_out": 0.2,
    }
    fit(squares(100, 255, 16), squares(100, 99, 16), settings)
    assert seen == [20, 20, 20]


def test_training_needs_no_pretrained_network(fit, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    settings = SMALL | {"evaluation.network": "nobody/nothing", "solver.steps": 2}
    result = fit(squares(30, 255, 16), squares(30, 99, 16), settings)
    assert result.status == "finished"
    assert "no feature distances: nobody/nothing could not be loaded" in result.verdict


def test_a_bright_image_is_read_in_the_range_of_the_training_images(fit):
    signed = squares(30, 255, 16) / 127.5 - 1
    model = fit(signed, signed, SMALL | {"solver.steps": 2}).model
    signed[0] = 0.5
    np.testing.assert_allclose(model.sample(signed[:1])[0], model.sample(signed)[0], atol=1e-4)
