package shunt;

/** A choice that the planner makes unless told. */
public enum Toggle { AUTO, ON, OFF }
