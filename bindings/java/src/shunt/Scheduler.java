package shunt;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import shunt.capi.Capi;
import shunt.capi.Struct;
import shunt.capi.shunt_scheduler_desc;
import shunt.capi.shunt_work_item;

/** Walks the tiles of a grouped GEMM as the kernel's blocks do. */
public final class Scheduler extends Fields {
  public record Problem(int m, int n, int k, int l) {}

  public record WorkItem(int group, int m, int n, int l, int kTileCount, boolean groupChanged) {}

  public int maxGroups;
  public int tileM;
  public int tileN;
  public int tileK;
  public int ctaGroup;
  public int numStages;
  public int grid;
  public int band;

  // clang-format off
  public Scheduler maxGroups(int value) { maxGroups = value; return this; }
  public Scheduler tileM(int value) { tileM = value; return this; }
  public Scheduler tileN(int value) { tileN = value; return this; }
  public Scheduler tileK(int value) { tileK = value; return this; }
  public Scheduler ctaGroup(int value) { ctaGroup = value; return this; }
  public Scheduler numStages(int value) { numStages = value; return this; }
  public Scheduler grid(int value) { grid = value; return this; }
  public Scheduler band(int value) { band = value; return this; }
  // clang-format on

  public long countTiles(List<Problem> problems) {
    try (Call call = new Call()) {
      return Call.result(out -> Capi.shunt_scheduler_count_tiles(describe(call, problems), out));
    }
  }

  /** The work of one block, in order. */
  public List<WorkItem> walk(List<Problem> problems, int block) {
    try (Call call = new Call()) {
      shunt_work_item item = call.own(new shunt_work_item());
      long scheduler = Call.result(out -> Capi.shunt_scheduler_create(describe(call, problems), block, out));
      try {
        List<WorkItem> items = new ArrayList<>();
        while (true) {
          Capi.shunt_scheduler_next(scheduler, item);
          if (item.getValid() == 0) return items;
          items.add(readRecord(WorkItem.class, item));
        }
      } finally {
        Capi.shunt_scheduler_destroy(scheduler);
      }
    }
  }

  @Override
  Struct newStruct() {
    return new shunt_scheduler_desc();
  }

  private shunt_scheduler_desc describe(Call call, List<Problem> problems) {
    int[] sizes = problems.stream().flatMapToInt(p -> Arrays.stream(new int[] {p.m, p.n, p.k, p.l})).toArray();
    shunt_scheduler_desc desc = toStruct(call);
    desc.setProblems(call.array(sizes));
    desc.setNumGroups(sizes.length / 4);
    return desc;
  }
}
