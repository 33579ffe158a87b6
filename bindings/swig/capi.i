// capi.h for Java and Python. Structs become objects, other pointers integers, and a failed status an exception.
// A language's interface defines ADDRESS, the typemaps of results and statuses, and then includes this.
%{
#include "capi.h"
%}

// Pointers to memory and arrays cross as integers. These patterns match the const forms too.
ADDRESS(void*)
ADDRESS(void**)
ADDRESS(float*)
ADDRESS(uint8_t*)
ADDRESS(int32_t*)
ADDRESS(int64_t*)
ADDRESS(shunt_mesh**)

ADDRESS(shunt_host_function)
ADDRESS(shunt_all_gather_function)
ADDRESS(shunt_progress_function)

%define HANDLE(name)
ADDRESS(shunt_##name*)
ADDRESS_RESULT(shunt_##name** name)
%enddef

HANDLE(context)
HANDLE(event)
HANDLE(graph)
HANDLE(mesh)
HANDLE(buffer)
HANDLE(plan)
HANDLE(scheduler)
HANDLE(checkpoint)
HANDLE(layer)
HANDLE(tensor)

ADDRESS_RESULT(void** pointer)
ADDRESS_RESULT(void** stream)
INTEGER_RESULT(int32_t* count)
INTEGER_RESULT(int64_t* tiles)
INTEGER_RESULT(size_t* data_bytes)
INTEGER_RESULT(size_t* scale_bytes)

// A new struct is zero but for its size.
%typemap(newfree) SWIGTYPE* "if ($1 != NULL) $1->struct_size = sizeof *$1;"
%immutable struct_size;
%immutable name;
%immutable model_type;
%immutable fallback_reason;

%include "capi.h"
