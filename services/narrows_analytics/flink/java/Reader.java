package narrows.flink;

import java.util.ArrayList;
import java.util.List;
import java.util.function.ToLongFunction;

/** A source: gives each row of a page its id. */
final class Reader extends Task {
  private transient List<Term> values;
  private transient Term isWithdrawn;
  private transient ToLongFunction<Object[]> identity;

  @Override
  public void open() {
    values = Term.all(plan.get("values"));
    isWithdrawn = Term.from(plan.get("is_withdrawn"));
    identity = plan.get("identity").isEmpty() ? null : Term.hashing(plan.get("identity"));
  }

  @Override
  List<Change> changes(byte[] page) {
    // Any row of a series that is not the latest so far may be an overwrite.
    long furthest = tick.get("furthest").path(name).asLong(Long.MIN_VALUE),
        seed = Values.hash(name, 0);
    var changes = new ArrayList<Change>();
    for (Object[] given : Wire.rows(page)) {
      Object[] row = Term.each(values, given);
      long time = (Long) row[Change.TIME];
      long id = identity == null ? (epoch << 28) + changes.size() : identity.applyAsLong(given);
      boolean isGone = isWithdrawn.holds(given);
      List<Object[]> rows = isGone ? List.of() : List.<Object[]>of(row);
      changes.add(new Change(Values.hash(id, seed), time, isGone || time <= furthest, rows));
    }
    return changes;
  }

  @Override
  void take(Change change) {
    give(change, List.of());
  }
}
