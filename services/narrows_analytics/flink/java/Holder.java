package narrows.flink;

import java.math.BigDecimal;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.flink.api.common.state.MapState;
import org.apache.flink.api.common.state.MapStateDescriptor;
import org.apache.flink.api.common.typeutils.base.LongSerializer;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;

/**
 * A task that keeps rows. They name their columns, so a later version finds those that it needs.
 */
abstract class Holder extends Task {
  private static final String TOO_LATE =
      "They came too late for the pipeline's history, and are left out here.";
  private static final Map<String, Class<?>> CLASSES =
      Map.of(
          "boolean",
          Boolean.class,
          "long",
          Long.class,
          "time",
          Long.class,
          "double",
          Double.class,
          "decimal",
          BigDecimal.class,
          "text",
          String.class);

  private transient long layout;
  private transient Map<Long, List<String>> earlierNames;
  private transient List<Object[]> tooLate;

  @Override
  public void open() throws Exception {
    byte[] columns = Wire.JSON.writeValueAsBytes(plan.get("held"));
    layout = Values.hash(Wire.text(columns), 0);
    memory.put("layout " + layout, columns);
    earlierNames = new HashMap<>();
    tooLate = new ArrayList<>();
  }

  boolean isInTime(Change change) {
    if (change.time() < horizonBefore) tooLate.addAll(change.rows());
    return change.time() >= horizonBefore;
  }

  @Override
  void end() throws Exception {
    if (!tooLate.isEmpty())
      reject(plan.get("place").asText(), TOO_LATE, tooLate.size(), tooLate.get(0));
    tooLate.clear();
  }

  /** Of the key in hand, by id. */
  MapState<Long, byte[]> shelf(MapStateDescriptor<Long, byte[]> store, long number)
      throws Exception {
    return getPartitionedState(number, LongSerializer.INSTANCE, store);
  }

  void enter(MapState<Long, byte[]> shelf, Change change) throws Exception {
    List<Object[]> rows = change.after(rowsIn(shelf.get(change.id())));
    if (rows.isEmpty()) shelf.remove(change.id());
    else shelf.put(change.id(), saved(change.with(rows)));
  }

  byte[] saved(Change change) throws Exception {
    byte[] encoded = change.encoded();
    return ByteBuffer.allocate(Long.BYTES + encoded.length).putLong(layout).put(encoded).array();
  }

  List<Object[]> rowsIn(byte[] saved) throws Exception {
    return saved == null ? List.of() : restored(saved).rows();
  }

  Change restored(byte[] saved) throws Exception {
    var in = ByteBuffer.wrap(saved);
    long its = in.getLong();
    Change change = Change.of(in);
    if (its == layout) return change;
    if (!earlierNames.containsKey(its)) {
      var names = new ArrayList<String>();
      Wire.json(memory.get("layout " + its)).forEach(column -> names.add(column.get(0).asText()));
      earlierNames.put(its, names);
    }
    change
        .rows()
        .replaceAll(
            old -> {
              var row = new Object[plan.get("held").size()];
              Arrays.setAll(row, at -> found(plan.get("held").get(at), earlierNames.get(its), old));
              return row;
            });
    return change;
  }

  private static Object found(JsonNode column, List<String> names, Object[] row) {
    int at = names.indexOf(column.get(0).asText());
    Class<?> wanted = CLASSES.get(column.get(1).asText());
    Object value = at < 0 ? null : row[at];
    if (wanted == Double.class && value instanceof Number number) return number.doubleValue();
    return wanted.isInstance(value) ? value : null;
  }
}
