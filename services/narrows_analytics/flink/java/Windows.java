package narrows.flink;

import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.apache.flink.api.common.state.MapStateDescriptor;
import org.apache.flink.streaming.api.operators.InternalTimerServiceImpl;

/**
 * An aggregate over windows of time. A row is kept once, under the start of its last window, and a
 * window is computed afresh when it is due or has changed. Flink's own windows cannot be used: they
 * count milliseconds, take back no row, and let silence use up the allowed lateness.
 */
final class Windows extends Holder {
  private static final double NEARLY_ALL = 0.999999;

  private record Touched(long key, long first, long last) {}

  private transient long size, step, offset, timeout, firstLost, lastLost;
  private transient List<Term> by, values;
  private transient List<Aggregates> calls;
  private transient MapStateDescriptor<Long, byte[]> rowsById;
  private transient InternalTimerServiceImpl<Long, Long> due, early, expiry;
  private transient Set<Touched> touched;

  @Override
  public void open() throws Exception {
    super.open();
    size = plan.get("size").asLong();
    step = plan.get("step").asLong();
    offset = plan.get("offset").asLong();
    timeout = plan.get("timeout").asLong(-1);
    by = Term.all(plan.get("by"));
    values = Term.all(plan.get("values"));
    calls = new ArrayList<>();
    plan.get("calls").forEach(call -> calls.add(new Aggregates(call)));
    rowsById = new MapStateDescriptor<>("rows", Long.class, byte[].class);
    due = timers("due", this::compute);
    early =
        timers(
            "early",
            start -> {
              if (start + size > watermark) compute(start);
            });
    expiry = timers("expiry", start -> shelf(rowsById, start).clear());
    byte[] lost = memory.get("lost");
    firstLost = lost == null ? Long.MAX_VALUE : Wire.json(lost).get(0).asLong();
    lastLost = lost == null ? Long.MIN_VALUE : Wire.json(lost).get(1).asLong();
  }

  @Override
  void begin(List<byte[]> tables) {
    touched = new HashSet<>();
  }

  @Override
  void take(Change change) throws Exception {
    if (!isInTime(change)) return;
    var sound = new ArrayList<Object[]>();
    for (Object[] row : change.rows()) {
      try {
        calls.forEach(call -> call.read(row));
        sound.add(row);
      } catch (ArithmeticException why) {
        reject(plan.get("place").asText(), why, row);
      }
    }
    enter(shelf(rowsById, lastBegun(change.time())), change.with(sound));
    touched.add(
        new Touched((Long) getCurrentKey(), firstOpen(change.time()), lastBegun(change.time())));
  }

  @Override
  long[] noteLoss(long first, long last) throws Exception {
    firstLost = Math.min(firstLost, first);
    lastLost = Math.max(lastLost, last);
    memory.put("lost", Wire.JSON.writeValueAsBytes(new long[] {firstLost, lastLost}));
    return new long[] {firstOpen(first), last};
  }

  @Override
  void end() throws Exception {
    super.end();
    // All changes within one timeout share a timer.
    long now = tick.get("now").asLong(), soon = timeout > 0 ? now - now % timeout + timeout : now;
    for (Touched one : touched) {
      setCurrentKey(one.key);
      expiry.registerEventTimeTimer(one.last, one.last + size);
      for (long start = one.first; start <= one.last; start += step) {
        due.registerEventTimeTimer(start, start + size);
        if (timeout >= 0 && start + size > watermark) early.registerEventTimeTimer(start, soon);
      }
    }
    due.advanceWatermark(watermark);
    early.advanceWatermark(now);
    expiry.advanceWatermark(horizon);
  }

  private void compute(long start) throws Exception {
    var rows = new ArrayList<Object[]>();
    for (long part = start; part < start + size; part += step) {
      for (byte[] saved : shelf(rowsById, part).values()) {
        Change one = restored(saved);
        if (one.time() < start + size) rows.addAll(one.rows());
      }
    }
    var results = new ArrayList<Object[]>();
    if (!rows.isEmpty()) {
      double kept =
          rows.size() / rows.stream().mapToDouble(row -> 1 / (Double) row[Change.KEPT]).sum();
      // The rows that stay cannot show that others have gone, if they were sure to stay.
      boolean mayLack = firstLost < start + size && start <= lastLost;
      var found =
          new ArrayList<Object>(
              List.of(start, mayLack ? Math.min(kept, NEARLY_ALL) : kept, start + size));
      by.forEach(column -> found.add(column.of(rows.get(0))));
      calls.forEach(call -> found.add(call.over(rows)));
      try {
        results.add(Term.each(values, found.toArray()));
      } catch (ArithmeticException why) {
        reject(
            plan.get("place").asText(),
            "The window of this row cannot be computed: " + why.getMessage() + ".",
            1,
            rows.get(0));
      }
    }
    long id = Values.hash(start, Values.hash(plan.get("place").asText(), (Long) getCurrentKey()));
    give(new Change(id, start, true, results), List.of());
  }

  private long lastBegun(long time) {
    return time - Math.floorMod(time - offset, step);
  }

  private long firstOpen(long time) {
    return lastBegun(time - size) + step;
  }
}
