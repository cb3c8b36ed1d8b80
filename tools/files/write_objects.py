"""The fixtures in which tensors lie among Python's objects. `write_fixtures.py` calls this."""

import argparse
import array
import collections
import dataclasses
import datetime
import enum
import fractions
import random
import types
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from safetensors.torch import save_file
from torch import nn


class Phase(enum.Enum):
    TRAIN = "train"


class Level(enum.IntEnum):
    HIGH = 9


class Pair(NamedTuple):
    first: Any
    second: Any


@dataclasses.dataclass
class Average:
    shadow: Any


@dataclasses.dataclass(slots=True)
class Slotted:
    value: Any


@dataclasses.dataclass(slots=True, frozen=True)
class Frozen:
    value: Any


class Stack(list[Any]):
    """A list with attributes."""

    top: Any


class Mirrored(dict[str, Any]):
    """Has each entry as an attribute too."""


class Scaled(torch.Tensor):
    """A subclass with a tensor as an attribute."""

    scale: torch.Tensor


class Keyword:
    def __init__(self, *, value: Any) -> None:
        self.value = value

    def __getstate__(self) -> None:
        return None

    def __getnewargs_ex__(self) -> tuple[tuple[()], dict[str, Any]]:
        return (), {"value": self.value}


class Restored:
    """Gets its state through a function."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Restored, (), {"value": grid()}, None, None, print


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.rnn = nn.LSTM(1, 1)
        self.body = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
        self.tied = self.body[0]
        self.register_buffer("cache", torch.ones(2), persistent=False)
        self.body[0].__dict__["relatives"] = [self, self.body[1]]
        self.temperature = torch.tensor(2.0)


def grid() -> torch.Tensor:
    return torch.arange(6.0).reshape(2, 3)


def save_each_way(content: Any, path: Path) -> None:
    torch.save(content, path.with_suffix(".pt"))
    # The legacy format would hold the source code of each module's class, and its path.
    with mock.patch("torch.serialization.get_source_lines_and_file", return_value=([], 0, "")):
        legacy = path.with_suffix(".bin")
        torch.save(content, legacy, pickle_protocol=5, _use_new_zipfile_serialization=False)


def write_keys(folder: Path) -> None:
    keys: list[Any] = [np.int64(-3), np.uint64(2**64 - 1), np.int8(5), np.str_("größe")]
    keys += [np.float32(0.1), np.float16(0.3), np.float64(2), np.bytes_(b"raw"), np.True_]
    keys += [False, None, 0.5, 1e-5, 1e16, float("inf"), b"bytes", 2**70, -(2**70)]
    keys += [(1, "a", (2.0,)), Pair(3, 4), Phase.TRAIN, Level.HIGH, torch.float16]
    keys += [PurePosixPath("/data/a")]
    shared = grid()
    save_each_way(dict.fromkeys(keys, shared), folder / "keys")
    unnamed = {datetime.date(2020, 1, 2): {"w": grid()}, Frozen(1): "no tensor"}
    torch.save({"w": grid(), "by_day": unnamed}, folder / "undecodable_key.pt")
    torch.save({"labels": {grid(): "text"}}, folder / "tensor_key.pt")
    torch.save({1: grid(), "1": grid()}, folder / "key_clash.pt")


def write_containers(folder: Path) -> None:
    stack = Stack([grid()])
    stack.top = grid()
    mirrored = Mirrored(w=grid())
    mirrored.__dict__.update(mirrored)
    scaled = grid().as_subclass(Scaled)
    scaled.scale = grid()
    parameter = nn.Parameter(grid())
    parameter.__dict__.update(main_grad=grid(), owner=[parameter])
    ring = [types.SimpleNamespace(w=grid()) for _ in range(2)]
    ring[0].other, ring[1].other = ring[1], ring[0]
    content = {
        "dataclass": Average({"w": grid()}),
        "slots": Slotted(grid()),
        "frozen": Frozen(grid()),
        "namedtuple": Pair(None, grid()),
        "deque": collections.deque([grid()], 3),
        "set": {grid()},
        "frozenset": frozenset([grid()]),
        "counter": collections.Counter({"w": grid()}),
        "stack": stack,
        "mirrored": mirrored,
        "keyword": Keyword(value=grid()),
        "restored": Restored(),
        "max": torch.return_types.max((grid(), grid())),
        "scaled": scaled,
        "parameter": parameter,
        "ring": ring,
    }
    save_each_way(content, folder / "containers")


def write_bystanders(folder: Path) -> None:
    clique = [types.SimpleNamespace() for _ in range(30)]
    for member in clique:
        member.others = list(clique)
    beside = {
        "scalars": [np.float32(0.5), np.int64(1), np.complex64(1j), fractions.Fraction(1, 3)],
        "text": [np.array(["cat", "dog"]), np.array([b"a"]), np.array(["a"], dtype="T")],
        "objects": np.array([None, {"a": 1}]),
        "dates": [datetime.date(2020, 1, 2), np.zeros(1, "datetime64[s]")],
        "arguments": argparse.Namespace(out=PurePosixPath("out"), device=torch.device("cpu")),
        "others": [{1, 2}, range(3), random.Random(0).getstate()[1][:9], torch.Size([2]), clique],
        "loss": nn.CrossEntropyLoss(),
    }
    save_each_way({"w": grid(), **beside}, folder / "bystanders")
    arrays: dict[str, Any] = {
        "w": grid().numpy(),
        "classes": np.array(["cat", "dog"]),
        "day": np.zeros(1, "datetime64[D]"),
        "nothing": None,
        "settings": {"lr": 0.1, "mean": grid().numpy()},
        "ragged": np.array([[grid().numpy(), None]], dtype=object),
        "long": {"zeros": np.zeros(20_000, np.float32)},
    }
    np.savez_compressed(folder / "bystanders.npz", **arrays)


def write_arrays(folder: Path) -> None:
    """`arrays.safetensors` holds what the others must give."""
    cube = np.arange(24, dtype=np.float32).reshape(2, 3, 4) - 7.5
    arrays: dict[str, Any] = {
        "plain": cube,
        "fortran": np.asfortranarray(cube),
        "permuted": cube.transpose(1, 2, 0),
        "stepped": cube[:, ::2],
        "big_endian": cube.astype(">f8"),
        "0-d": np.array(7, np.int16),
        "empty": np.zeros((0, 2), np.uint32),
        "one": np.array([1], np.uint8),
        "true": np.array([True]),
        "floats": array.array("f", [0.5, -2]),
        "shorts": array.array("h", [3, -4]),
    }
    expected = {
        name: torch.from_numpy(np.array(x, np.asarray(x).dtype.newbyteorder("="), order="C"))
        for name, x in arrays.items()
    }
    arrays["masked"] = np.ma.MaskedArray([1, 2], mask=[False, True])
    expected["masked.data"] = torch.tensor([1, 2])
    expected["masked.mask"] = torch.tensor([False, True])
    arrays["storage"] = torch.tensor([8, 9], dtype=torch.uint8).untyped_storage()
    expected["storage"] = torch.tensor([8, 9], dtype=torch.uint8)
    save_file(expected, folder / "arrays.safetensors")
    save_each_way(arrays, folder / "arrays")
    torch.save(arrays, folder / "arrays.pth", pickle_protocol=3)
    # Too long for the graph to keep, as text with characters of one and of two bytes.
    long = {"long": np.arange(22_500, dtype=np.uint16), "w": grid()}
    torch.save(long, folder / "long_array.bin", _use_new_zipfile_serialization=False)


def write_modules(folder: Path) -> None:
    """`modules.safetensors` holds what the others must give."""
    torch.manual_seed(0)
    net = Net()
    optimizer = torch.optim.SGD([{"params": [p]} for p in net.tied.parameters()], momentum=0.9)
    net.tied(torch.ones(2)).sum().backward()
    optimizer.step()
    expected = {f"net.{name}": x for name, x in net.state_dict().items()}
    expected["net.temperature"] = net.temperature
    for at, state in optimizer.state_dict()["state"].items():
        expected[f"sgd.state.{at}.momentum_buffer"] = state["momentum_buffer"]
        expected[f"sgd.param_groups.{at}.params.0"] = optimizer.param_groups[at]["params"][0]
    save_file({name: x.clone() for name, x in expected.items()}, folder / "modules.safetensors")
    save_each_way({"net": net, "sgd": optimizer}, folder / "modules")


def write_blocked(folder: Path) -> None:
    """Each file holds `w` beside what a tensor cannot hold."""
    blocked = {
        "sparse": grid().to_sparse(),
        "quantized": torch.quantize_per_tensor(grid(), 0.5, 0, torch.qint8),
        "meta": grid().to("meta"),
        "records": np.zeros(1, dtype=[("a", "f4")]),
        "w": grid(),
    }
    save_each_way(blocked, folder / "blocked")
    tensors = {"float8": grid().to(torch.float8_e5m2)}
    save_file({**tensors, "w": grid()}, folder / "blocked.safetensors")
    arrays: dict[str, Any] = {
        "records": blocked["records"],
        "pickled": {"x": grid()},
        "w": grid().numpy(),
    }
    np.savez(folder / "blocked.npz", **arrays)


def write_expanding(folder: Path) -> None:
    row = torch.zeros(1).expand(1 << 24)
    content = {
        "broadcast": row.expand(100, -1),
        "overlapping": torch.zeros(1024).as_strided([200] * 4, [1] * 4),
        "repeated": [row] * 100,
        "position_ids": torch.arange(512).expand(64, -1),
        "tied": [grid()] * 48,
        "within": [row] * 3,
    }
    torch.save(content, folder / "expanding.pt")
    for name in ["a", "b"]:
        torch.save({name: content["within"]}, folder / f"expanding_{name}.pt")


def write_objects(folder: Path) -> None:
    write_keys(folder)
    write_containers(folder)
    write_bystanders(folder)
    write_arrays(folder)
    write_modules(folder)
    write_blocked(folder)
    write_expanding(folder)
