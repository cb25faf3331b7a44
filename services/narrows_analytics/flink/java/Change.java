package narrows.flink;

import java.io.IOException;
import java.math.BigDecimal;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import org.apache.flink.core.memory.DataOutputSerializer;

/**
 * Rows of one id, which join or replace those that it had. Each begins with its time and its share
 * kept. Savepoints hold this encoding, so it must not change.
 */
record Change(long id, long time, boolean replaces, List<Object[]> rows) {
  static final int TIME = 0, KEPT = 1;

  Change with(List<Object[]> others) {
    return new Change(id, time, replaces, others);
  }

  /** The rows that the id has after this. */
  List<Object[]> after(List<Object[]> before) {
    var all = new ArrayList<>(replaces ? List.of() : before);
    all.addAll(rows);
    return all;
  }

  byte[] encoded() throws IOException {
    var out = new DataOutputSerializer(96);
    out.writeLong(id);
    out.writeLong(time);
    out.writeBoolean(replaces);
    for (Object[] row : rows) {
      out.writeInt(row.length);
      for (Object value : row) {
        if (value instanceof Long number) {
          out.writeByte('l');
          out.writeLong(number);
        } else if (value instanceof Double number) {
          out.writeByte('d');
          out.writeDouble(number);
        } else if (value instanceof Boolean truth) {
          out.writeByte(truth ? 't' : 'f');
        } else if (value == null) {
          out.writeByte('n');
        } else {
          out.writeByte(value instanceof String ? 's' : 'x');
          Wire.put(out, Wire.bytes(value.toString()));
        }
      }
    }
    return out.getCopyOfBuffer();
  }

  static Change of(ByteBuffer in) {
    var change = new Change(in.getLong(), in.getLong(), in.get() != 0, new ArrayList<>(1));
    while (in.hasRemaining()) {
      var row = new Object[in.getInt()];
      for (int column = 0; column < row.length; column++) {
        row[column] =
            switch (in.get()) {
              case 'l' -> in.getLong();
              case 'd' -> in.getDouble();
              case 't' -> true;
              case 'f' -> false;
              case 's' -> Wire.text(Wire.take(in, in.getInt()));
              case 'x' -> new BigDecimal(Wire.text(Wire.take(in, in.getInt())));
              default -> null;
            };
      }
      change.rows.add(row);
    }
    return change;
  }
}
