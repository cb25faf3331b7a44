package narrows.flink;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/**
 * Makes an output's log: of each epoch, the rows that are withdrawn and then those that are new.
 */
final class Output extends Revisions {
  private transient List<Term> values;
  private transient List<Object[]> log;

  /** By id, its rows before this epoch, and now. */
  private transient Map<Long, List<Object[]>> before, now;

  @Override
  void begin(List<byte[]> tables) {
    if (values == null) values = Term.all(plan.get("values"));
    log = new ArrayList<>();
    before = new LinkedHashMap<>();
    now = new LinkedHashMap<>();
  }

  @Override
  void take(Change change) throws Exception {
    var rows = new ArrayList<Object[]>();
    for (Object[] row : change.rows()) {
      try {
        rows.add(Term.each(values, row));
      } catch (ArithmeticException why) {
        reject(name, why, row);
      }
    }
    if (!plan.get("revised").asBoolean()) {
      log.addAll(rows);
      return;
    }
    List<Object[]> had = enter(change = change.with(rows));
    before.putIfAbsent(change.id(), had);
    now.put(change.id(), change.after(had));
  }

  @Override
  void end() throws Exception {
    var fresh = new ArrayList<Object[]>();
    before.forEach(
        (id, had) -> {
          List<Object[]> has = now.get(id);
          if (Arrays.deepEquals(had.toArray(), has.toArray())) return;
          had.forEach(row -> log.add(marked(row, id, -1)));
          has.forEach(row -> fresh.add(marked(row, id, 1)));
        });
    log.addAll(fresh);
    count("rows_out", log.size());
    report(plan.get("header"), log, plan.get("kinds").asText());
    super.end();
  }

  private static Object[] marked(Object[] row, long id, long change) {
    Object[] longer = Arrays.copyOf(row, row.length + 2);
    longer[row.length] = id;
    longer[row.length + 1] = change;
    return longer;
  }
}
