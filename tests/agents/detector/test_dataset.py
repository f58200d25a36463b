import os
import pickle
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

from skysweep.agents.detector.data.box_formats import build_boxes
from skysweep.agents.detector.data.collection import LabelledImageBatch, Split
from skysweep.agents.detector.data.dataset import DataSet
from skysweep.agents.detector.ultralytics_import import check_dataset_offline
from skysweep.core.errors import SkysweepError

NAMES = "names: [tree, target]\n"
BOX, ROW = [0.125, 0.25, 0.375, 0.5], "0.25 0.375 0.25 0.25"


def read_test_frames(path, target_class=None):
    """The frames that `detector evaluate` would use."""
    source = DataSet(path, 128, target_class, trains=False)
    frames = LabelledImageBatch.take(*source.get_evaluation_batches(Split.TEST))
    source.close()
    return frames


def is_same_batch(actual, expected):
    return np.array_equal(actual.images, expected.images) and np.allclose(actual.labels, expected.labels, atol=1e-6)


def write_small_dataset(root, image, suffix=".png", row=ROW, entries=""):
    """Of one image, which may have several pages."""
    (root / "images").mkdir()
    (root / "labels").mkdir()
    file = str(root / f"images/a{suffix}")
    assert cv2.imwritemulti(file, image) if isinstance(image, list) else cv2.imwrite(file, image)
    (root / "labels/a.txt").write_text(f"0 {row}\n")
    (root / "data.yaml").write_text(f"train: images\nval: images\nnames: [marker]\n{entries}")
    return root


def test_only_the_target_class_is_read(dataset, frames):
    for path, target_class in ((dataset, None), (dataset / "data.yaml", "1"), (dataset, "Target")):
        assert is_same_batch(read_test_frames(path, target_class), frames[32:])
    assert np.allclose(read_test_frames(dataset, "tree").labels, [0.05, 0.05, 0.95, 0.95])


@pytest.mark.parametrize(
    "entries",
    [
        "train: ../images/train\nval: ../images/val\ntest: ../images/test",  # Roboflow
        "path: /where/it/once/was\ntrain: images\\train\nval: [images\\val]",
        "path: images\ntrain: train\nvalidation: val.txt",
        "path: my data\ntrain: images/train\nval: images/val\ntest:\nnc: 2",  # from the working directory
        "path: .\nTrain: images/train\nValidation: cvat.txt",
        "path: .\ntrain: cvat.txt",
        f"val: {[f'images/val/{row:03}.png' for row in range(32, 96)]}",
    ],
    ids=lambda entries: entries[:40],
)
def test_third_party_layouts_produce_same_frames(dataset, frames, entries, monkeypatch):
    monkeypatch.chdir(dataset.parent)
    (dataset / "data.yaml").write_text(f"{entries}\n{NAMES}")
    for name, directory in (("images/val.txt", "./val"), ("cvat.txt", "data/images/val")):
        (dataset / name).write_text("".join(f"{directory}/{row:03}.png\n" for row in range(32, 96)))
    (dataset / "images/val/._032.png").write_bytes(b"resource fork")
    for file in [dataset / "data.yaml", *dataset.rglob("*.txt")]:
        file.write_text(file.read_text().replace("\n", " \r\n\r\n"), "utf-8-sig")
    assert is_same_batch(read_test_frames(dataset), frames[32:])


@pytest.mark.parametrize("form", ["zip", "gztar"])
def test_archive_and_directory_produce_same_frames(dataset, frames, form, tmp_path):
    shutil.make_archive(str(tmp_path / "set"), form, dataset.parent, dataset.name)
    assert is_same_batch(read_test_frames(next(tmp_path.glob("set.*"))), frames[32:])


def test_cvats_darknet_export_is_read(dataset, frames):
    for kind in ("images", "labels"):
        shutil.copytree(dataset / kind / "val", dataset / "obj_train_data", dirs_exist_ok=True)
    (dataset / "data.yaml").unlink()
    (dataset / "obj.data").write_text("classes = 2\ntrain = data/train.txt\nnames = data/obj.names\nbackup = backup/\n")
    (dataset / "obj.names").write_text("tree\ntarget\n")
    (dataset / "train.txt").write_text("".join(f"data/obj_train_data/{row:03}.png\n" for row in range(32, 96)))
    assert is_same_batch(read_test_frames(dataset), frames[32:])


def test_single_split_dataset_is_split_for_training(dataset):
    (dataset / "data.yaml").write_text(f"train: images/val\n{NAMES}")
    source = DataSet(dataset, 128, None)
    train, val = (
        LabelledImageBatch.take(*source.get_evaluation_batches(split)) for split in (Split.TRAIN, Split.VALIDATION)
    )
    assert len({image.tobytes() for image in [*train.images, *val.images]}) == len(train) + len(val) == 64
    assert 13 <= len(val) <= 14 and val.labels.any() and train.labels.any()


@pytest.mark.parametrize(
    ("row", "entries"),
    [
        ("0.125 0.25 0.375 0.25 0.375 0.5", ""),
        ("0.125 0.375 0.25 0.25 0.375 0.375 0.25 0.5", ""),  # an oriented box
        (f"{ROW} 0.9 0.9 0.8 0.1", "kpt_shape: [2, 2]"),
        (f"{ROW} 0.9 0.9 2 0 0 0", "kpt_shape: [2, 3]"),
        (f"{ROW} 17", ""),  # CVAT's track number
    ],
)
def test_every_kind_of_label_gives_its_box(tmp_path, row, entries):
    read = read_test_frames(write_small_dataset(tmp_path, np.zeros((128, 128, 3), np.uint8), row=row, entries=entries))
    assert np.allclose(read.labels, BOX)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize(("bands", "entries"), [(1, ""), (1, "channels: 1"), (3, ""), (4, "")])
