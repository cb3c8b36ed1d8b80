"""Writes small ONNX models into a folder, as seeds for the `onnx` target. It needs no package."""

import math
import struct
import sys
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

FLOAT, UINT8, INT8, INT32, INT64, BOOL = 1, 2, 3, 6, 7, 9
FORMATS = {FLOAT: "f", UINT8: "B", INT8: "b", INT32: "i", INT64: "q", BOOL: "?"}
NAMES = (f"v{number}" for number in count())


def varint(number: int) -> bytes:
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(*fields: tuple[int, Any]) -> bytes:
    """Protobuf's encoding of numbered fields. A list repeats its field."""
    encoded = b""
    for number, values in fields:
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, int):
                encoded += varint(number << 3) + varint(value)
            elif isinstance(value, float):
                encoded += varint(number << 3 | 5) + struct.pack("<f", value)
            else:
                data = value.encode() if isinstance(value, str) else value
                encoded += varint(number << 3 | 2) + varint(len(data)) + data
    return encoded


@dataclass
class Value:
    """A tensor, with the encoded fields of a graph that it depends on."""

    name: str = field(default_factory=lambda: next(NAMES))
    fields: list[bytes] = field(default_factory=list)

    def graph(self, *first_outputs: str) -> bytes:
        outputs = [message((1, name)) for name in [*first_outputs, self.name]]
        return b"".join(dict.fromkeys(self.fields)) + message((12, outputs))


def x(*dims: int, dtype: int = FLOAT) -> Value:
    """An input."""
    name = next(NAMES)
    shape = message((1, [message((1, size)) for size in dims]))
    return Value(
        name,
        [message((11, message((1, name), (2, message((1, message((1, dtype), (2, shape))))))))],
    )


def constant(dims: list[int], dtype: int, values: list[Any]) -> Value:
    name = next(NAMES)
    data = struct.pack(f"<{len(values)}{FORMATS[dtype]}", *values)
    return Value(name, [message((5, message((1, dims), (2, dtype), (8, name), (9, data))))])


def w(*dims: int, dtype: int = FLOAT) -> Value:
    """A weight."""
    return constant(list(dims), dtype, [1 + at % 2 for at in range(math.prod(dims))])


def operand(given: Any) -> Value:
    """A number or a list is a constant, and `None` is left out."""
    if given is None or isinstance(given, Value):
        return given or Value("")
    values = given if isinstance(given, list) else [given]
    dtype = {float: FLOAT, int: INT64, bool: BOOL}[type(values[0])]
    return constant([len(values)] if values is given else [], dtype, values)


def attribute(name: str, value: Any) -> bytes:
    is_list = isinstance(value, list)
    singles = {float: (2, 1), int: (3, 2), str: (4, 3), bytes: (6, 5)}
    lists = {float: (7, 6), int: (8, 7), str: (9, 8)}
    number, kind = lists[type(value[0])] if is_list else singles[type(value)]
    return message((1, name), (number, value), (20, kind))


