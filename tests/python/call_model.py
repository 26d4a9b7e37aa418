"""The manual's rules for a call, stated slowly and plainly over NumPy arrays."""

import itertools
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Tensor:
    """One parameter. `extents` is spelled as in a signature, but with semicolons."""

    name: str
    extents: str
    dtype: str = "float32"
    layout: str = "strided"
    written: bool = False
    output: bool = False
    optional: bool = False
    aliases: tuple[str, ...] = ()
    #: A list, whose own names bind anew for each index.
    is_list: bool = False

    @property
    def writes(self):
        return self.written or self.output

    @property
    def terms(self):
        return self.extents.split("; ")


def value_of(term, names):
    """None if the term is no extent."""
    try:
        value = eval(term, {"cdiv": lambda a, b: -(-a // b)}, dict(names))
    except ZeroDivisionError:
        return None
    return int(value) if value >= 0 and value % 1 == 0 else None


def shape_of(parameter, names):
    """The shape that `names` give a parameter, with None for an extent that they leave open."""
    shape = []
    for term in parameter.terms:
        shape += names["..."] if term == "..." else [None if term == "_" else value_of(term, names)]
    return tuple(shape)


def bind(tensors, scalars, solved):
    """The values of the names that make each (parameter, shape) right, or None."""
    names = dict(scalars)
    for parameter, shape in tensors:
        terms, extents = parameter.terms, list(shape)
        if "..." in terms and len(shape) >= len(terms) - 1:
            group = slice(terms.index("..."), terms.index("...") + len(shape) - len(terms) + 1)
            extents[group] = [shape[group]]
        if len(extents) != len(terms):
            return None
        for term, extent in zip(terms, extents, strict=True):
            if term == "..." or term.isalpha():
                names.setdefault(term, extent)
    # No solver: it tries every small value for the names that stand only in expressions.
    unknown = [name for name in solved if name not in names]
    for values in itertools.product(range(10), repeat=len(unknown)):
        guess = names | dict(zip(unknown, values, strict=True))
        if all(fits(parameter, shape, guess) for parameter, shape in tensors):
            return guess
    return None


def fits(parameter, shape, names):
    wanted = shape_of(parameter, names)
    free = [i for i, term in enumerate(parameter.terms) if term == "_"]
    return wanted == tuple(None if i in free else extent for i, extent in enumerate(shape))


def addresses(array):
    """Of each element, in row-major order."""
    found = [array.ctypes.data]
    for extent, stride in zip(array.shape, array.strides, strict=True):
        found = [start + i * stride for start in found for i in range(extent)]
    return found


def bytes_of(array):
    return {start + i for start in addresses(array) for i in range(array.itemsize)}


def has_layout(array, layout):
    if array.size == 0:
        return True
    rows = array.reshape(1) if array.ndim == 0 else array
    unit = rows.shape[-1] == 1 or rows.strides[-1] == array.itemsize
    return {
        "strided": True,
        "contiguous": array.flags.c_contiguous,
        "column_major": array.flags.f_contiguous,
        "unit_stride": unit,
        "aligned_16": unit and all(start % 16 == 0 for start in addresses(rows[..., 0])),
    }[layout]


def faults_of(parameter, array):
    """The rules that one tensor breaks by itself."""
    rules = {
        "dtype": array.dtype == parameter.dtype,
        "layout": has_layout(array, parameter.layout),
        "alignment": all(start % array.itemsize == 0 for start in addresses(array)),
        "read-only": array.flags.writeable or not parameter.writes,
        "self-overlap": len(bytes_of(array)) == array.nbytes or not parameter.writes,
    }
    return {rule for rule, holds in rules.items() if not holds}


def overlap(first, second):
    """Whether two of (parameter, index, array) share a byte that they may not."""
    (p, i, a), (q, j, b) = first, second
    may_alias = i == j and (p.name in q.aliases or q.name in p.aliases)
    same = (a.shape, a.itemsize, addresses(a)) == (b.shape, b.itemsize, addresses(b))
    return (p.writes or q.writes) and not (may_alias and same) and bool(bytes_of(a) & bytes_of(b))


def flatten(parameters, arguments):
    """(parameter, index, value) for each tensor, where `index` is None outside a list."""
    for parameter in parameters:
        value = arguments.get(parameter.name)
        items = enumerate(value) if isinstance(value, list) else [(None, value)]
        yield from ((parameter, index, item) for index, item in items)


def judge(parameters, arguments, solved=""):
    """Returns the rules that a call breaks, and the shapes of the outputs that it allocates."""
    given = [each for each in flatten(parameters, arguments) if isinstance(each[2], np.ndarray)]
    faults = {fault for parameter, _, array in given for fault in faults_of(parameter, array)}
    if any(itertools.starmap(overlap, itertools.combinations(given, 2))):
        faults.add("overlap")

    lengths = {len(value) for value in arguments.values() if isinstance(value, list)}
    scalars = {name: value for name, value in arguments.items() if type(value) is int}
    bindings = [
        bind([(p, array.shape) for p, i, array in given if i in (None, index)], scalars, solved)
        for index in [None, *range(max(lengths, default=0))]
    ]
    if len(lengths) > 1 or None in bindings:
        return faults | {"shape"}, {}
    shapes = {}
    for parameter in parameters:
        wanted = arguments.get(parameter.name, not parameter.optional)
        if parameter.output and wanted is True:
            each = bindings[1:] if parameter.is_list else bindings[:1]
            shapes[parameter.name] = [shape_of(parameter, names) for names in each]
    if any(None in shape for each in shapes.values() for shape in each):
        faults.add("shape")
    return faults, shapes
