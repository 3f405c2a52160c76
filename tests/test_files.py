"""Every format gives the arrays that were saved, under their names, without loading what it can map."""

import io
import pickle
import tracemalloc
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import scipy.io
import scipy.sparse
import torch

from layersim._files import read_array, read_layers

RNG = np.random.default_rng(0)
LAYERS = {
    "layer10": RNG.normal(size=(20, 3, 2)),
    "layer2": RNG.normal(size=(20, 5)).astype(np.float32),
    "layer1": RNG.integers(0, 255, size=(20, 4), dtype=np.uint8),
}


def save_folder(path, layers):
    path.mkdir()
    for name, layer in layers.items():
        np.save(path / f"{name}.npy", layer)


def save_hdf5(path, layers):
    with h5py.File(path, "w") as file:
        file.update(layers)


def save_matlab_hdf5(path, layers):
    """The layout of MATLAB's -v7.3: a text header in the user block, and every array with its axes reversed."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, layer in layers.items():
            file[name] = layer.T
            kind = {"float64": "double", "float32": "single", "uint16": "char"}.get(layer.dtype.name, layer.dtype.name)
            file[name].attrs["MATLAB_class"] = np.bytes_(kind)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def save_torch(path, layers, **options):
    torch.save({name: torch.from_numpy(layer) for name, layer in layers.items()}, path, **options)


WRITERS = {
    "folder": save_folder,
    "stored.npz": lambda path, layers: np.savez(path, **layers),
    "compressed.npz": lambda path, layers: np.savez_compressed(path, **layers),
    "layers.safetensors": lambda path, layers: safetensors.numpy.save_file(layers, path),
    "layers.pt": save_torch,
    "old.pth": lambda path, layers: save_torch(path, layers, _use_new_zipfile_serialization=False),
    "layers.h5": save_hdf5,
    "version5.mat": scipy.io.savemat,
    "version73.mat": save_matlab_hdf5,
}
FILES = [name for name in WRITERS if name != "folder"]


def saved(tmp_path, name, layers=LAYERS):
    WRITERS[name](tmp_path / name, layers)
    return tmp_path / name


@pytest.mark.parametrize("name", WRITERS)
def test_layers_come_back_in_natural_order(tmp_path, name):
    layers = read_layers(saved(tmp_path, name))
    assert list(layers) == ["layer1", "layer2", "layer10"]
    for key, layer in layers.items():
        assert tuple(layer.shape) == LAYERS[key].shape
        np.testing.assert_array_equal(np.asarray(layer[:]), LAYERS[key], strict=True)
        np.testing.assert_array_equal(np.asarray(layer[3:7, 1:3]), LAYERS[key][3:7, 1:3])


@pytest.mark.parametrize(
    "name", ["folder", "stored.npz", "compressed.npz", "layers.safetensors", "layers.h5", "version73.mat"]
)
def test_the_data_stays_on_disk(tmp_path, name):
    layer = np.zeros((1 << 13, 1 << 10))
    path = saved(tmp_path, name, {"wide": layer})
    tracemalloc.start()
    shape = read_array(path).shape
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert shape == layer.shape
    assert peak < layer.nbytes / 3


@pytest.mark.parametrize("name", FILES)
def test_a_truncated_file_is_refused(tmp_path, name):
    path = saved(tmp_path, name)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match=f"cannot read .*{name}"):
        read_layers(path)


def test_names_that_differ_in_more_than_numbers_keep_their_saved_order(tmp_path):
    names = ["embed", "conv10", "relu10", "conv2", "relu2", "head"]
    path = saved(tmp_path, "stored.npz", dict.fromkeys(names, LAYERS["layer2"]))
    assert list(read_layers(path)) == ["embed", "conv2", "relu2", "conv10", "relu10", "head"]


class TestSelection:
    def test_patterns_and_exact_names(self, tmp_path):
        path = saved(tmp_path, "stored.npz", {**LAYERS, "out[0]": LAYERS["layer2"]})
        assert list(read_layers(path, ["out[0]", "layer1*"])) == ["layer1", "layer10", "out[0]"]

    def test_a_pattern_that_matches_nothing(self, tmp_path):
        with pytest.raises(ValueError, match="did you mean 'layer2'"):
            read_layers(saved(tmp_path, "folder"), ["layer1", "layr2"])

    def test_what_is_not_chosen_is_not_opened(self, tmp_path):
        path = saved(tmp_path, "stored.npz", {**LAYERS, "settings": np.array({"seed": 0})})
        assert len(read_layers(path, ["layer*"])) == 3

    def test_text_and_single_values_are_left_out_and_named(self, tmp_path):
        path = saved(tmp_path, "stored.npz", {**LAYERS, "words": np.array(["a", "b"]), "epoch": np.array(3)})
        with pytest.warns(UserWarning, match="'words', 'epoch'"):
            assert len(read_layers(path)) == 3

    def test_one_array_is_wanted(self, tmp_path):
        with pytest.raises(ValueError, match="must hold one array, but holds 3"):
            read_array(saved(tmp_path, "folder"))


class TestFolders:
    def test_formats_mix_and_other_files_are_ignored(self, tmp_path):
        folder = saved(tmp_path, "folder")
        np.savez(folder / "more.npz", head=LAYERS["layer2"])
        (folder / "notes.txt").write_text("notes")
        (folder / "._layer1.npy").write_text("what macOS leaves behind")
        assert list(read_layers(folder)) == ["layer1", "layer2", "layer10", "more/head"]

    def test_two_files_with_one_name(self, tmp_path):
        folder = saved(tmp_path, "folder")
        np.savetxt(folder / "layer2.csv", LAYERS["layer2"])
        with pytest.raises(ValueError, match="both give a layer named 'layer2'"):
            read_layers(folder)

    def test_nothing_to_read(self, tmp_path):
        with pytest.raises(ValueError, match="holds no file that ends in"):
            read_layers(tmp_path)
        with pytest.raises(FileNotFoundError):
            read_layers(tmp_path / "absent.npy")


class TouchesWhenUnpickled:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("objects.npy", lambda path, value: np.save(path, np.array([value]))),
        ("objects.npz", lambda path, value: np.savez(path, x=np.array([value]))),
        ("plain.npy", lambda path, value: path.write_bytes(pickle.dumps(value))),
        ("objects.pt", lambda path, value: torch.save({"x": value}, path)),
        ("plain.pt", lambda path, value: path.write_bytes(pickle.dumps(value, protocol=2))),
    ],
)
def test_a_pickle_is_refused_and_runs_no_code(tmp_path, name, save):
    save(tmp_path / name, TouchesWhenUnpickled(tmp_path / "ran"))
    with pytest.raises(ValueError, match=r"pickle.*can run code"):
        read_layers(tmp_path / name)
    assert not (tmp_path / "ran").exists()


class TestNumpy:
    @pytest.mark.parametrize(
        "layer",
        [np.asfortranarray(LAYERS["layer10"]), LAYERS["layer2"].astype(">f4"), LAYERS["layer1"] > 99, np.zeros((0, 3))],
        ids=["fortran", "big-endian", "boolean", "no rows"],
    )
    @pytest.mark.parametrize("name", ["folder", "stored.npz", "compressed.npz"])
    def test_layouts(self, tmp_path, name, layer):
        np.testing.assert_array_equal(read_array(saved(tmp_path, name, {"x": layer})), layer, strict=True)

    @pytest.mark.parametrize("compression", [None, zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
    def test_a_header_that_claims_too_much(self, tmp_path, compression):
        content = io.BytesIO()
        np.lib.format.write_array_header_1_0(content, {"descr": "<f8", "fortran_order": False, "shape": (10**9, 1000)})
        path = tmp_path / ("x.npy" if compression is None else "x.npz")
        if compression is None:
            path.write_bytes(content.getvalue())
        else:
            with zipfile.ZipFile(path, "w", compression) as archive:
                archive.writestr("x.npy", content.getvalue())
        with pytest.raises(ValueError, match="takes 8,000,000,000,000 bytes, but it holds 0"):
            read_layers(path)

    @pytest.mark.parametrize("name", ["stored.npz", "compressed.npz"])
    def test_no_damaged_byte_of_an_archive_changes_a_number(self, tmp_path, name):
        layer = LAYERS["layer2"][:3]
        content = saved(tmp_path, name, {"x": layer}).read_bytes()
        refused = 0
        for place in range(len(content)):
            damaged = tmp_path / f"{place}.npz"
            damaged.write_bytes(content[:place] + bytes([content[place] ^ 0x11]) + content[place + 1 :])
            try:
                found = read_array(damaged)
            except ValueError:
                refused += 1
            else:
                np.testing.assert_array_equal(found, layer)
        assert refused > layer.nbytes

    def test_a_sparse_matrix_is_not_taken_for_layers(self, tmp_path):
        scipy.sparse.save_npz(tmp_path / "x.npz", scipy.sparse.csr_matrix(LAYERS["layer2"]))
        with pytest.raises(ValueError, match="sparse"):
            read_layers(tmp_path / "x.npz")


def test_bfloat16_in_safetensors(tmp_path):
    tensor = torch.from_numpy(LAYERS["layer2"]).bfloat16()
    safetensors.torch.save_file({"x": tensor}, tmp_path / "x.safetensors")
    np.testing.assert_array_equal(read_array(tmp_path / "x.safetensors").astype(np.float32), tensor.float().numpy())


class TestNesting:
    x = LAYERS["layer2"]

    def test_torch(self, tmp_path):
        tensor = torch.from_numpy(self.x)
        torch.save({"hidden": (tensor, tensor), "head": {"out": tensor}}, tmp_path / "nested.pt")
        torch.save(tensor, tmp_path / "lone.pt")
        assert list(read_layers(tmp_path / "nested.pt")) == ["hidden/0", "hidden/1", "head/out"]
        assert list(read_layers(tmp_path / "lone.pt")) == ["lone"]

    def test_hdf5_groups_with_a_link_back(self, tmp_path):
        with h5py.File(tmp_path / "x.h5", "w", track_order=True) as file:
            file.update({"stem": self.x, "block/10": self.x, "block/9": self.x, "block/up": h5py.SoftLink("/")})
        assert list(read_layers(tmp_path / "x.h5")) == ["stem", "block/9", "block/10"]

    def test_matlab_structs_cells_and_vectors(self, tmp_path):
        cells = np.empty(2, object)
        cells[:] = [self.x, self.x[:, :2]]
        scipy.io.savemat(tmp_path / "x.mat", {"net": {"fc": self.x}, "cells": cells, "vector": self.x[:, 0]})
        shapes = {name: layer.shape for name, layer in read_layers(tmp_path / "x.mat").items()}
        assert shapes == {"net/fc": (20, 5), "cells/0": (20, 5), "cells/1": (20, 2), "vector": (20,)}

    def test_matlab_text_is_not_taken_for_numbers(self, tmp_path):
        path = saved(tmp_path, "version73.mat", {"x": self.x, "name": np.array([[104, 105]], np.uint16)})
        with pytest.warns(UserWarning, match="'name'"):
            assert list(read_layers(path)) == ["x"]
