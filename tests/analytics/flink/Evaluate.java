package narrows.flink;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/**
 * Reads a message of cases and a table, and prints what the operators make of each row or group.
 */
final class Evaluate {
  public static void main(String[] arguments) throws Exception {
    var blocks = Wire.blocks(System.in.readAllBytes());
    List<Object[]> rows = Arrays.asList(Wire.rows(blocks.get(1)));
    var answers = new ArrayList<List<String>>();
    for (var one : Wire.json(blocks.get(0)).get("cases")) {
      var inputs = new ArrayList<>(one.has("calls") ? List.of() : rows);
      for (var group : one.path("groups")) {
        var members = new ArrayList<Object[]>();
        group.forEach(number -> members.add(rows.get(number.asInt())));
        var values = new ArrayList<Object>(List.of(0L, 1.0, 0L));
        one.get("calls").forEach(call -> values.add(new Aggregates(call).over(members)));
        inputs.add(values.toArray());
      }
      Term term = Term.from(one.get("term"));
      answers.add(inputs.stream().map(row -> shown(term, row)).toList());
    }
    System.out.write(Wire.JSON.writeValueAsBytes(answers));
    System.out.flush();
  }

  private static String shown(Term term, Object[] row) {
    try {
      Object value = term.of(row);
      return value == null ? "null:" : value.getClass().getSimpleName() + ":" + value;
    } catch (ArithmeticException error) {
      return "fails:";
    }
  }
}
