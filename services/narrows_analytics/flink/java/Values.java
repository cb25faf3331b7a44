package narrows.flink;

import java.math.BigDecimal;
import java.util.Arrays;
import java.util.List;

/** DuckDB's order and equality. A value is a Boolean, Long, Double, BigDecimal, String or null. */
final class Values {
  private Values() {}

  /** Of two of one class. NaN is the greatest number, and text goes by its bytes. */
  @SuppressWarnings("unchecked")
  static int compare(Object a, Object b) {
    if (a instanceof String text) {
      return Arrays.compareUnsigned(Wire.bytes(text), Wire.bytes((String) b));
    }
    return ((Comparable<Object>) plain(a)).compareTo(plain(b));
  }

  /** Two such lists are equal if SQL would put their rows in one group. */
  static List<Object> group(Object[] values) {
    return Arrays.asList(Arrays.stream(values).map(Values::plain).toArray());
  }

  static Object plain(Object value) {
    if (value instanceof Double number) return number + 0.0;
    return value instanceof BigDecimal number ? number.stripTrailingZeros() : value;
  }

  /** Savepoints hold these hashes, so they must not change. */
  static long hash(Object value, long seed) {
    if (value instanceof Long number) return mixed(mixed(seed) + number);
    if (value instanceof Double number) return hash(Double.doubleToLongBits(number + 0.0), seed);
    String text = plain(value).toString();
    for (int at = 0; at < text.length(); at++) seed = mixed(seed + 1) ^ text.charAt(at);
    return mixed(seed + 1);
  }

  /** The finaliser of Steele, Lea and Flood's SplitMix. */
  private static long mixed(long bits) {
    bits = (bits ^ (bits >>> 30)) * 0xBF58476D1CE4E5B9L;
    bits = (bits ^ (bits >>> 27)) * 0x94D049BB133111EBL;
    return bits ^ (bits >>> 31);
  }
}