def test_images_of_16_bits_keep_their_shades(tmp_path, suffix, bands, entries):
    image = np.full((128, 128, bands), 60 * 257, np.uint16)
    image[:64] = image[..., 3:] = 65535
    read = read_test_frames(write_small_dataset(tmp_path, image, suffix, entries=entries)).images[0]
    assert (read[:64] == 255).all() and (read[64:] == 60).all()


def test_multiband_images_warn_or_raise(tmp_path, caplog):
    read_test_frames(write_small_dataset(tmp_path, [np.zeros((32, 32), np.uint8)] * 7, ".tif"))
    assert "several bands" in caplog.text
    (tmp_path / "data.yaml").write_text("val: images\nnames: [marker]\nchannels: 7")
    with pytest.raises(SkysweepError, match="7 bands"):
        read_test_frames(tmp_path)


def test_boxes_follow_their_pixels_through_padding_and_mirroring(dataset):
    image = np.zeros((128, 256, 3), np.uint8)
    image[32:64, 32:96] = 255
    for row in range(32):
        Image.fromarray(image).save(dataset / f"images/train/{row:03}.png")
        (dataset / f"labels/train/{row:03}.txt").write_text(f"1 {ROW}")
    frames = DataSet(dataset, 128, None).training(epoch=0)
    for pixels, (box,) in zip(frames.images, frames.labels, strict=True):
        rows, columns = np.nonzero(pixels[..., 0] > 150)
        assert box * 128 == pytest.approx([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
    assert len(np.unique(frames.labels, axis=0)) == 2


def test_frames_of_an_epoch_do_not_depend_on_earlier_epochs(dataset):
    uninterrupted, resumed = DataSet(dataset, 64, None), DataSet(dataset, 64, None)
    first_images = uninterrupted.training(epoch=0).images.copy()
    assert not np.array_equal(uninterrupted.training(epoch=1).images, first_images)
    np.testing.assert_array_equal(resumed.training(epoch=1).images, uninterrupted.training(epoch=1).images)
    np.testing.assert_allclose(resumed.training(epoch=2).labels, uninterrupted.training(epoch=2).labels, atol=1e-6)


def test_dataset_matches_ultralytics_loader(dataset, caplog):
    from ultralytics.data import YOLODataset

    (dataset / "labels/val/040.txt").write_text("1 64 64 10 10")
    (dataset / "images/val/041.png").write_text("not a picture")
    with Image.open(dataset / "images/val/042.png") as image:
        exif = image.getexif()
        exif[274] = 6  # the camera was held on its side
        image.resize((128, 64)).save(dataset / "images/val/042.jpg", exif=exif)
    actual, data = read_test_frames(dataset, "tree"), check_dataset_offline(dataset / "data.yaml")
    assert "2 of 65 images" in caplog.text and "040.png: non-normalized" in caplog.text
    expected = YOLODataset(data["val"], imgsz=128, augment=False, data=data, classes=[0])
    for row, item in zip(range(len(actual)), map(expected.__getitem__, range(len(expected))), strict=True):
        assert np.array_equal(actual.images[row], item["img"].permute(1, 2, 0))
        assert np.allclose(actual.labels[row], build_boxes(*np.hsplit(item["bboxes"].numpy(), 2)), atol=1e-6)


def test_reading_runs_nothing_and_changes_no_file(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    def snapshot_files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    write_small_dataset(tmp_path, np.full((32, 32, 3), 200, np.uint8), ".jpg")
    with (tmp_path / "images/a.jpg").open("ab") as image:
        image.write(b"a phone's notes")
    (tmp_path / "labels.cache").write_bytes(pickle.dumps(Payload()))
    (tmp_path / "images/a.npy").write_text("stale")
    (tmp_path / "gone.yaml").write_text(f"val: gone\nnames: [a]\ndownload: open('{tmp_path}/ran', 'w')")
    before = snapshot_files()
    assert (read_test_frames(tmp_path).images == 200).all()
    with pytest.raises(SkysweepError, match="gone does not exist"):
        read_test_frames(tmp_path / "gone.yaml")
    assert snapshot_files() == before


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("labels/a.txt", "0 64 64 10 10", "a.png: non-normalized"),
        ("labels/a.txt", "0 0,5 0,5 0,1 0,1", "a.png: could not convert"),
        ("labels/a.txt", "0 nan 0.5 0.1 0.1", "a.png: non-normalized"),
        ("labels/a.txt", "", "no box of class 0"),
        ("images/a.png", "not a picture", "a.png: cannot identify image file"),
        ("data.yaml", "names: [a]", "no `train` or `val`"),
        ("data.yaml", "val: images\nnames: [a]", "train: is missing"),
        ("data.yaml", "train: gone\nval: images\nnames: [a]", "gone does not exist"),
        ("data.yaml", "train: labels\nval: images\nnames: [a]", "No images found"),
        ("data.yaml", "train: images\nnames: [a]", "cannot be split"),
        ("data.yaml", "train: images", "'names' or 'nc'"),
        ("data.yaml", "train: [images", "YAML syntax error"),
        ("data.yaml", "train: images\nnames: [tree, car]", "target_class to one of tree, car"),
    ],
)
def test_invalid_dataset_raises_one_line_error(tmp_path, file, text, cause):
    (write_small_dataset(tmp_path, np.zeros((32, 32, 3), np.uint8)) / file).write_text(text)
    with pytest.raises(SkysweepError, match=cause) as error:
        DataSet(tmp_path, 128, None)
    assert "\n" not in str(error.value)
