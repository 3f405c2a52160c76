"""Every format gives the arrays that were saved, under their names, without loading what it can map."""

import collections
import io
import json
import pickle
import tracemalloc
import zipfile
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import scipy.io
import scipy.sparse
import torch
from command_line import command
from support import output_of

import layersim as ls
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


def put_in_matlab_hdf5(file, name, array):
    """Every array has its axes reversed. In an array of structs, each field is an array of references."""
    if array.dtype.names:
        node, kind = file.create_group(name), "struct"
        for field in array.dtype.names:
            parts = [put_in_matlab_hdf5(file, f"#refs#/{field}{i}", part) for i, part in enumerate(array[field].flat)]
            node[field] = np.array([part.ref for part in parts], h5py.ref_dtype).reshape(array.shape).T
    else:
        node = file.create_dataset(name, data=np.atleast_2d(array).T)
        kind = {"float64": "double", "float32": "single", "uint16": "char"}.get(array.dtype.name, array.dtype.name)
    node.attrs["MATLAB_class"] = np.bytes_(kind)
    return node


def save_matlab_hdf5(path, layers):
    """The layout of MATLAB's -v7.3, with its text header in the user block."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, layer in layers.items():
            put_in_matlab_hdf5(file, name, layer)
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
        (folder / "notes.md").write_text("notes")
        (folder / "~$book.xlsx").write_text("what Excel leaves while a file is open")
        (folder / "._layer1.npy").write_text("what macOS leaves behind")
        assert list(read_layers(folder)) == ["layer1", "layer2", "layer10", "more/head"]

    def test_text_files_are_layers_only_among_their_like(self, tmp_path):
        for name in ("layer10", "layer2"):
            np.savetxt(tmp_path / f"{name}.txt", LAYERS["layer2"])
        assert list(read_layers(tmp_path)) == ["layer2", "layer10"]
        np.save(tmp_path / "head.npy", LAYERS["layer2"])
        with pytest.warns(
            UserWarning, match="'layer2.txt', 'layer10.txt'; to read one as a layer, end its name in .csv"
        ):
            assert list(read_layers(tmp_path)) == ["head"]
        for file in tmp_path.glob("*.txt"):
            file.rename(file.with_suffix(".csv"))
        assert list(read_layers(tmp_path)) == ["head", "layer2", "layer10"]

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


@pytest.mark.parametrize("name", ["version5.mat", "version73.mat"])
class TestMatlab:
    @pytest.mark.parametrize("shape", [(200, 1, 6, 6), (1, 4, 5), (1, 1, 6)])
    def test_an_array_keeps_its_shape(self, tmp_path, name, shape):
        array = RNG.normal(size=shape)
        np.testing.assert_array_equal(read_array(saved(tmp_path, name, {"x": array}))[:], array, strict=True)

    def test_maps_of_one_channel(self, tmp_path, name):
        maps = RNG.normal(size=(200, 1, 6, 6))
        np.save(tmp_path / "x.npy", maps)
        line = f"compare {saved(tmp_path, name, {'x': maps})} {tmp_path}/x.npy --features mean --channel-axis 1 --json"
        assert command(line).values() == pytest.approx(1, abs=1e-10)

    def test_an_array_of_structs(self, tmp_path, name):
        structs = np.empty((4, 2), [("RDM", object), ("color", object)])
        for place in np.ndindex(4, 2):
            structs[place] = 1 - np.corrcoef(RNG.normal(size=(12, 5))), np.array([0.0, 0.5, 1.0])
        path = saved(tmp_path, name, {"RDMs": structs})
        assert list(read_layers(path)) == [f"RDMs/{i}/{j}/RDM" for i, j in np.ndindex(4, 2)]
        expected = ls.compare(list(structs["RDM"].flat), measure="rsa", metric="precomputed").values
        np.testing.assert_allclose(command(f"compare {path} -m rsa --metric precomputed --json").values(), expected)


def test_a_sparse_matlab_array_stops_only_itself(tmp_path):
    x = LAYERS["layer10"][:, 0]
    path = saved(tmp_path, "version5.mat", {"x": x, "graph": scipy.sparse.csc_matrix(x)})
    with pytest.raises(ValueError, match=r"'graph' .* sparse: save it with full\(\)"):
        read_layers(path)
    assert list(read_layers(path, ["x"])) == ["x"]


class TestDefaultdict:
    tensor = torch.from_numpy(LAYERS["layer2"])

    @pytest.mark.parametrize("factory", [list, dict, None])
    @pytest.mark.parametrize("zipped", [True, False])
    def test_it_is_read(self, tmp_path, factory, zipped):
        layers = collections.defaultdict(factory, a=self.tensor, b=collections.defaultdict(factory, c=[self.tensor]))
        torch.save(layers, tmp_path / "x.pt", _use_new_zipfile_serialization=zipped)
        allowed = torch.serialization.get_safe_globals()
        found = read_layers(tmp_path / "x.pt")
        assert list(found) == ["a", "b/c/0"]
        assert torch.equal(found["b/c/0"], self.tensor)
        assert set(torch.serialization.get_safe_globals()) == set(allowed)

    def test_any_other_factory_is_named(self, tmp_path):
        layers = collections.defaultdict(collections.deque, a=self.tensor)
        torch.save(layers, tmp_path / "x.pt")
        with pytest.raises(ValueError, match=r"pickled collections\.deque.* a dict or list of tensors"):
            read_layers(tmp_path / "x.pt")
        torch.save(dict(layers), tmp_path / "x.pt")
        assert list(read_layers(tmp_path / "x.pt")) == ["a"]


class TestHdf5:
    x = LAYERS["layer2"]

    @pytest.mark.parametrize("track_order", [False, True])
    def test_numbered_layers_are_matched_in_natural_order(self, tmp_path, track_order):
        layers = RNG.normal(size=(12, 30, 2))
        with h5py.File(tmp_path / "x.h5", "w", track_order=track_order) as file:
            file.update({f"layer{i}": layers[i] for i in RNG.permutation(12)})
        np.savez(tmp_path / "y.npz", *layers)
        values = command(f"compare {tmp_path}/x.h5 {tmp_path}/y.npz --pairs matched --json").values()
        np.testing.assert_allclose(values.diagonal(), 1)

    @pytest.mark.parametrize("link", [h5py.SoftLink("/gone"), h5py.ExternalLink("gone.h5", "/x")])
    def test_a_dangling_link_is_left_out_and_named(self, tmp_path, link):
        path = saved(tmp_path, "layers.h5", {"x": self.x, "old": link})
        with pytest.warns(UserWarning, match="a link to .*gone.*does not exist: 'old'"):
            assert list(read_layers(path)) == ["x"]
        with pytest.raises(ValueError, match=r"only a link to .*gone.*does not exist"):
            read_layers(path, ["old"])

    def test_a_virtual_dataset_without_its_source(self, tmp_path):
        layout = h5py.VirtualLayout(self.x.shape, self.x.dtype)
        layout[:] = h5py.VirtualSource("layers.h5", "x", self.x.shape)
        with h5py.File(tmp_path / "virtual.h5", "w") as file:
            file.create_virtual_dataset("x", layout)
        with pytest.raises(ValueError, match=r"layers\.h5, which does not exist: put that file beside"):
            read_array(tmp_path / "virtual.h5")
        saved(tmp_path, "layers.h5", {"x": self.x})
        np.testing.assert_array_equal(read_array(tmp_path / "virtual.h5")[:], self.x)

    def test_zstandard_in_a_process_that_has_not_loaded_the_plugin(self, tmp_path):
        with h5py.File(tmp_path / "x.h5", "w") as file:
            file.create_dataset("x", data=np.tile(self.x, 50), **hdf5plugin.Zstd())
        np.save(tmp_path / "x.npy", self.x)
        script = """
            import sys
            from layersim._cli.program import main
            sys.stderr, sys.modules["hdf5plugin"] = sys.stdout, None
            main(["compare", *sys.argv[1:]])
            del sys.modules["hdf5plugin"]
            main(["compare", *sys.argv[1:]])
        """
        without, _, _, score, *_ = output_of(script, tmp_path / "x.h5", tmp_path / "x.npy").splitlines()
        assert "needs hdf5plugin" in without
        assert score.split()[:2] == ["x", "1.0000"]

    def test_a_filter_that_no_plugin_has(self, tmp_path):
        with h5py.File(tmp_path / "x.h5", "w") as file:
            file.create_dataset("x", self.x.shape, "f4", compression=40000, allow_unknown_filter=True)
        with pytest.raises(ValueError, match="HDF5 filter 40000, which is not installed"):
            read_layers(tmp_path / "x.h5")


@pytest.mark.parametrize("dtype", ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz"])
@pytest.mark.parametrize("flags", ["", "--features mean --channel-axis 1"])
def test_float8_in_safetensors(tmp_path, dtype, flags):
    tensor = torch.from_numpy(LAYERS["layer10"]).to(getattr(torch, f"float8_{dtype}"))
    safetensors.torch.save_file({"x": tensor}, tmp_path / "x.safetensors")
    np.save(tmp_path / "x.npy", tensor.float())
    np.testing.assert_array_equal(read_array(tmp_path / "x.safetensors").astype(np.float32), tensor.float())
    outcome = command(f"compare {tmp_path}/x.safetensors {tmp_path}/x.npy --json --verify {flags}")
    assert outcome.values() == pytest.approx(1, abs=5e-6)


class TestShards:
    names = tuple(f"layer{i}" for i in range(12))

    def save(self, folder, first=1):
        """Writers fill the shards in alphabetical order, so layer10 comes before layer2."""
        shards = {name: f"model-{first + i // 6:05}-of-00002.safetensors" for i, name in enumerate(sorted(self.names))}
        for shard in set(shards.values()):
            layers = {name: np.full((3, 2), self.names.index(name)) for name in shards if shards[name] == shard}
            safetensors.numpy.save_file(layers, folder / shard)
        return shards

    @pytest.mark.parametrize("first", [0, 1])
    @pytest.mark.parametrize("given", ["", "model-00001-of-00002.safetensors", "model.safetensors.index.json"])
    def test_they_are_one_file(self, tmp_path, given, first):
        (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": self.save(tmp_path, first)}))
        layers = read_layers(tmp_path / given)
        assert list(layers) == [name if given else f"model/{name}" for name in self.names]
        assert [layer[0, 0] for layer in layers.values()] == list(range(12))

    def test_a_missing_one_is_named(self, tmp_path):
        self.save(tmp_path)
        (tmp_path / "model-00002-of-00002.safetensors").unlink()
        with pytest.raises(ValueError, match=r"shard model-00002-of-00002\.safetensors is missing"):
            read_layers(tmp_path)
        self.save(tmp_path)
        assert len(read_layers(tmp_path)) == 12

    def test_a_name_in_two_of_them(self, tmp_path):
        for place in (1, 2):
            safetensors.numpy.save_file(LAYERS, tmp_path / f"part-{place}-of-2.safetensors")
        with pytest.raises(ValueError, match="several shards hold a tensor named 'layer1'"):
            read_layers(tmp_path)
