"""The binding against halyard.h, the errors, and how the library is loaded."""

import ctypes
import pickle
import re
import subprocess

import pytest
from support import run_python

import halyard
from halyard import _api, _errors, _library

HEADER = re.sub(r"/\*.*?\*/", "", (_library.NATIVE / "halyard.h").read_text(), flags=re.S)
BODIES = dict(re.findall(r"typedef struct (\w+) \{(.*?)\}", HEADER, flags=re.S))
SCALARS = {getattr(ctypes, f"c_{name}"): f"{name}_t" for name in ("uint8", "int32", "uint32", "int64", "uint64")}
SCALARS |= {ctypes.c_char: "char", ctypes.c_double: "double"}


def c_type(kind):
    if issubclass(kind, ctypes.Array):
        return f"{c_type(kind._type_)}[{kind._length_}]"
    if issubclass(kind, ctypes._Pointer):
        return f"{c_type(kind._type_)} *"
    if issubclass(kind, ctypes.Structure):
        return "halyard" + re.sub("[A-Z]", lambda letter: "_" + letter[0].lower(), kind.__name__)
    return SCALARS[kind]


def same_type(declared, kind):
    if kind in (ctypes.c_void_p, ctypes.c_char_p):
        return f"__builtin_classify_type(*({declared} *)0) == __builtin_classify_type((void *)0)"
    return f"__builtin_types_compatible_p({declared}, {c_type(kind)})"


def claims_of_structs():
    for struct in (*_api.Sized.__subclasses__(), _api.Span, _api.Key, _api.Piece, _api.Tag):
        name = c_type(struct)
        yield f"sizeof({name}) == {ctypes.sizeof(struct)}"
        assert len(struct._fields_) == len(re.findall("[,;]", re.sub(r"\(.*?\)", "", BODIES[name]))), name
        for field, kind in struct._fields_:
            yield f"offsetof({name}, {field}) == {getattr(struct, field).offset}"
            member = f"(({name} *)0)->{field}"
            yield same_field(member, kind)
    for name, second in (("halyard_part", "count"), ("halyard_range", "length")):
        yield f"sizeof({name}) == 16 && offsetof({name}, offset) == 0 && offsetof({name}, {second}) == 8"


def same_field(member, kind):
    if issubclass(kind, ctypes._Pointer):
        return same_type(f"__typeof__(*{member})", kind._type_)
    return same_type(f"__typeof__({member})", kind)


def claims_of_functions():
    for name, kinds in _api.SIGNATURES.items():
        parameters = re.search(rf"halyard_status halyard_{name}\((.*?)\);", HEADER, flags=re.S)[1].split(",")
        for parameter, kind in zip(parameters, kinds, strict=True):
            yield same_type(re.sub(r"const |\w+$", "", parameter.strip()), kind) + f" /* {name} */"


def claims_of_constants():
    tables = {"{}": _api.TYPES | _api.OPERATORS | _api.KINDS | _api.ACCESSES | _api.OPERATIONS, "{}_memory": _api.MEMORIES}
    tables |= {"multicast_{}": _api.MULTICASTS, "window_{}": {name: flag for name, flag in _api.WINDOWS.items() if flag}}
    for pattern, table in tables.items():
        yield from (f"HALYARD_{pattern.format(name).upper()} == {number}" for name, number in table.items())
    yield from (f"HALYARD_{name} == {number}" for name, number in vars(_api).items() if isinstance(number, int))


def test_the_binding_agrees_with_the_header():
    claims = [*claims_of_structs(), *claims_of_functions(), *claims_of_constants()]
    source = "#include <stddef.h>\n#include <halyard.h>\n" + "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
    compiled = subprocess.run(["gcc", "-fsyntax-only", f"-I{_library.NATIVE}", "-xc", "-"], input=source, capture_output=True, text=True)
    assert compiled.returncode == 0, compiled.stderr


def test_every_function_that_is_called_is_declared():
    sources = "".join(path.read_text() for path in _library.NATIVE.parent.glob("*.py"))
    assert set(re.findall(r'"halyard_(\w+)"', sources)) <= set(_api.SIGNATURES)


def test_every_status_has_an_exception_that_pickles():
    statuses = {int(number): name for name, number in re.findall(r"HALYARD_ERROR_(\w+) = (-\d+)", HEADER)}
    assert statuses.keys() == _errors.BY_STATUS.keys()
    renamed = {"TIMEOUT": "TIMEDOUT", "INTERRUPTED": "CONNECTIONINTERRUPTED"}
    for status, kind in _errors.BY_STATUS.items():
        assert kind.__name__.upper() == renamed.get(statuses[status], statuses[status].replace("_", "")) + "ERROR"
        assert getattr(halyard, kind.__name__) is kind
        copied = pickle.loads(pickle.dumps(kind("why", 3)))
        assert (type(copied), str(copied), copied.rank) == (kind, "why", 3)
        assert isinstance(copied, halyard.Error)
        assert isinstance(copied, (ValueError, RuntimeError, MemoryError, LookupError, ConnectionError, TimeoutError))


def test_the_public_names_exist():
    assert all(getattr(halyard, name).__name__ == name for name in halyard.__all__)
    with pytest.raises(AttributeError):
        _ = halyard.Handle


def test_go_is_loaded_at_first_use():
    run_python(
        "-c",
        """
import pathlib, sys, halyard
assert not {"numpy", "ctypes", "torch"} & sys.modules.keys()
from halyard import *
is_loaded = lambda: "libhalyard" in pathlib.Path("/proc/self/maps").read_text()
assert not is_loaded()
halyard.device_count("host")
assert is_loaded() and "torch" not in sys.modules
""",
    )


def test_a_forked_child_is_refused_and_exits_cleanly():
    run_python(
        "-c",
        """
import os, sys, warnings, numpy, halyard
warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
with halyard.Engine() as engine, halyard.open_device("host") as device, device.alloc(8) as buffer, device.stream():
    view = numpy.asarray(buffer)
    engine.register(view)
    child = os.fork()
    if not child:
        for use in (engine.metadata, halyard.Engine, lambda: device.alloc(8)):
            try:
                use()
                sys.exit(1)
            except halyard.ForkedError as error:
                assert "spawn" in str(error)
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0
    engine.metadata()
""",
    )


def test_a_process_exits_with_work_in_flight():
    run_python(
        "-Wignore::ResourceWarning",
        "-c",
        """
import numpy, halyard
engine = halyard.Engine(transport="tcp")
peer, source = engine.add_peer(engine.metadata()), engine.register(numpy.ones(1 << 26, "u1"))
peer.connect()
target = engine.register(numpy.empty(1 << 26, "u1"), "read_write")
buffer = halyard.open_device("host").alloc(8)
view = numpy.from_dlpack(buffer)
buffer.close()
peer.prepare("write", halyard.Pieces(source, target.key, 0, 0, 1 << 26)).post()
""",
    )