def op(kind: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Value:
    """The first output of a node."""
    operands = [operand(given) for given in inputs]
    names = [next(NAMES) for _ in range(outputs)]
    domain, _, kind = kind.rpartition(".")
    settings = [attribute(*item) for item in attributes.items()]
    node = message(
        (1, [one.name for one in operands]), (2, names), (4, kind), (5, settings), (7, domain)
    )
    return Value(names[0], [part for one in operands for part in one.fields] + [message((1, node))])


def general() -> list[Value]:
    return [
        *(
            op(kind, x(2, 3))
            for kind in ["Erf", "Sign", "Softmax", "Hardmax", "NonZero", "Flatten", "EyeLike"]
        ),
        *(
            op(kind, x(2, 3), w(3))
            for kind in ["Add", "Div", "Mod", "Pow", "Max", "Mean", "Less", "PRelu", "MatMul"]
        ),
        *(
            op(f"Reduce{kind}", x(2, 3), [1], keepdims=0)
            for kind in ["Sum", "Mean", "Max", "Prod", "L2", "LogSumExp"]
        ),
        *(
            op(kind, x(2, 1), [2, 1])
            for kind in ["Reshape", "Expand", "Tile", "Unsqueeze", "CenterCropPad"]
        ),
        *(
            op("Pad", x(1, 1, 3), [0, 0, 1, 0, 0, 2], mode=mode)
            for mode in ["constant", "reflect", "wrap"]
        ),
        *(
            op(kind, x(1, 4, 2, 2), blocksize=2, mode="CRD")
            for kind in ["DepthToSpace", "SpaceToDepth"]
        ),
        op("BitShift", op("Cast", x(3), to=13), op("Cast", w(3), to=13), direction="RIGHT"),
        op(
            "Where",
            x(2, dtype=BOOL),
            op("Clip", x(2), 0.0, 1.0),
            op("BitCast", x(2, dtype=INT32), to=FLOAT),
        ),
        op("ArgMax", op("CumSum", x(2, 3), 1, exclusive=1, reverse=1), axis=1, select_last_index=1),
        op("TopK", x(2, 3), [2], outputs=2, axis=1),
        op("Unique", x(2, 3), outputs=4, axis=1, sorted=0),
        op("Compress", op("Trilu", x(2, 3), 1), [True, False], axis=0),
        op("Concat", op("Split", x(2, 3), [1, 2], outputs=2, axis=1), x(2, 1), axis=1),
        op("Slice", op("Transpose", x(4, 3), perm=[1, 0]), [3], [0], [1], [-2]),
        op("Gather", w(3, 2), x(2, 2, dtype=INT64), axis=0),
        op("GatherND", x(2, 3, 2), x(2, 1, dtype=INT64), batch_dims=1),
        op("ScatterElements", x(3), [0, -1], op("GatherElements", x(3), [1, 2]), reduction="add"),
        op("ScatterND", x(3, 2), x(2, 1, dtype=INT64), x(2, 2), reduction="max"),
        op("TensorScatter", x(1, 4, 2), x(1, 2, 2), [3], mode="circular"),
        op("ReverseSequence", x(3, 2), [3, 1]),
        op("OneHot", op("Range", 0, 4, 2), 3, [0.0, 1.0], axis=0),
        op("Det", op("Einsum", x(2, 3), op("ConstantOfShape", [2, 3]), equation="ij,kj->ik")),
        op("DFT", x(1, 4, 1), 6, 1, onesided=1),
        op("STFT", x(1, 8, 1), 2, op("HannWindow", 4)),
        op("MelWeightMatrix", 2, 8, 8000, 0.0, 4000.0),
        op("Multinomial", op("RandomNormal", shape=[2, 3], seed=1.0), sample_size=2),
        op("Dropout", x(4), 0.5, True, outputs=2),
        op(
            "TfIdfVectorizer",
            x(4, dtype=INT64),
            mode="TF",
            pool_int64s=[1, 1, 2],
            ngram_counts=[0, 1],
            ngram_indexes=[0, 1],
            min_gram_length=1,
            max_gram_length=2,
            max_skip_count=1,
        ),
    ]


def layers() -> list[Value]:
    image = x(1, 2, 4, 4)
    heads = x(1, 2, 3, 4)
    window: dict[str, Any] = {
        "kernel_shape": [2, 2],
        "strides": [1, 2],
        "pads": [1, 0, 0, 1],
        "dilations": [1, 1],
    }
    cells = [("RNN", 2), ("GRU", 6), ("LSTM", 8)]
    return [
        *(
            op(kind, image, w(2, 2, 2, 2), w(2), group=1, **window)
            for kind in ["Conv", "ConvTranspose"]
        ),
        *(op(kind, image, ceil_mode=1, **window) for kind in ["MaxPool", "AveragePool", "LpPool"]),
        *(
            op("Resize", image, None, None, [1, 2, 3, 6], mode=mode)
            for mode in ["nearest", "linear", "cubic"]
        ),
        *(
            op(kind, x(3, 1, 2), w(1, rows, 2), w(1, rows, 2), outputs=2, hidden_size=2)
            for kind, rows in cells
        ),
        *(op(kind, image, w(4), axis=-1) for kind in ["LayerNormalization", "RMSNormalization"]),
        op("GroupNormalization", op("LRN", image, size=2), w(2), w(2), num_groups=2),
        op("GridSample", image, op("AffineGrid", x(1, 2, 3), [1, 2, 3, 3])),
        op("Col2Im", x(1, 4, 4), [3, 3], [2, 2]),
        op("RoiAlign", image, x(1, 4), [0], output_height=2, sampling_ratio=2),
        op("NonMaxSuppression", x(1, 3, 4), x(1, 1, 3), [2], [0.5]),
        op(
            "Attention",
            op("RotaryEmbedding", heads, w(1, 3, 2), w(1, 3, 2)),
            heads,
            heads,
            is_causal=1,
        ),
        op("SoftmaxCrossEntropyLoss", x(2, 3), x(2, dtype=INT64), w(3), ignore_index=1),
        op("com.microsoft.Attention", x(1, 2, 4), w(4, 12), w(12), num_heads=2),
        op("com.microsoft.SkipLayerNormalization", x(1, 2, 4), x(1, 2, 4), w(4), w(4)),
        op(
            "com.microsoft.MatMulNBits",
            x(1, 16),
            w(2, 1, 8, dtype=UINT8),
            w(2),
            K=16,
            N=2,
            bits=4,
            block_size=16,
        ),
        op("MatMulInteger", op("DynamicQuantizeLinear", x(2, 4), outputs=3), w(4, 2, dtype=INT8)),
        op("ConvInteger", op("QuantizeLinear", image, 0.5), w(2, 2, 2, 2, dtype=UINT8), **window),
    ]


def patterns() -> list[Value]:
    """What the passes look for."""
    rows = x(2, 4)
    heads = x(1, 2, 3, 4)
    centred = op("Sub", rows, op("ReduceMean", rows, [-1]))
    deviation = op("Sqrt", op("Add", op("ReduceMean", op("Pow", centred, 2.0), [-1]), 1e-5))
    scores = op("Mul", op("MatMul", heads, op("Transpose", heads, perm=[0, 1, 3, 2])), 0.5)
    convolved = op("Conv", x(1, 2, 4, 4), w(2, 2, 3, 3))
    rounded = op("DequantizeLinear", op("QuantizeLinear", rows, 0.5), 0.5)
    return [
        op("Add", op("Mul", op("Div", centred, deviation), w(4)), w(4)),
        op("MatMul", op("Softmax", op("Add", scores, x(3, 3)), axis=-1), heads),
        op("Mul", op("Mul", rows, op("Add", op("Erf", op("Div", rows, math.sqrt(2))), 1.0)), 0.5),
        op("Relu", op("Add", op("Gemm", rows, w(4, 4), w(4), transB=1), rows)),
        op(
            "GlobalAveragePool",
            op("Relu", op("BatchNormalization", convolved, w(2), w(2), w(2), w(2))),
        ),
        op("MatMul", rounded, op("DequantizeLinear", w(4, 2, dtype=INT8), w(2), axis=1)),
        op("Reshape", rows, op("Concat", op("Gather", op("Shape", rows), [0]), [-1, 2], axis=0)),
    ]


def control_flow() -> list[Value]:
    outer = x(2)
    branches = {
        name: op(kind, Value(outer.name)).graph()
        for name, kind in [("then", "Neg"), ("else", "Exp")]
    }
    choice = op("If", x(dtype=BOOL), then_branch=branches["then"], else_branch=branches["else"])
    trip = x(dtype=INT64)
    goes_on = x(dtype=BOOL)
    step = op("Neg", x(2))
    body = Value(step.name, trip.fields + goes_on.fields + step.fields)
    return [
        Value(choice.name, outer.fields + choice.fields),
        op("Loop", 3, True, outer, body=body.graph(goes_on.name)),
        op("Scan", outer, x(3, 2), body=op("Add", x(2), x(2)).graph(), num_scan_inputs=1),
    ]


def main() -> None:
    opsets = [message((2, 24)), message((1, "com.microsoft"), (2, 1))]
    graphs = [value.graph() for value in general() + layers() + patterns() + control_flow()]
    models = [message((1, 10), (7, graph), (8, opsets)) for graph in graphs]
    function = message(
        (1, "Same"), (4, "a"), (5, "b"), (7, message((1, "a"), (2, "b"), (4, "Abs"))), (10, "own")
    )
    models.append(
        message(
            (1, 10),
            (7, op("own.Same", x(2)).graph()),
            (8, opsets),
            (25, function + message((9, opsets))),
        )
    )
    for number, model in enumerate(models):
        (Path(sys.argv[1]) / f"seed-{number}.onnx").write_bytes(model)


if __name__ == "__main__":
    main()
