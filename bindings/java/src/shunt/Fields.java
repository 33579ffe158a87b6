package shunt;

import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.lang.reflect.RecordComponent;
import shunt.capi.Struct;

/**
 * A description whose public fields are those of a struct of capi.h, which documents them. As there, 0 is the default.
 *
 * <p>Each field has a setter of its own name that returns the description, so that a description is its own builder:
 * {@code new Moe.Desc().maxTokens(64).topK(2)}.
 *
 * <p>An enum is passed as its ordinal. The descriptions and results are matched to SWIG's accessors by name.
 */
public abstract class Fields implements Cloneable {
  Fields() {}

  /** A deep copy, which later changes to this one do not reach. */
  @SuppressWarnings("unchecked")
  static <T extends Fields> T copyOf(T original) {
    return reflect(() -> {
      Fields copy = (Fields) original.clone();
      for (Field field : copy.getClass().getFields()) {
        if (field.get(copy) instanceof long[] array) field.set(copy, array.clone());
        if (field.get(copy) instanceof Fields nested) field.set(copy, copyOf(nested));
      }
      return (T) copy;
    });
  }

  abstract Struct newStruct();

  /** The struct lives as long as the call. */
  @SuppressWarnings("unchecked")
  <S extends Struct> S toStruct(Call call) {
    return reflect(() -> {
      Struct struct = call.own(newStruct());
      for (Field field : getClass().getFields()) {
        Object value = field.get(this);
        if (value == null && field.getType().isEnum() && flag(struct, field) == null) {
          throw new NullPointerException(field.getName());
        }
        if (value != null) accessor(struct, "set", field.getName()).invoke(struct, toNative(value, call));
      }
      return (S) struct;
    });
  }

  /** Takes the plain values of a struct that the library has filled in. */
  void read(Struct struct) {
    reflect(() -> {
      for (Field field : getClass().getFields()) {
        Class<?> type = field.getType();
        Method flag = flag(struct, field);
        boolean isSet = flag != null ? (Integer) flag.invoke(struct) != 0 : type.isPrimitive() || type.isEnum();
        if (isSet) field.set(this, fromNative(struct, field.getName(), type));
      }
      return this;
    });
  }

  static <R extends Record> R readRecord(Class<R> type, Struct struct) {
    return reflect(() -> {
      RecordComponent[] components = type.getRecordComponents();
      Class<?>[] types = new Class<?>[components.length];
      Object[] values = new Object[components.length];
      for (int i = 0; i < components.length; ++i) {
        types[i] = components[i].getType();
        values[i] = fromNative(struct, components[i].getName(), types[i]);
      }
      return type.getDeclaredConstructor(types).newInstance(values);
    });
  }

  private static Object toNative(Object value, Call call) {
    if (value instanceof Enum<?> constant) return constant.ordinal();
    if (value instanceof Boolean flag) return flag ? 1 : 0;
    if (value instanceof long[] array) return call.array(array);
    return value instanceof Fields nested ? nested.toStruct(call) : value;
  }

  private static Object fromNative(Struct struct, String name, Class<?> type) throws ReflectiveOperationException {
    Object value = accessor(struct, "get", name).invoke(struct);
    if (type.isEnum()) return type.getEnumConstants()[(Integer) value];
    if (type == boolean.class) return (Integer) value != 0;
    return type == String.class ? Call.string((byte[]) value) : value;
  }

  /** The getter of the struct's {@code has_} flag for a field that may be null, or null if there is none. */
  private static Method flag(Struct struct, Field field) {
    return find(struct, "getHas" + field.getName());
  }

  private static Method accessor(Struct struct, String verb, String field) throws NoSuchMethodException {
    Method method = find(struct, verb + field);
    if (method == null) throw new NoSuchMethodException(verb + field);
    return method;
  }

  private static Method find(Struct struct, String name) {
    for (Method method : struct.getClass().getMethods()) {
      if (method.getName().equalsIgnoreCase(name)) return method;
    }
    return null;
  }

  private interface Reflective<T> {
    T get() throws ReflectiveOperationException, CloneNotSupportedException;
  }

  private static <T> T reflect(Reflective<T> action) {
    try {
      return action.get();
    } catch (ReflectiveOperationException | CloneNotSupportedException cause) {
      throw new LinkageError("shunt.jar does not match its generated classes", cause);
    }
  }
}
