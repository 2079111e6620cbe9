"""What users add to a model's file, or do to it, hides nothing."""

import zipfile

import h5py
import numpy as np
import pytest

import cnnkit
from cnnkit.models import load_model
from saving_helpers import assert_same_weights, classifier, pictures


def trained():
    model = classifier(cnnkit)
    model.fit(*pictures(), verbose=0)
    return model


def add_everything(file):
    weights = "layers" if "layers" in file else next(iter(file))
    for group in (file, file[weights]):
        group.attrs.update(classes=["cat", "größe"], size=3, mean=[0.5], nothing=h5py.Empty("S1"))
        group.attrs.update(latin=np.bytes_(b"gr\xf6\xdfe"), pickled=np.void(b"\x80\x04"))
        group["names"], group["kind"], group["empty"] = ["cat"], np.dtype("f4"), h5py.Empty("f")
        group["table"], group[b"gr\xf6\xdfe"] = np.zeros(2, "i4,f4"), 1j
        group["soft"], group["far"] = h5py.SoftLink("/"), h5py.ExternalLink("absent.h5", "x")
        group.create_dataset("unwritten", (10**6, 10**6), "f4")
        group.create_dataset("packed", data=np.arange(9), scaleoffset=0)
    file["alias"], file["notes/loop"], file["notes/vars/0"] = file[weights], file["/"], [1.0]


def add_a_word_at_the_end(file):
    file["made_with"] = np.bytes_(b" " * 5000 + b"cnnkit 0.1")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("add", [add_everything, add_a_word_at_the_end])
@pytest.mark.parametrize("name", ["whole.h5", "a.h5", "a.weights.h5"])
def test_additions_to_hdf5(name, add, tmp_path):
    model, fresh = trained(), classifier(cnnkit)
    (model.save if "whole" in name else model.save_weights)(tmp_path / name)
    with h5py.File(tmp_path / name, "a") as file:
        add(file)
    fresh.load_weights(tmp_path / name)
    assert_same_weights(fresh, model)
    if "whole" in name:
        assert load_model(tmp_path / name).optimizer.iterations == 1


@pytest.mark.parametrize("top", ["", "my model/", "runs\\best\\"])
def test_a_folder_that_was_zipped_again(top, tmp_path):
    model = trained()
    model.save(tmp_path / "folder", zipped=False)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in (tmp_path / "folder").iterdir():
            archive.writestr(f"__MACOSX/{top}._{path.name}", "Finder's")
            archive.writestr(top + path.name, path.read_bytes())
        archive.writestr(f"{top}assets/labels.txt", "cat", zipfile.ZIP_BZIP2)
        archive.writestr(f"{top}tokenizer/config.json", "{}")
    loaded = load_model(tmp_path / "a.zip")
    assert_same_weights(loaded, model)
    assert loaded.optimizer.iterations == 1


def test_what_only_holds_a_model_says_what_to_do(tmp_path):
    trained().save(tmp_path / "a.keras")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(tmp_path / "a.keras", "a.keras")
    with pytest.raises(ValueError, match=r"Unzip and load.*'a\.keras'"):
        load_model(tmp_path / "a.zip")
    (tmp_path / "run.index").touch()
    with pytest.raises(ValueError, match="TensorFlow checkpoint"):
        trained().load_weights(tmp_path / "run")
    (tmp_path / "saved_model.pb").touch()
    with pytest.raises(ValueError, match="SavedModel"):
        load_model(tmp_path)


def test_an_index_of_shards_names_no_file_outside_its_folder(tmp_path):
    (tmp_path / "a.weights.json").write_text('{"weight_map": {"/vars": ["../a.weights.h5"]}}')
    with pytest.raises(ValueError, match="outside its folder"):
        trained().load_weights(tmp_path / "a.weights.json")
