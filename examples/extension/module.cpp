#include <Python.h>

extern "C" int hipMalloc(void** address, size_t size);
void ones(int* data), zeros(int* data);

static PyObject* run(PyObject*, PyObject*) {
    static void* data = nullptr;
    if (!data && hipMalloc(&data, 64 * sizeof(int))) return PyErr_NoMemory();
    ones(static_cast<int*>(data));
    zeros(static_cast<int*>(data));
    Py_RETURN_NONE;
}

PyMODINIT_FUNC PyInit_fill() {
    static PyMethodDef methods[] = {{"run", run, METH_NOARGS, "Launches both kernels."}, {}};
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, "fill", nullptr, -1, methods};
    return PyModule_Create(&module);
}
