package narrows.flink;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;

/** Filters, maps, look-ups and pauses in a row. A step that sets columns appends them. */
final class Chain extends Task {
  private interface Step {
    void apply(Object[] row, List<Object[]> made) throws InterruptedException;
  }

  private transient List<Step> steps;
  private transient double owedMs;

  @Override
  void begin(List<byte[]> tables) throws Exception {
    for (JsonNode step : plan.get("steps")) {
      for (int at = 0; at < tables.size(); at++) {
        String table = tick.get("tables").get(at).asText();
        if (table.equals(step.path("table").asText())) {
          memory.put(table, tables.get(at));
          steps = null;
        }
      }
    }
    if (steps == null) {
      steps = new ArrayList<>();
      for (JsonNode step : plan.get("steps")) steps.add(step(step));
    }
  }

  @Override
  void take(Change change) throws InterruptedException {
    var rows = change.rows();
    for (int at = 0; at < steps.size(); at++) {
      var made = new ArrayList<Object[]>();
      for (Object[] row : rows) {
        try {
          steps.get(at).apply(row, made);
        } catch (ArithmeticException why) {
          reject(plan.get("steps").get(at).get("place").asText(), why, row);
        }
      }
      rows = made;
    }
    give(change.with(rows), List.of());
  }

  private Step step(JsonNode step) throws Exception {
    if (step.has("table")) return lookUp(step);
    if (step.has("pause_ms")) return pause(step);
    Term term = Term.from(step.has("keep") ? step.get("keep") : step.get("set"));
    if (step.has("set")) return (row, made) -> made.add(extended(row, new Object[] {term.of(row)}));
    return (row, made) -> {
      if (term.holds(row)) made.add(row);
    };
  }

  private Step lookUp(JsonNode step) throws Exception {
    List<Term> ours = Term.all(step.get("ours")), theirs = Term.all(step.get("theirs"));
    List<Term> taken = Term.all(step.get("taken"));
    Map<List<Object>, List<Object[]>> index = new HashMap<>();
    for (Object[] row : Wire.rows(memory.get(step.get("table").asText()))) {
      var key = Values.group(Term.each(theirs, row));
      if (!key.contains(null))
        index.computeIfAbsent(key, any -> new ArrayList<>()).add(Term.each(taken, row));
    }
    var none = List.<Object[]>of(new Object[taken.size()]);
    return (row, made) ->
        index
            .getOrDefault(Values.group(Term.each(ours, row)), none)
            .forEach(found -> made.add(extended(row, found)));
  }

  /**
   * The twin of the Python operator. Sleep is coarse, so what it takes too much is carried over.
   */
  private Step pause(JsonNode step) {
    double ms = step.get("pause_ms").asDouble();
    double fromS = step.get("slow_from").asDouble(), untilS = step.get("slow_until").asDouble();
    boolean isSlow = step.get("slow").asInt(-1) == number();
    return (row, made) -> {
      long began = System.nanoTime();
      double nowS = System.currentTimeMillis() / 1e3;
      owedMs += isSlow && fromS <= nowS && nowS < untilS ? 2 * ms : ms;
      TimeUnit.MICROSECONDS.sleep((long) (owedMs * 1e3));
      owedMs -= (System.nanoTime() - began) / 1e6;
      made.add(extended(row, System.currentTimeMillis() * 1000));
    };
  }

  private static Object[] extended(Object[] row, Object... values) {
    Object[] longer = Arrays.copyOf(row, row.length + values.length);
    System.arraycopy(values, 0, longer, row.length, values.length);
    return longer;
  }
}
