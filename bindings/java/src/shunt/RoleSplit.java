package shunt;

import shunt.capi.Capi;
import shunt.capi.Struct;
import shunt.capi.shunt_role_split_desc;
import shunt.capi.shunt_role_split_info;

/** Divides a dispatch block into copy warps and publisher warps. */
public final class RoleSplit extends Fields {
  public record Info(boolean enabled, int nWarps, int nPublisherWarps, int nCopyWarps, int nCopyThreads, int nItems,
      int nTrips, boolean isCopyRole, int copyRoleIndex, boolean isPublisherRole, int publisherRoleIndex) {}

  public long hidden;
  public int blockSize;
  public int nTrips;
  public boolean flag;

  // clang-format off
  public RoleSplit hidden(long value) { hidden = value; return this; }
  public RoleSplit blockSize(int value) { blockSize = value; return this; }
  public RoleSplit nTrips(int value) { nTrips = value; return this; }
  public RoleSplit flag(boolean value) { flag = value; return this; }
  // clang-format on

  public Info query(int thread) {
    return Call.query(Info.class, new shunt_role_split_info(),
        (call, out) -> Capi.shunt_role_split_query(toStruct(call), thread, out));
  }

  static RoleSplit of(Plan<?> plan) {
    return Call.query(new RoleSplit(), new shunt_role_split_desc(),
        (call, out) -> Capi.shunt_plan_get_role_split(call.use(plan), out));
  }

  @Override
  Struct newStruct() {
    return new shunt_role_split_desc();
  }
}
