#include "glue.h"

#include <string.h>

static JavaVM* machine;

JNIEXPORT jint JNI_OnLoad(JavaVM* vm, void* reserved) { /* NOLINT(readability-identifier-naming) */
  (void)reserved;
  machine = vm;
  return JNI_VERSION_10;
}

jbyteArray bytes_of(JNIEnv* env, const char* text) {
  const jsize length = text != NULL ? (jsize)strlen(text) : 0;
  jbyteArray bytes = (*env)->NewByteArray(env, length);
  if (bytes != NULL) (*env)->SetByteArrayRegion(env, bytes, 0, length, (const jbyte*)text);
  return bytes;
}

/* A step that fails leaves its own exception pending. */
void throw_status(JNIEnv* env, shunt_status status) {
  jbyteArray message = bytes_of(env, shunt_last_error());
  jclass type = message != NULL ? (*env)->FindClass(env, "shunt/ShuntException") : NULL;
  jmethodID raise = type != NULL ? (*env)->GetStaticMethodID(env, type, "raise", "(I[B)V") : NULL;
  if (raise == NULL) return;
  (*env)->CallStaticVoidMethod(env, type, raise, status, message);
  (*env)->ExceptionCheck(env);
}

void* address_of(JNIEnv* env, jobject buffer) { return (*env)->GetDirectBufferAddress(env, buffer); }

jobject buffer_at(JNIEnv* env, void* address, int64_t bytes) {
  return (*env)->NewDirectByteBuffer(env, address, bytes);
}

void* retain_callback(JNIEnv* env, jobject callback) { return (*env)->NewGlobalRef(env, callback); }

void release_callback(JNIEnv* env, void* user_data) { (*env)->DeleteGlobalRef(env, user_data); }

/* Returns 0 on success. A stream's thread belongs to the JVM only for the length of the call. */
static int32_t call_back(jobject callback, jlong first, jlong second, jlong third) {
  JNIEnv* env = NULL;
  const int is_foreign = (*machine)->GetEnv(machine, (void**)&env, JNI_VERSION_10) != JNI_OK;
  if (is_foreign && (*machine)->AttachCurrentThreadAsDaemon(machine, (void**)&env, NULL) != JNI_OK) return 1;
  jclass type = (*env)->GetObjectClass(env, callback);
  jmethodID call = (*env)->GetMethodID(env, type, "call", "(JJJ)Z");
  int succeeded = call != NULL && (*env)->CallBooleanMethod(env, callback, call, first, second, third);
  if ((*env)->ExceptionCheck(env)) {
    (*env)->ExceptionClear(env);
    succeeded = 0;
  }
  (*env)->DeleteLocalRef(env, type);
  if (is_foreign) (*machine)->DetachCurrentThread(machine);
  return !succeeded;
}

static void on_host(void* user_data) { call_back(user_data, 0, 0, 0); }

static int32_t on_all_gather(void* user_data, const void* mine, void* all, size_t bytes) {
  return call_back(user_data, (jlong)(intptr_t)mine, (jlong)(intptr_t)all, (jlong)bytes);
}

static void on_progress(void* user_data, int64_t done, int64_t total) { call_back(user_data, done, total, 0); }

shunt_host_function host_function(void) { return on_host; }
shunt_all_gather_function all_gather_function(void) { return on_all_gather; }
shunt_progress_function progress_function(void) { return on_progress; }
