// shunt._capi: capi.h for Python. Results are returned, strings go in as bytes, and calls release the GIL.
%module _capi

%include <stdint.i>

%{
#include "capi.h"
#include "exchange.h"

static void raise_status(shunt_status status, const char* reason) {
  PyObject* message = PyUnicode_DecodeFSDefault(reason);  // before an import can run a finaliser
  PyObject* errors = message != NULL ? PyImport_ImportModule("shunt.errors") : NULL;
  PyObject* error = errors != NULL ? PyObject_CallMethod(errors, "error_for", "iO", status, message) : NULL;
  if (error != NULL) PyErr_SetObject((PyObject*)Py_TYPE(error), error);
  Py_XDECREF(error);
  Py_XDECREF(errors);
  Py_XDECREF(message);
}

// A call returns None, its result, or a pair of them. SWIG's own way to do this differs between its versions.
static PyObject* add_result(PyObject* results, PyObject* result) {
  if (results != Py_None) return Py_BuildValue("NN", results, result);
  Py_DECREF(results);
  return result;
}

// Under the limited API, SWIG compares type names before it looks inside a proxy, which takes several times as long.
// A destructor disowns, and gets no proxy but a pointer object with no references left, which must not be touched.
static int struct_address(PyObject* proxy, void** address, swig_type_info* type, int flags) {
  if (proxy == Py_None || flags == SWIG_POINTER_DISOWN) return SWIG_ConvertPtr(proxy, address, type, flags);
  PyObject* pointer = PyObject_GetAttr(proxy, SWIG_This());
  if (pointer == NULL) {
    PyErr_Clear();
    return SWIG_TypeError;
  }
  const int result = SWIG_ConvertPtr(pointer, address, type, flags);
  Py_DECREF(pointer);
  return result;
}
%}

%typemap(out) shunt_status {
  if ($1 != SHUNT_OK) {
    raise_status($1, shunt_last_error());
    SWIG_fail;
  }
  $result = SWIG_Py_Void();
}

// Unlike SWIG's own, these take NumPy's and PyTorch's scalars too.
%typemap(in) int32_t, int64_t {
  int overflows = 0;
  const long long given = PyLong_AsLongLongAndOverflow($input, &overflows);
  if (PyErr_Occurred()) SWIG_fail;
  $1 = ($1_ltype)given;
  if (overflows != 0 || $1 != given) {
    raise_status(SHUNT_ERROR_INVALID_ARGUMENT, "$1_name is out of range");
    SWIG_fail;
  }
}
%typemap(in) float {
  $1 = (float)PyFloat_AsDouble($input);
  if (PyErr_Occurred()) SWIG_fail;
}

%typemap(in) const char* {
  if (PyBytes_AsStringAndSize($input, &$1, NULL) != 0) SWIG_fail;
}
%typemap(freearg) const char* ""

%define STRUCT(pattern, flags)
%typemap(in) pattern (void* address = NULL) {
  if (!SWIG_IsOK(struct_address($input, &address, $descriptor, flags))) SWIG_exception_fail(SWIG_TypeError, "expected $1_type");
  $1 = address;
}
%enddef
STRUCT(SWIGTYPE*, $disown)
STRUCT(const SWIGTYPE*, 0)  // A struct only borrows the structs that it points to.

%define ADDRESS(pattern)
%typemap(in) pattern {
  $1 = ($1_ltype)PyLong_AsVoidPtr($input);
  if (PyErr_Occurred()) SWIG_fail;
}
%typemap(out) pattern "$result = PyLong_FromVoidPtr((void*)$1);"
%enddef

%define RESULT(pattern, conversion)
%typemap(in, numinputs=0) pattern ($*1_ltype value = 0) "$1 = &value;"
%typemap(argout) pattern {
  $result = add_result($result, conversion);
  if ($result == NULL) SWIG_fail;
}
%enddef

#define ADDRESS_RESULT(pattern) RESULT(pattern, PyLong_FromVoidPtr(*$1))
#define INTEGER_RESULT(pattern) RESULT(pattern, PyLong_FromLongLong(*$1))
RESULT(double* microseconds, PyFloat_FromDouble(*$1))
RESULT(const shunt_moe_weights** weights, SWIG_NewPointerObj(*$1, $*1_descriptor, 0))

%feature("nothread");
PyObject* read_capsule(PyObject* capsule);
PyObject* make_capsule(PyObject* owner, PyObject* description, int is_versioned);
%feature("nothread", "");

%include "capi.i"

%inline %{
// shunt_moe_execute with other addresses in `checked`. Storing each in the struct from Python would take microseconds.
static shunt_status execute_moe_at(shunt_plan* plan, const shunt_moe_args* checked, const shunt_moe_weights* weights,
                                   void* stream, void* workspace, size_t workspace_bytes, void* input, void* output,
                                   int64_t* expert_load, int32_t* ids, float* route_weights, void* logits,
                                   int32_t* token_ids, void* router_input, void* shared_input, int32_t* expert_map) {
  shunt_moe_args args = *checked;
  args.weights = weights;
  args.input = input;
  args.output = output;
  args.expert_load = expert_load;
  args.ids = ids;
  args.route_weights = route_weights;
  args.logits = logits;
  args.token_ids = token_ids;
  args.router_input = router_input;
  args.shared_input = shared_input;
  args.expert_map = expert_map;
  return shunt_moe_execute(plan, &args, workspace, workspace_bytes, stream);
}
%}

// SWIG's Python functions only forward to the extension's, so callers get those directly. The structs get a slot in
// place of a dictionary, so that a misspelt field is an error. %pythonnondynamic would do that at a cost on every store.
%pythoncode %{
from ._wrappers import *

for _name, _proxy in list(globals().items()):
    if _name.startswith("shunt_") and isinstance(_proxy, type):
        _members = {key: value for key, value in vars(_proxy).items() if key not in ("__dict__", "__weakref__")}
        globals()[_name] = type(_name, (), {**_members, "__slots__": ("this",)})
%}
