package narrows.flink;

import java.math.BigDecimal;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Objects;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;

/** One call of an aggregate, over all the rows of a window. */
record Aggregates(String name, List<Term> arguments, Term filter, boolean distinct) {
  Aggregates(JsonNode call) {
    this(
        call.get("name").asText(),
        Term.all(call.get("arguments")),
        Term.from(call.get("filter")),
        call.get("distinct").asBoolean());
  }

  /** Null for a row that it leaves out. */
  Object[] read(Object[] row) {
    Object[] values = Term.each(arguments, row);
    for (Object value : values) if (value == null) return null;
    return filter.holds(row) ? values : null;
  }

  Object over(List<Object[]> rows) {
    var seen = new HashSet<List<Object>>();
    var taken = new ArrayList<Object[]>();
    for (Object[] row : rows) {
      Object[] values = read(row);
      if (values != null && (!distinct || seen.add(Values.group(values)))) taken.add(values);
    }
    Comparator<Object[]> second = (a, b) -> Values.compare(a[1], b[1]);
    return switch (name) {
      case "arg_min" -> taken.stream().min(second).map(one -> one[0]).orElse(null);
      case "arg_max" -> taken.stream().max(second).map(one -> one[0]).orElse(null);
      case "quantile_cont" -> taken.isEmpty() ? null : quantile(taken);
      default -> of(name, taken.stream().map(one -> one[0]).toList());
    };
  }

  static Object of(String name, List<Object> given) {
    var values = given.stream().filter(Objects::nonNull).toList();
    if (name.equals("count")) return (long) values.size();
    if (values.size() < (name.equals("var_samp") ? 2 : 1)) return null;
    return switch (name) {
      case "least" -> values.stream().min(Values::compare).get();
      case "greatest" -> values.stream().max(Values::compare).get();
      case "sum" -> values.stream().reduce(Aggregates::plus).get();
      case "var_pop" -> squares(values) / values.size();
      case "var_samp" -> squares(values) / (values.size() - 1);
      default -> throw new IllegalArgumentException("There is no aggregate " + name);
    };
  }

  private static Object plus(Object a, Object b) {
    if (a instanceof Double number) return number + (Double) b;
    return ((BigDecimal) a).add((BigDecimal) b);
  }

  private static double squares(List<Object> values) {
    double mean = values.stream().mapToDouble(one -> (Double) one).average().orElseThrow();
    return values.size() == 1
        ? 0
        : values.stream().mapToDouble(one -> Math.pow((Double) one - mean, 2)).sum();
  }

  private static double quantile(List<Object[]> pairs) {
    double[] sorted = pairs.stream().mapToDouble(one -> (Double) one[0]).sorted().toArray();
    double rank = (Double) pairs.get(0)[1] * (sorted.length - 1), beyond = rank % 1;
    double below = sorted[(int) rank];
    return beyond == 0 ? below : below * (1 - beyond) + sorted[(int) rank + 1] * beyond;
  }
}
