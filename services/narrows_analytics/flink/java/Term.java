package narrows.flink;

import java.math.BigDecimal;
import java.math.RoundingMode;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.function.BinaryOperator;
import java.util.function.DoubleBinaryOperator;
import java.util.function.DoubleUnaryOperator;
import java.util.function.IntUnaryOperator;
import java.util.function.LongBinaryOperator;
import java.util.function.ToLongFunction;
import java.util.function.UnaryOperator;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;

/** An expression from terms.py, which has made every cast explicit. */
interface Term {
  /** Throws ArithmeticException where DuckDB fails on the row. */
  Object of(Object[] row);

  default boolean holds(Object[] row) {
    return Boolean.TRUE.equals(of(row));
  }

  static Object[] each(List<Term> terms, Object[] row) {
    var values = new Object[terms.size()];
    Arrays.setAll(values, at -> terms.get(at).of(row));
    return values;
  }

  static List<Term> all(JsonNode trees) {
    var terms = new ArrayList<Term>();
    trees.forEach(tree -> terms.add(from(tree)));
    return terms;
  }

  /** Of values by name. A NULL adds nothing, so a new column changes no earlier row's hash. */
  static ToLongFunction<Object[]> hashing(JsonNode named) {
    var seeds = new ArrayList<Long>();
    named.fieldNames().forEachRemaining(name -> seeds.add(Values.hash(name, 0)));
    var terms = all(named);
    return row -> {
      long total = 0;
      for (int at = 0; at < terms.size(); at++) {
        Object value = terms.get(at).of(row);
        total += value == null ? 0 : Values.hash(value, seeds.get(at));
      }
      return total;
    };
  }

  static Term from(JsonNode tree) {
    String name = tree.get(0).asText(), text = tree.path(1).asText();
    int column = tree.path(1).asInt();
    var given = new ArrayList<Term>();
    for (JsonNode part : tree) if (part.isArray()) given.add(from(part));
    Term a = given.isEmpty() ? null : given.get(0), b = given.size() < 2 ? null : given.get(1);
    return switch (name) {
      case "column" -> row -> row[column];
      case "null" -> constant(null);
      case "boolean" -> constant(Boolean.valueOf(text));
      case "long" -> constant(Long.valueOf(text));
      case "double" -> constant(Double.valueOf(text));
      case "decimal" -> constant(new BigDecimal(text));
      case "text" -> constant(text);

      case "and", "or" -> junction(given, name.equals("or"));
      case "not" -> unary(a, x -> !(Boolean) x);
      case "is null" -> row -> a.of(row) == null;
      case "same" -> row -> Values.group(each(given, row)).stream().distinct().count() == 1;
      case "=" -> binary(a, b, (x, y) -> Values.plain(x).equals(Values.plain(y)));
      case "<" -> binary(a, b, (x, y) -> Values.compare(x, y) < 0);
      case "if" ->
          row -> {
            int at = 0;
            while (at + 1 < given.size() && !given.get(at).holds(row)) at += 2;
            return given.get(Math.min(at + 1, given.size() - 1)).of(row);
          };
      case "coalesce" ->
          row -> {
            Object value = null;
            for (var rest = given.iterator(); value == null && rest.hasNext(); ) {
              value = rest.next().of(row);
            }
            return value;
          };
      case "least", "greatest" -> row -> Aggregates.of(name, Arrays.asList(each(given, row)));

      case "+" -> exact(a, b, Math::addExact, Double::sum, BigDecimal::add);
      case "-" -> exact(a, b, Math::subtractExact, (x, y) -> x - y, BigDecimal::subtract);
      case "*" -> exact(a, b, Math::multiplyExact, (x, y) -> x * y, BigDecimal::multiply);
      case "%" -> exact(a, b, (x, y) -> x % y, (x, y) -> x % y, BigDecimal::remainder);
      case "//" -> exact(a, b, Term::quotient, null, BigDecimal::divideToIntegralValue);
      case "/" -> binary(a, b, (x, y) -> (Double) x / (Double) y);
      case "pow" -> binary(a, b, (x, y) -> power((Double) x, (Double) y));
      case "abs" -> real(a, Math::abs);
      case "floor" -> real(a, Math::floor);
      case "ceil" -> real(a, Math::ceil);
      case "round" -> real(a, x -> Math.abs(x % 1) == 0.5 ? x + x % 1 : Math.rint(x));
      case "sqrt" -> real(a, Math::sqrt);
      case "exp" -> real(a, Math::exp);
      case "ln" -> real(a, Math::log);
      case "log10" -> real(a, Math::log10);

      case "||" -> binary(a, b, (x, y) -> (String) x + y);
      case "lower" -> letters(a, Character::toLowerCase);
      case "upper" -> letters(a, one -> one == 0xDF ? 0x1E9E : Character.toUpperCase(one));
      case "length" -> unary(a, x -> ((String) x).codePoints().count());
      case "starts_with" -> binary(a, b, (x, y) -> ((String) x).startsWith((String) y));
      case "ends_with" -> binary(a, b, (x, y) -> ((String) x).endsWith((String) y));
      case "contains" -> binary(a, b, (x, y) -> ((String) x).contains((String) y));
      case "like" -> binary(a, b, (x, y) -> isLike((String) x, (String) y));

      case "to long" ->
          unary(a, x -> decimal(x).setScale(0, RoundingMode.HALF_UP).longValueExact());
      case "to decimal" -> unary(a, Term::decimal);
      case "to double" -> unary(a, x -> ((Number) x).doubleValue());
      case "to text" ->
          unary(a, x -> x instanceof BigDecimal n ? n.toBigInteger().toString() : x.toString());
      case "within" -> row -> within(a.of(row), b.of(row), given.get(2).of(row));
      default -> throw new IllegalArgumentException("There is no operation " + name);
    };
  }

