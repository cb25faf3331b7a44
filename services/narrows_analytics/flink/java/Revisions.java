package narrows.flink;

import java.util.List;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.streaming.api.operators.InternalTimerServiceImpl;

/** Remembers each id's rows for the history, so that a revision reaches the keys that had them. */
class Revisions extends Holder {
  private transient ValueState<byte[]> held;
  private transient InternalTimerServiceImpl<Long, Long> expiry;

  @Override
  public void open() throws Exception {
    super.open();
    held = getRuntimeContext().getState(new ValueStateDescriptor<>("held", byte[].class));
    expiry = timers("expiry", any -> held.clear());
  }

  @Override
  void take(Change change) throws Exception {
    List<Object[]> before = enter(change);
    give(change, change.replaces() ? before : List.of());
  }

  /** Returns the rows that its id had. */
  List<Object[]> enter(Change change) throws Exception {
    List<Object[]> before = rowsIn(held.value()), after = change.after(before);
    held.update(after.isEmpty() ? null : saved(change.with(after)));
    if (!after.isEmpty()) expiry.registerEventTimeTimer(0L, change.time());
    return before;
  }

  @Override
  void end() throws Exception {
    expiry.advanceWatermark(horizon - 1);
  }
}
