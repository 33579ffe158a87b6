/* DLPack capsules, to and from the tuple (address, (device type, device), (code, bits, lanes), shape). */
#ifndef SHUNT_PYTHON_EXCHANGE_H
#define SHUNT_PYTHON_EXCHANGE_H

#include <Python.h>

/* Returns that tuple, followed by the strides (None if dense) and whether the tensor is read-only. It does not consume
 * the capsule, which keeps the memory alive. */
PyObject* read_capsule(PyObject* capsule);

/* A capsule of a dense tensor, which keeps `owner` alive. Only a versioned one says that it may be written. */
PyObject* make_capsule(PyObject* owner, PyObject* description, int is_versioned);

#endif
