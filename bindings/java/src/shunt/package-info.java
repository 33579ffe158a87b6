/**
 * Shunt for Java. Start with {@link shunt.Context}, {@link shunt.Checkpoint} and {@link shunt.Moe}.
 *
 * <p>A bad argument throws IllegalArgumentException, use after close IllegalStateException, and any other failure
 * {@link shunt.ShuntException}. The header {@code <shunt/capi.h>} documents each field.
 */
package shunt;
