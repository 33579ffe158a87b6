package shunt;

import shunt.capi.Capi;
import shunt.capi.Struct;
import shunt.capi.shunt_partition_desc;
import shunt.capi.shunt_partition_info;

/** A rank's share of an axis. In elements, but for the fields that name units or the axis. */
public record Partition(long axisSize, long unitNumel, long axisPart, long axisRemainder, long stride, long tail,
    long rankUnitStart, long rankUnits, long rankNumElements, long rankPart, long rankStart, long rankEnd,
    long thrLocalStart) {
  /** With {@code unitNumel} 0 the partition is flat. */
  public static final class Desc extends Fields {
    public long axisSize;
    public long unitNumel;
    public long threadsPerGpu;
    public int numRanks;
    public DType dtype = DType.BF16;

    // clang-format off
    public Desc axisSize(long value) { axisSize = value; return this; }
    public Desc unitNumel(long value) { unitNumel = value; return this; }
    public Desc threadsPerGpu(long value) { threadsPerGpu = value; return this; }
    public Desc numRanks(int value) { numRanks = value; return this; }
    public Desc dtype(DType value) { dtype = value; return this; }
    // clang-format on

    @Override
    Struct newStruct() {
      return new shunt_partition_desc();
    }
  }

  public static Partition of(Desc desc, int rank, long thread) {
    return Call.query(Partition.class, new shunt_partition_info(),
        (call, out) -> Capi.shunt_partition_query(desc.toStruct(call), rank, thread, out));
  }

  /** How many of {@code units}, such as experts or tokens, a rank has. */
  public static long share(long units, int rank, int numRanks) {
    return elements(units, 1, DType.BF16, rank, numRanks);
  }

  /** A rank's elements. Executions call this, so it avoids the cost of reflection. */
  static long elements(long axisSize, long unitNumel, DType dtype, int rank, int numRanks) {
    try (Call call = new Call()) {
      shunt_partition_desc desc = call.own(new shunt_partition_desc());
      shunt_partition_info info = call.own(new shunt_partition_info());
      desc.setAxisSize(axisSize);
      desc.setUnitNumel(unitNumel);
      desc.setDtype(dtype.ordinal());
      desc.setNumRanks(numRanks);
      Capi.shunt_partition_query(desc, rank, 0, info);
      return info.getRankNumElements();
    }
  }
}
