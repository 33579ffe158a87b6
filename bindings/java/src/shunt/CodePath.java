package shunt;

/** Which kernels run. AUTO is PORTABLE on any GPU but Hopper. */
public enum CodePath { AUTO, HOPPER, PORTABLE }
