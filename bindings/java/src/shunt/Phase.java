package shunt;

/** Both halves of an exchange, or one. RECEIVE repeats the arguments and workspace of the SEND before it. */
public enum Phase { BOTH, SEND, RECEIVE }
