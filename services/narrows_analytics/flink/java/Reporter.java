package narrows.flink;

import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/** Puts a checkpoint's receipt last in its Kafka transaction, after all that it vouches for. */
final class Reporter extends AbstractStreamOperator<byte[]>
    implements OneInputStreamOperator<Tuple3<Long, Long, byte[]>, byte[]> {
  static final long OTHER = 0, RECEIPT = 1;

  private byte[] receipt;

  @Override
  public void processElement(StreamRecord<Tuple3<Long, Long, byte[]>> record) {
    if (record.getValue().f1 == RECEIPT) receipt = record.getValue().f2;
    else output.collect(new StreamRecord<>(record.getValue().f2));
  }

  @Override
  public void prepareSnapshotPreBarrier(long checkpoint) {
    if (receipt != null) output.collect(new StreamRecord<>(receipt));
    receipt = null;
  }
}
