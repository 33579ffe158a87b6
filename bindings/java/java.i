// shunt.capi: capi.h for Java. Results land in one-element arrays, and strings cross as UTF-8 bytes.
%module Capi

%include <stdint.i>
%javaconst(1);
%rename("%(lowercamelcase)s", %$ismember, %$isvariable) "";

%{
#include "glue.h"
%}

%pragma(java) jniclasscode=%{
  static {
    NativeLibraries.load();
  }
%}

// Structs are deleted by the call that made them, not by the collector.
SWIG_JAVABODY_PROXY(public, public, SWIGTYPE)
%typemap(javafinalize) SWIGTYPE ""
%typemap(javainterfaces) SWIGTYPE "Struct"

%define JAVA_TYPE(pattern, jni_type, java_type)
%typemap(jni) pattern "jni_type"
%typemap(jtype) pattern "java_type"
%typemap(jstype) pattern "java_type"
%typemap(javain) pattern "$javainput"
%typemap(javaout) pattern { return $jnicall; }
%enddef

JAVA_TYPE(shunt_status, void, void)
%typemap(javaout) shunt_status { $jnicall; }
%typemap(out) shunt_status "if ($1 != SHUNT_OK) throw_status(jenv, $1);"
%apply int { shunt_status status };

// JNI's own strings are not UTF-8 beyond the basic plane. The bytes that go in end with a zero.
JAVA_TYPE(const char*, jbyteArray, byte[])
%typemap(in) const char* {
  $1 = (char*)(*jenv)->GetByteArrayElements(jenv, $input, NULL);
  if ($1 == NULL) return $null;
}
%typemap(freearg) const char* "(*jenv)->ReleaseByteArrayElements(jenv, $input, (jbyte*)$1, JNI_ABORT);"
%typemap(out) const char* "$result = bytes_of(jenv, $1);"

%define ADDRESS(pattern)
JAVA_TYPE(pattern, jlong, long)
%typemap(in) pattern "$1 = ($1_ltype)(intptr_t)$input;"
%typemap(out) pattern "$result = (jlong)(intptr_t)$1;"
%enddef

%define RESULT(pattern, Kind, kind)
JAVA_TYPE(pattern, j##kind##Array, kind[])
%typemap(in) pattern ($*1_ltype value = 0) "$1 = &value;"
%typemap(argout) pattern {
  const j##kind converted = (j##kind)*$1;
  if (!(*jenv)->ExceptionCheck(jenv)) (*jenv)->Set##Kind##ArrayRegion(jenv, $input, 0, 1, &converted);
}
%enddef

#define ADDRESS_RESULT(pattern) RESULT(pattern, Long, long)
#define INTEGER_RESULT(pattern) RESULT(pattern, Long, long)
RESULT(double* microseconds, Double, double)
RESULT(const shunt_moe_weights** weights, Long, long)

%include "capi.i"

%typemap(in, numinputs=0) JNIEnv* "$1 = jenv;"
%ignore throw_status;
%ignore bytes_of;
%include "glue.h"
