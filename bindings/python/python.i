// shunt._capi: capi.h for Python. Results are returned, strings go in as bytes, and calls release the GIL.
%module capi

%include <stdint.i>
%pythonnondynamic;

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

// A struct only borrows the structs that it points to.
%typemap(in) const SWIGTYPE* (void* borrowed = NULL) {
  if (!SWIG_IsOK(SWIG_ConvertPtr($input, &borrowed, $descriptor, 0))) SWIG_exception_fail(SWIG_TypeError, "expected $1_type");
  $1 = borrowed;
}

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
