package narrows.flink;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.function.ToLongFunction;
import org.apache.flink.api.common.state.BroadcastState;
import org.apache.flink.api.common.state.MapStateDescriptor;
import org.apache.flink.api.common.typeutils.base.LongSerializer;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.runtime.state.KeyGroupRangeAssignment;
import org.apache.flink.runtime.state.StateInitializationContext;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.InternalTimer;
import org.apache.flink.streaming.api.operators.InternalTimerServiceImpl;
import org.apache.flink.streaming.api.operators.Triggerable;
import org.apache.flink.streaming.api.operators.TwoInputStreamOperator;
import org.apache.flink.streaming.api.watermark.Watermark;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.util.OutputTag;
import org.apache.flink.util.function.ThrowingConsumer;

/**
 * What every task does. An item is an epoch's number, a key and bytes. Changes come by key, and to
 * all come each epoch's tick and word of rows that were shed. An epoch is handled once it is whole.
 */
abstract class Task extends AbstractStreamOperator<Tuple3<Long, Long, byte[]>>
    implements TwoInputStreamOperator<
        Tuple3<Long, Long, byte[]>, Tuple3<Long, Long, byte[]>, Tuple3<Long, Long, byte[]>> {
  static final long TICK = 0, LOSS = 1;
  private static final int REPORT_BYTES = 1 << 18;

  private record Arrow(
      String to,
      OutputTag<Tuple3<Long, Long, byte[]>> tag,
      int parallel,
      List<Term> columns,
      ToLongFunction<Object[]> key,
      int side) {}

  private record Parcel(Arrow arrow, long key, Change change) {}

  private static final class Epoch {
    final List<Tuple3<Long, Long, byte[]>> items = new ArrayList<>();
    List<byte[]> tick;
    long firstLost = Long.MAX_VALUE, lastLost = Long.MIN_VALUE;

    void lose(long first, long last) {
      firstLost = Math.min(firstLost, first);
      lastLost = Math.max(lastLost, last);
    }
  }

  byte[] description;
  transient JsonNode plan, tick;
  transient String name;

  /** Of the epoch in hand. */
  transient long epoch, watermark, horizon, horizonBefore;

  /** State that is the same for every key. */
  transient BroadcastState<String, byte[]> memory;

  private transient TreeMap<Long, Epoch> waiting;
  private transient List<Arrow> arrows;
  private transient List<Parcel> parcels;
  private transient List<Object[]> letters;
  private transient Map<String, Double> figures, sent;

  abstract void take(Change change) throws Exception;

  /** The tables have changed if the tick names them. */
  void begin(List<byte[]> tables) throws Exception {}

  void end() throws Exception {}

  List<Change> changes(byte[] content) {
    return List.of(Change.of(ByteBuffer.wrap(content)));
  }

  /** Rows between these times were shed. Returns the times of its own that lack them. */
  long[] noteLoss(long first, long last) throws Exception {
    return new long[] {first, last};
  }

  @Override
  public void initializeState(StateInitializationContext context) throws Exception {
    memory =
        context
            .getOperatorStateStore()
            .getBroadcastState(new MapStateDescriptor<>("memory", String.class, byte[].class));
    plan = Wire.json(description);
    name = plan.get("name").asText();
    waiting = new TreeMap<>();
    arrows = new ArrayList<>();
    parcels = new ArrayList<>();
    letters = new ArrayList<>();
    figures = new HashMap<>();
    sent = new HashMap<>();
    for (JsonNode one : plan.get("arrows")) {
      String to = one.get("to").asText();
      var key = one.get("key").isNull() ? null : Term.hashing(one.get("key"));
      arrows.add(
          new Arrow(
              to,
              Job.to(to),
              one.get("parallel").asInt(),
              Term.all(one.get("columns")),
              key,
              one.get("side").asInt(-1)));
    }
  }

  @Override
  public void processElement1(StreamRecord<Tuple3<Long, Long, byte[]>> record) {
    waiting.computeIfAbsent(record.getValue().f0, any -> new Epoch()).items.add(record.getValue());
  }

  @Override
  public void processElement2(StreamRecord<Tuple3<Long, Long, byte[]>> record) {
    var item = record.getValue();
    Epoch its = waiting.computeIfAbsent(item.f0, any -> new Epoch());
    if (item.f1 == TICK) its.tick = Wire.blocks(item.f2);
    else its.lose(Wire.json(item.f2).get(0).asLong(), Wire.json(item.f2).get(1).asLong());
  }

  @Override
  public void processWatermark(Watermark whole) throws Exception {
    while (!waiting.isEmpty() && (epoch = waiting.firstKey()) <= whole.getTimestamp()) {
      handle(waiting.remove(epoch));
      output.emitWatermark(new Watermark(epoch));
    }
  }

  private void handle(Epoch its) throws Exception {
    long began = System.nanoTime();
    tick = Wire.json(its.tick.get(0));
    JsonNode progress = tick.get("progress").get(plan.get("place").asText());
    horizonBefore = progress.get(0).asLong();
    watermark = progress.get(1).asLong();
    horizon = progress.get(2).asLong();
    begin(its.tick.subList(1, its.tick.size()));

    var changes = its.items.stream().map(item -> changes(item.f2)).toList();
    long rows = changes.stream().flatMap(List::stream).mapToLong(one -> one.rows().size()).sum();
    double ageS = Math.max(0, System.currentTimeMillis() - tick.get("arrived_ms").asLong()) / 1e3;
    JsonNode pace =
        plan.get("sheds").asText().equals("never") ? Wire.JSON.nullNode() : tick.get("pace");
    var gate = new Gate(pace, name + "/" + number(), rows, ageS);
    for (int at = 0; at < changes.size(); at++) {
      setCurrentKey(its.items.get(at).f1);
      for (Change change : changes.get(at)) {
        if (!gate.admits(change)) {
          its.lose(change.time(), change.time());
          if (!change.replaces()) continue;
          change = change.with(List.of());
        }
        long before = System.nanoTime();
        take(change);
        gate.note((System.nanoTime() - before) / 1e9);
      }
    }
    long[] lost = its.firstLost > its.lastLost ? null : noteLoss(its.firstLost, its.lastLost);
    end();

    long worked = System.nanoTime();
    for (Parcel one : parcels)
      output.collect(one.arrow.tag, Job.item(epoch, one.key, one.change.encoded()));
    if (lost != null) output.collect(Job.item(epoch, LOSS, Wire.JSON.writeValueAsBytes(lost)));
    report(Map.of("letters", true), letters, "ssls");
    parcels = new ArrayList<>();
    letters = new ArrayList<>();
    count("rows_in", rows);
    count("dropped", gate.dropped);
    count("dropped_unplanned", gate.droppedUnplanned);
    count("work_s", gate.workS);
    count("busy_s", (worked - began) / 1e9);
    count("blocked_s", (System.nanoTime() - worked) / 1e9);
    if (rows > 0) figures.put("queued_s", ageS);
  }

  @Override
  public void prepareSnapshotPreBarrier(long checkpoint) throws Exception {
    if (!figures.isEmpty()) {
      var header = Map.of("task", name, "instance", number(), "figures", figures, "sent", sent);
      output.collect(Job.REPORTS, Job.item(epoch, Reporter.OTHER, Wire.message(header, List.of())));
    }
    figures.clear();
    sent.clear();
  }

  /** Where an arrow goes by key, the keys of the {@code replaced} rows hear of the change too. */
  void give(Change change, List<Object[]> replaced) {
    count("rows_out", change.rows().size());
    for (Arrow arrow : change.rows().isEmpty() && !change.replaces() ? List.<Arrow>of() : arrows) {
      var byKey = new LinkedHashMap<Long, List<Object[]>>();
      long id = arrow.side < 0 ? change.id() : 2 * change.id() + arrow.side;
      if (arrow.key == null) byKey.put(id, new ArrayList<>());
      else replaced.forEach(row -> byKey.put(arrow.key.applyAsLong(row), new ArrayList<>()));
      for (Object[] row : change.rows()) {
        long key = arrow.key == null ? id : arrow.key.applyAsLong(row);
        byKey.computeIfAbsent(key, any -> new ArrayList<>()).add(Term.each(arrow.columns, row));
      }
      byKey.forEach(
          (key, rows) -> {
            parcels.add(
                new Parcel(arrow, key, new Change(id, change.time(), change.replaces(), rows)));
            int taker =
                KeyGroupRangeAssignment.assignKeyToParallelOperator(
                    key, Job.KEY_GROUPS, arrow.parallel);
            sent.merge(arrow.to + "/" + taker, (double) rows.size(), Double::sum);
          });
    }
  }

  /** Sends rows to the site. */
  void report(Object header, List<Object[]> rows, String kinds) throws IOException {
    int first = 0, size = 0;
    for (int end = 1; end <= rows.size(); end++) {
      for (Object value : rows.get(end - 1))
        size += value instanceof String text ? 5 + text.length() : 9;
      if (size > REPORT_BYTES || end == rows.size()) {
        var blocks = List.of(Wire.block(rows.subList(first, end), kinds));
        output.collect(Job.REPORTS, Job.item(epoch, Reporter.OTHER, Wire.message(header, blocks)));
        first = end;
        size = 0;
      }
    }
  }

  /** A dead letter, which shows the columns that the task was given. */
  void reject(String place, String reason, long count, Object[] row) {
    var shown = Wire.JSON.createObjectNode();
    for (JsonNode column : plan.get("columns")) {
      Object value = row[shown.size()];
      boolean isTime = value != null && column.get(1).asText().equals("time");
      shown.putPOJO(
          column.get(0).asText(),
          isTime ? Instant.EPOCH.plus((Long) value, ChronoUnit.MICROS).toString() : value);
    }
    letters.add(new Object[] {place, reason, count, shown.toString()});
  }

  void reject(String place, ArithmeticException why, Object[] row) {
    reject(place, "It cannot be computed: " + why.getMessage() + ".", 1, row);
  }

  /** Timers by key and by one more number, on a clock that the task itself advances. */
  @SuppressWarnings("unchecked")
  InternalTimerServiceImpl<Long, Long> timers(
      String clock, ThrowingConsumer<Long, Exception> ring) {
    return (InternalTimerServiceImpl<Long, Long>)
        getInternalTimerService(
            clock,
            LongSerializer.INSTANCE,
            new Triggerable<Long, Long>() {
              @Override
              public void onEventTime(InternalTimer<Long, Long> timer) throws Exception {
                ring.accept(timer.getNamespace());
              }

              @Override
              public void onProcessingTime(InternalTimer<Long, Long> timer) {
                throw new IllegalStateException("No timer goes by Flink's own clock");
              }
            });
  }

  void count(String figure, double amount) {
    figures.merge(figure, amount, Double::sum);
  }

  int number() {
    return getRuntimeContext().getTaskInfo().getIndexOfThisSubtask();
  }
}
