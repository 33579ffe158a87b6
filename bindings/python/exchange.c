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
static void release(void* holder, PyObject* owner) {
  if (Py_IsInitialized()) {
    const PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF(owner);
    PyGILState_Release(state);
  }
  free(holder);
}

static void release_managed(Managed* managed) { release(managed, managed->owner); }
static void release_versioned(Versioned* versioned) { release(versioned, versioned->owner); }

/* A consumer renames the capsule when it takes the tensor over. */
static void release_unless_consumed(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, kManagedName)) release_managed(PyCapsule_GetPointer(capsule, kManagedName));
  if (PyCapsule_IsValid(capsule, kVersionedName)) release_versioned(PyCapsule_GetPointer(capsule, kVersionedName));
}

PyObject* make_capsule(PyObject* owner, PyObject* description, int is_versioned) {
  Tensor tensor = {0};
  unsigned long long address = 0;
  PyObject* shape = NULL;
  if (!PyArg_ParseTuple(description, "K(ii)(bbH)O!", &address, &tensor.device_type, &tensor.device, &tensor.code,
                        &tensor.bits, &tensor.lanes, &PyTuple_Type, &shape)) {
    return NULL;
  }
  tensor.data = (char*)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
  tensor.num_dims = (int32_t)PyTuple_Size(shape);

  /* The shape follows whichever struct is used. */
  union {
    Managed managed;
    Versioned versioned;
  }* holder = malloc(sizeof *holder + (tensor.num_dims * sizeof(int64_t)));
  if (holder == NULL) return PyErr_NoMemory();
  tensor.shape = (int64_t*)(holder + 1);
  for (int32_t i = 0; i < tensor.num_dims; ++i) tensor.shape[i] = PyLong_AsLongLong(PyTuple_GetItem(shape, i));
  if (is_versioned) {
    holder->versioned =
        (Versioned){.major = 1, .owner = Py_NewRef(owner), .release = release_versioned, .tensor = tensor};
  } else {
    holder->managed = (Managed){.tensor = tensor, .owner = Py_NewRef(owner), .release = release_managed};
  }

  const char* name = is_versioned ? kVersionedName : kManagedName;
  PyObject* capsule = PyErr_Occurred() ? NULL : PyCapsule_New(holder, name, release_unless_consumed);
  if (capsule == NULL) release(holder, owner);
  return capsule;
}
