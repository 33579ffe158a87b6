#include "exchange.h"

#include <stdint.h>
#include <stdlib.h>

/* The layouts that the DLPack protocol fixes, before and since its version 1. */
typedef struct Tensor {
  char* data;
  int32_t device_type;
  int32_t device;
  int32_t num_dims;
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
  int64_t* shape;
  int64_t* strides;
  uint64_t byte_offset;
} Tensor;

typedef struct Managed {
  Tensor tensor;
  PyObject* owner;
  void (*release)(struct Managed*);
} Managed;

typedef struct Versioned {
  uint32_t major;
  uint32_t minor;
  void* owner;
  void (*release)(struct Versioned*);
  uint64_t flags;
  Tensor tensor;
} Versioned;

enum { kReadOnlyFlag = 1 };
static const char kManagedName[] = "dltensor";
static const char kVersionedName[] = "dltensor_versioned";

static PyObject* tuple_of(const int64_t* values, int32_t count) {
  PyObject* tuple = PyTuple_New(count);
  for (int32_t i = 0; tuple != NULL && i < count; ++i) {
    PyObject* value = PyLong_FromLongLong(values[i]);
    if (value == NULL || PyTuple_SetItem(tuple, i, value) != 0) Py_CLEAR(tuple);
  }
  return tuple;
}

static PyObject* describe(const Tensor* tensor, uint64_t flags) {
  return Py_BuildValue("K(ii)(iii)NNN", (unsigned long long)(uintptr_t)tensor->data + tensor->byte_offset,
                       tensor->device_type, tensor->device, tensor->code, tensor->bits, tensor->lanes,
                       tuple_of(tensor->shape, tensor->num_dims),
                       tensor->strides != NULL ? tuple_of(tensor->strides, tensor->num_dims) : Py_NewRef(Py_None),
                       PyBool_FromLong((flags & kReadOnlyFlag) != 0));
}

PyObject* read_capsule(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, kManagedName)) return describe(PyCapsule_GetPointer(capsule, kManagedName), 0);
  const Versioned* versioned = PyCapsule_GetPointer(capsule, kVersionedName);
  if (versioned == NULL) return NULL;
  if (versioned->major != 1) return PyErr_Format(PyExc_BufferError, "DLPack %u is not supported", versioned->major);
  return describe(&versioned->tensor, versioned->flags);
}

/* A consumer may call this on any thread, and after the interpreter has ended. */
static void release(Managed* managed) {
  if (Py_IsInitialized()) {
    const PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF(managed->owner);
    PyGILState_Release(state);
  }
  free(managed);
}

/* A consumer renames the capsule when it takes the tensor over. */
static void release_unless_consumed(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, kManagedName)) release(PyCapsule_GetPointer(capsule, kManagedName));
}

PyObject* make_capsule(PyObject* owner, PyObject* description) {
  Tensor tensor = {0};
  unsigned long long address = 0;
  PyObject* shape = NULL;
  if (!PyArg_ParseTuple(description, "K(ii)(bbH)O!", &address, &tensor.device_type, &tensor.device, &tensor.code,
                        &tensor.bits, &tensor.lanes, &PyTuple_Type, &shape)) {
    return NULL;
  }
  tensor.data = (char*)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
  tensor.num_dims = (int32_t)PyTuple_Size(shape);

  Managed* managed = malloc(sizeof(Managed) + (tensor.num_dims * sizeof(int64_t)));
  if (managed == NULL) return PyErr_NoMemory();
  tensor.shape = (int64_t*)(managed + 1);
  for (int32_t i = 0; i < tensor.num_dims; ++i) tensor.shape[i] = PyLong_AsLongLong(PyTuple_GetItem(shape, i));
  *managed = (Managed){.tensor = tensor, .owner = Py_NewRef(owner), .release = release};

  PyObject* capsule = PyErr_Occurred() ? NULL : PyCapsule_New(managed, kManagedName, release_unless_consumed);
  if (capsule == NULL) release(managed);
  return capsule;
}
