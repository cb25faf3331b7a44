package narrows.flink;

import java.util.ArrayList;
import java.util.List;
import org.apache.flink.api.common.state.MapStateDescriptor;
import org.apache.flink.streaming.api.operators.InternalTimerServiceImpl;

/** A windowed join. Both sides' rows have a pair's columns, and an id's last bit is its side. */
final class Join extends Holder {
  private transient long within, width;
  private transient int firstOfRight;
  private transient Term canMatch;
  private transient List<MapStateDescriptor<Long, byte[]>> sides;
  private transient InternalTimerServiceImpl<Long, Long> expiry;

  @Override
  public void open() throws Exception {
    super.open();
    within = plan.get("within").asLong();
    width = Math.max(1, within);
    firstOfRight = plan.get("first_of_right").asInt();
    canMatch = Term.from(plan.get("can_match"));
    sides =
        List.of(
            new MapStateDescriptor<>("left", Long.class, byte[].class),
            new MapStateDescriptor<>("right", Long.class, byte[].class));
    expiry =
        timers(
            "expiry",
            number -> {
              for (var side : sides) shelf(side, number).clear();
            });
  }

  @Override
  void take(Change given) throws Exception {
    if (!isInTime(given)) return;
    Change change = given.with(given.rows().stream().filter(canMatch::holds).toList());
    int side = (int) (change.id() & 1);
    long number = Math.floorDiv(change.time(), width);
    long seed = Values.hash(plan.get("place").asText(), (Long) getCurrentKey());
    for (long near = number - 1; near <= number + 1; near++) {
      for (byte[] saved : shelf(sides.get(1 - side), near).values()) {
        Change other = restored(saved),
            left = side == 0 ? change : other,
            right = side == 0 ? other : change;
        if (Math.abs(left.time() - right.time()) > within) continue;
        long id = Values.hash(right.id(), Values.hash(left.id(), seed)),
            time = Math.max(left.time(), right.time());
        give(new Change(id, time, change.replaces(), pairs(left, right, time)), List.of());
      }
    }
    enter(shelf(sides.get(side), number), change);
    expiry.registerEventTimeTimer(number, (number + 1) * width + within);
  }

  private List<Object[]> pairs(Change left, Change right, long time) {
    var pairs = new ArrayList<Object[]>();
    for (Object[] first : left.rows()) {
      for (Object[] second : right.rows()) {
        Object[] pair = second.clone();
        System.arraycopy(first, 0, pair, 0, firstOfRight);
        pair[Change.TIME] = time;
        pair[Change.KEPT] = (Double) first[Change.KEPT] * (Double) second[Change.KEPT];
        pairs.add(pair);
      }
    }
    return pairs;
  }

  @Override
  long[] noteLoss(long first, long last) {
    return new long[] {first, last + within};
  }

  @Override
  void end() throws Exception {
    super.end();
    expiry.advanceWatermark(horizon);
  }
}