  private static Term constant(Object value) {
    return row -> value;
  }

  private static Term unary(Term a, UnaryOperator<Object> work) {
    return row -> {
      Object x = a.of(row);
      return x == null ? null : work.apply(x);
    };
  }

  private static Term binary(Term a, Term b, BinaryOperator<Object> work) {
    return row -> {
      Object x = a.of(row), y = b.of(row);
      return x == null || y == null ? null : work.apply(x, y);
    };
  }

  private static Term real(Term a, DoubleUnaryOperator work) {
    return unary(a, x -> work.applyAsDouble((Double) x));
  }

  private static Term letters(Term a, IntUnaryOperator work) {
    return unary(
        a,
        x -> {
          int[] letters = ((String) x).codePoints().map(work).toArray();
          return new String(letters, 0, letters.length);
        });
  }

  private static Term exact(
      Term a,
      Term b,
      LongBinaryOperator longs,
      DoubleBinaryOperator doubles,
      BinaryOperator<BigDecimal> decimals) {
    return binary(
        a,
        b,
        (x, y) -> {
          if (x instanceof Long number) return longs.applyAsLong(number, (Long) y);
          if (x instanceof Double number) return doubles.applyAsDouble(number, (Double) y);
          return decimals.apply((BigDecimal) x, (BigDecimal) y);
        });
  }

  private static Term junction(List<Term> terms, Boolean deciding) {
    return row -> {
      Boolean result = !deciding;
      for (Term term : terms) {
        Object value = term.of(row);
        if (deciding.equals(value)) return deciding;
        if (value == null) result = null;
      }
      return result;
    };
  }

  private static long quotient(long x, long y) {
    return y == -1 ? Math.negateExact(x) : x / y;
  }

  /** C's, where Java's gives NaN. */
  private static double power(double x, double y) {
    return x == 1 || (x == -1 && Double.isInfinite(y)) ? 1 : Math.pow(x, y);
  }

  /** A double is rounded to a whole number, and a half to the even one. */
  private static BigDecimal decimal(Object value) {
    if (!(value instanceof Double number)) {
      return value instanceof Long whole ? BigDecimal.valueOf(whole) : (BigDecimal) value;
    }
    if (!Double.isFinite(number)) throw new ArithmeticException(number + " is no whole number");
    return new BigDecimal(Math.rint(number));
  }

  private static Object within(Object value, Object least, Object most) {
    if (value != null && (Values.compare(value, least) < 0 || Values.compare(value, most) > 0)) {
      throw new ArithmeticException(value + " is not from " + least + " to " + most);
    }
    return value;
  }

  private static boolean isLike(String text, String pattern) {
    int[] letters = text.codePoints().toArray();
    var reached = new boolean[letters.length + 1];
    reached[0] = true;
    pattern
        .codePoints()
        .forEach(
            sign -> {
              if (sign == '%') {
                for (int at = 1; at < reached.length; at++) reached[at] |= reached[at - 1];
                return;
              }
              for (int at = letters.length; at >= 0; at--) {
                reached[at] = at > 0 && reached[at - 1] && (sign == '_' || sign == letters[at - 1]);
              }
            });
    return reached[letters.length];
  }
}
