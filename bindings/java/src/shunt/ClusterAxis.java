package shunt;

/** Which ranks form a group: all, each column (AXIS_0) or each row (AXIS_1). */
public enum ClusterAxis { NONE, AXIS_0, AXIS_1 }
