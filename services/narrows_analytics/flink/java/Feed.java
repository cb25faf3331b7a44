package narrows.flink;

import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.Map;
import java.util.zip.InflaterInputStream;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.runtime.state.StateInitializationContext;
import org.apache.flink.runtime.state.StateSnapshotContext;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.api.watermark.Watermark;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/**
 * Turns the site's pages into epochs. Flink's watermark is the number of the last whole epoch, so
 * each checkpoint lies between two, at every task.
 */
final class Feed extends AbstractStreamOperator<Tuple3<Long, Long, byte[]>>
    implements OneInputStreamOperator<byte[], Tuple3<Long, Long, byte[]>> {
  private static final byte OPENING = 0, LAST = 2;

  private final String digest;
  private transient ListState<byte[]> saved;
  private transient ByteArrayOutputStream parts;
  private long session, epoch, receipts, clockAheadMs = Long.MAX_VALUE;
  private String mark = "";
  private boolean hasNews;

  Feed(String digest) {
    this.digest = digest;
  }

  @Override
  public void initializeState(StateInitializationContext context) throws Exception {
    saved =
        context
            .getOperatorStateStore()
            .getListState(new ListStateDescriptor<>("feed", byte[].class));
    parts = new ByteArrayOutputStream();
    for (byte[] message : saved.get()) {
      var blocks = Wire.blocks(message);
      var header = Wire.json(blocks.get(0));
      // Pages that were made for another version are left, and the site reads their rows again.
      session = header.get("digest").asText().equals(digest) ? header.get("session").asLong() : 0;
      epoch = header.get("epoch").asLong();
      receipts = header.get("number").asLong();
      mark = header.get("mark").asText();
      parts.write(blocks.get(1));
    }
  }

  @Override
  public void snapshotState(StateSnapshotContext context) throws Exception {
    saved.update(List.of(Wire.message(receipt(), List.of(parts.toByteArray()))));
  }

  @Override
  public void prepareSnapshotPreBarrier(long checkpoint) throws Exception {
    if (hasNews) {
      receipts++;
      output.collect(
          Job.REPORTS, Job.item(epoch, Reporter.RECEIPT, Wire.message(receipt(), List.of())));
    }
    hasNews = false;
  }

  @Override
  public void processElement(StreamRecord<byte[]> record) throws Exception {
    var in = ByteBuffer.wrap(record.getValue());
    long sender = in.getLong();
    byte kind = in.get();
    byte[] content = Wire.take(in, in.remaining());
    if (kind == OPENING) {
      session = Wire.text(content).equals(digest) ? sender : 0;
      hasNews |= session != 0;
      clockAheadMs = Long.MAX_VALUE;
      parts.reset();
    } else if (sender == session) {
      parts.write(content);
      if (kind == LAST) {
        try (var whole = new InflaterInputStream(new ByteArrayInputStream(parts.toByteArray()))) {
          begin(Wire.blocks(whole.readAllBytes()));
        }
        parts = new ByteArrayOutputStream();
      }
    }
  }

  private void begin(List<byte[]> blocks) throws Exception {
    var header = (ObjectNode) Wire.json(blocks.get(0));
    epoch++;
    hasNews = true;
    mark = header.remove("mark").asText();
    // The quickest page shows how far the two clocks are apart.
    clockAheadMs =
        Math.min(clockAheadMs, System.currentTimeMillis() - header.get("now").asLong() / 1000);
    header.put("arrived_ms", header.get("arrived_ms").asLong() + clockAheadMs);
    int next = 1;
    for (var source : header.get("sources")) {
      output.collect(Job.to(source.asText()), Job.item(epoch, 0, blocks.get(next++)));
    }
    output.collect(
        Job.item(epoch, Task.TICK, Wire.message(header, blocks.subList(next, blocks.size()))));
    output.emitWatermark(new Watermark(epoch));
  }

  @Override
  public void processWatermark(Watermark ofKafka) {}

  private Map<String, Object> receipt() {
    return Map.of(
        "number", receipts, "session", session, "digest", digest, "epoch", epoch, "mark", mark);
  }
}
