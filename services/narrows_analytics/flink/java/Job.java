package narrows.flink;

import java.util.HashMap;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;
import org.apache.flink.api.common.serialization.SerializationSchema;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.functions.KeySelector;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.sink.TransactionNamingStrategy;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.core.fs.Path;
import org.apache.flink.kafka.shaded.org.apache.kafka.common.TopicPartition;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.SingleOutputStreamOperator;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.transformations.TwoInputTransformation;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.util.OutputTag;

/** Builds a job from narrows.json, which is all that the jar from a site holds. */
public final class Job {
  private static final int PROTOCOL = 1;
  private static final TypeInformation<Tuple3<Long, Long, byte[]>> ITEM =
      Types.TUPLE(Types.LONG, Types.LONG, Types.PRIMITIVE_ARRAY(Types.BYTE));
  static final OutputTag<Tuple3<Long, Long, byte[]>> REPORTS = new OutputTag<>("reports", ITEM);
  static final int KEY_GROUPS = 120;

  private Job() {}

  public static void main(String[] arguments) throws Exception {
    JsonNode order;
    try (var in =
        Thread.currentThread().getContextClassLoader().getResourceAsStream("narrows.json")) {
      order = Wire.json(in.readAllBytes());
    }
    if (order.get("protocol").asInt() != PROTOCOL) {
      throw new IllegalStateException(
          "Its narrows-flink.jar is of another version. Build it again.");
    }
    var env = StreamExecutionEnvironment.getExecutionEnvironment();
    var ofCluster = env.getConfiguration().toMap();
    if (!ofCluster.containsKey("execution.checkpointing.dir")) {
      throw new IllegalStateException(
          "Set execution.checkpointing.dir to a folder that all its nodes share.");
    }
    var folder = new Path(ofCluster.get("execution.checkpointing.dir"), order.get("id").asText());
    if (!order.has("tasks")) {
      Savepoints.delete(folder);
      return;
    }
    var settings = texts(order.get("defaults"));
    settings.keySet().removeAll(ofCluster.keySet());
    settings.putAll(texts(order.get("settings")));
    settings.put("execution.checkpointing.dir", folder.toString());
    String latest = Savepoints.latest(folder);
    if (latest != null) settings.put("execution.state-recovery.path", latest);
    env.configure(Configuration.fromMap(settings));
    env.setParallelism(1).setMaxParallelism(KEY_GROUPS);
    build(env, order);
    env.executeAsync(order.get("name").asText());
  }

  private static void build(StreamExecutionEnvironment env, JsonNode order) throws Exception {
    var feed =
        env.fromSource(source(order), WatermarkStrategy.noWatermarks(), "pages")
            .uid("pages")
            .transform("epochs", ITEM, new Feed(order.get("digest").asText()))
            .uid("epochs");
    var made = new HashMap<String, SingleOutputStreamOperator<Tuple3<Long, Long, byte[]>>>();
    DataStream<Tuple3<Long, Long, byte[]>> reports = feed.getSideOutput(REPORTS);
    for (JsonNode plan : order.get("tasks")) {
      String name = plan.get("name").asText();
      DataStream<Tuple3<Long, Long, byte[]>> rows =
          plan.get("inputs").isEmpty() ? feed.getSideOutput(to(name)) : null;
      DataStream<Tuple3<Long, Long, byte[]>> ticks = feed;
      for (JsonNode input : plan.get("inputs")) {
        var sender = made.get(input.asText());
        rows =
            rows == null
                ? sender.getSideOutput(to(name))
                : rows.union(sender.getSideOutput(to(name)));
        ticks = ticks.union(sender);
      }
      Task task =
          switch (plan.get("kind").asText()) {
            case "reader" -> new Reader();
            case "revisions" -> new Revisions();
            case "windows" -> new Windows();
            case "join" -> new Join();
            case "output" -> new Output();
            default -> new Chain();
          };
      task.description = Wire.JSON.writeValueAsBytes(plan);
      KeySelector<Tuple3<Long, Long, byte[]>, Long> key = item -> item.f1;
      var stream =
          rows.keyBy(key, Types.LONG).connect(ticks.broadcast()).transform(name, ITEM, task);
      @SuppressWarnings("unchecked")
      var keyed =
          (TwoInputTransformation<Tuple3<Long, Long, byte[]>, ?, ?>) stream.getTransformation();
      keyed.setStateKeySelectors(key, null);
      keyed.setStateKeyType(Types.LONG);
      made.put(
          name,
          stream.setParallelism(plan.get("parallel").asInt()).uid(plan.get("shape").asText()));
      reports = reports.union(stream.getSideOutput(REPORTS));
    }
    reports
        .transform("reports", TypeInformation.of(byte[].class), new Reporter())
        .uid("reports")
        .sinkTo(sink(order))
        .name("results")
        .uid("results");
  }

  private static KafkaSource<byte[]> source(JsonNode order) {
    var pages = new TopicPartition(order.get("pages").asText(), 0);
    return KafkaSource.<byte[]>builder()
        .setProperties(kafka(order.get("consumer")))
        .setPartitions(Set.of(pages))
        .setStartingOffsets(
            OffsetsInitializer.offsets(Map.of(pages, order.get("first_page").asLong())))
        .setValueOnlyDeserializer(
            new AbstractDeserializationSchema<byte[]>() {
              @Override
              public byte[] deserialize(byte[] value) {
                return value;
              }
            })
        .build();
  }

  private static KafkaSink<byte[]> sink(JsonNode order) {
    var asItIs =
        new SerializationSchema<byte[]>() {
          @Override
          public byte[] serialize(byte[] value) {
            return value;
          }
        };
    return KafkaSink.<byte[]>builder()
        .setKafkaProducerConfig(kafka(order.get("producer")))
        .setRecordSerializer(
            KafkaRecordSerializationSchema.<byte[]>builder()
                .setTopic(order.get("results").asText())
                .setValueSerializationSchema(asItIs)
                .build())
        .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
        .setTransactionalIdPrefix(order.get("results").asText())
        .setTransactionNamingStrategy(TransactionNamingStrategy.POOLING)
        .build();
  }

  private static Properties kafka(JsonNode given) {
    var properties = new Properties();
    properties.putAll(texts(given));
    return properties;
  }

  private static Map<String, String> texts(JsonNode named) {
    var texts = new HashMap<String, String>();
    named.fieldNames().forEachRemaining(name -> texts.put(name, named.get(name).asText()));
    return texts;
  }

  static OutputTag<Tuple3<Long, Long, byte[]>> to(String task) {
    return new OutputTag<>("to " + task, ITEM);
  }

  static StreamRecord<Tuple3<Long, Long, byte[]>> item(long epoch, long key, byte[] content) {
    return new StreamRecord<>(Tuple3.of(epoch, key, content));
  }
}
