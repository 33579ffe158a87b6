/* What the Java binding needs of JNI beyond the calls that SWIG wraps. */
#ifndef SHUNT_JAVA_GLUE_H
#define SHUNT_JAVA_GLUE_H

#include <jni.h>

#include "capi.h"

void throw_status(JNIEnv* env, shunt_status status);
jbyteArray bytes_of(JNIEnv* env, const char* text);

/* Between direct ByteBuffers and addresses. */
void* address_of(JNIEnv* env, jobject buffer);
jobject buffer_at(JNIEnv* env, void* address, int64_t bytes);

/* The `user_data` with which these three functions call a shunt.capi.Callback. */
void* retain_callback(JNIEnv* env, jobject callback);
void release_callback(JNIEnv* env, void* user_data);
shunt_host_function host_function(void);
shunt_all_gather_function all_gather_function(void);
shunt_progress_function progress_function(void);

#endif
