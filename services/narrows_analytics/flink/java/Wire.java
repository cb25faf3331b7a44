package narrows.flink;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.math.BigDecimal;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import org.apache.flink.core.memory.DataOutputSerializer;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;

/** What crosses Kafka. The site's end is wire.py, which describes it. */
final class Wire {
  static final ObjectMapper JSON = new ObjectMapper();

  private Wire() {}

  static byte[] message(Object header, List<byte[]> blocks) throws IOException {
    var out = new DataOutputSerializer(1024);
    put(out, JSON.writeValueAsBytes(header));
    for (byte[] block : blocks) put(out, block);
    return out.getCopyOfBuffer();
  }

  /** The first is the header. */
  static List<byte[]> blocks(byte[] message) {
    var blocks = new ArrayList<byte[]>();
    for (var in = ByteBuffer.wrap(message); in.hasRemaining(); ) {
      blocks.add(take(in, in.getInt()));
    }
    return blocks;
  }

  static JsonNode json(byte[] text) {
    try {
      return JSON.readTree(text);
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  static Object[][] rows(byte[] block) {
    var in = ByteBuffer.wrap(block);
    var rows = new Object[in.getInt()][in.getInt()];
    for (int column = 0; rows.length > 0 && column < rows[0].length; column++) {
      byte kind = in.get();
      byte[] present = take(in, rows.length);
      var lengths = ByteBuffer.wrap(take(in, kind == 's' ? 4 * rows.length : 0));
      for (int row = 0; row < rows.length; row++) {
        Object value =
            switch (kind) {
              case 'b' -> in.get() != 0;
              case 'l' -> in.getLong();
              case 'u' -> new BigDecimal(Long.toUnsignedString(in.getLong()));
              case 'd' -> in.getDouble();
              default -> text(take(in, lengths.getInt()));
            };
        rows[row][column] = present[row] != 0 ? value : null;
      }
    }
    return rows;
  }

  static byte[] block(List<Object[]> rows, String kinds) throws IOException {
    var out = new DataOutputSerializer(1024);
    out.writeInt(rows.size());
    out.writeInt(kinds.length());
    for (int column = 0; column < kinds.length(); column++) {
      var texts = new DataOutputSerializer(16);
      out.writeByte(kinds.charAt(column));
      for (Object[] row : rows) out.writeBoolean(row[column] != null);
      for (Object[] row : rows) {
        Object value = row[column];
        switch (kinds.charAt(column)) {
          case 'b' -> out.writeBoolean(Boolean.TRUE.equals(value));
          case 'd' -> out.writeDouble(value == null ? 0 : (Double) value);
          case 's' -> {
            byte[] text = bytes(value == null ? "" : (String) value);
            out.writeInt(text.length);
            texts.write(text);
          }
          default -> out.writeLong(value == null ? 0 : ((Number) value).longValue());
        }
      }
      out.write(texts.getCopyOfBuffer());
    }
    return out.getCopyOfBuffer();
  }

  static void put(DataOutputSerializer out, byte[] bytes) throws IOException {
    out.writeInt(bytes.length);
    out.write(bytes);
  }

  static byte[] take(ByteBuffer in, int count) {
    var bytes = new byte[count];
    in.get(bytes);
    return bytes;
  }

  static byte[] bytes(String text) {
    return text.getBytes(StandardCharsets.UTF_8);
  }

  static String text(byte[] bytes) {
    return new String(bytes, StandardCharsets.UTF_8);
  }
}
