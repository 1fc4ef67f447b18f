"""Prints the target and the kernels that AMD's comgr finds in each code object: comgr.py LIBRARY FILE..."""

import ctypes
import sys
from pathlib import Path

EXECUTABLE = 8
Handle = ctypes.c_uint64
comgr = ctypes.CDLL(sys.argv[1])


def call(name: str, *arguments: object) -> None:
    if status := getattr(comgr, f"amd_comgr_{name}")(*arguments):
        sys.exit(f"{name} failed with status {status}")


def get(name: str, *arguments: object) -> Handle:
    result = Handle()
    call(name, *arguments, ctypes.byref(result))
    return result


def text(name: str, handle: Handle) -> str:
    size, buffer = Handle(), ctypes.create_string_buffer(4096)
    call(name, handle, ctypes.byref(size), None)
    call(name, handle, ctypes.byref(size), buffer)
    return buffer.value.decode()


for path in sys.argv[2:]:
    content = Path(path).read_bytes()
    data = get("create_data", EXECUTABLE)
    call("set_data", data, Handle(len(content)), content)
    kernels = get("metadata_lookup", get("get_data_metadata", data), b"amdhsa.kernels")
    names = []
    for index in range(get("get_metadata_list_size", kernels).value):
        kernel = get("index_list_metadata", kernels, Handle(index))
        names.append(text("get_metadata_string", get("metadata_lookup", kernel, b".symbol")))
        get("symbol_lookup", data, names[-1].encode())
    print(text("get_data_isa_name", data), *names)
