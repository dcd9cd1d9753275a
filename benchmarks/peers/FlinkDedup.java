import java.io.IOException;
import java.time.Duration;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichFilterFunction;
import org.apache.flink.api.common.serialization.SerializationSchema;
import org.apache.flink.api.common.state.StateTtlConfig;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaPartitioner;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.sink.TransactionNamingStrategy;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.reader.deserializer.KafkaRecordDeserializationSchema;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonFactory;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonParser;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.util.Collector;
import org.apache.kafka.clients.consumer.ConsumerRecord;

/** Deduplication in Flink. Arguments: hashmap|rocksdb, checkpoint interval in ms, name, brokers, input, output, state folder. */
public class FlinkDedup {
    static final Duration WINDOW = Duration.ofHours(1);
    static final JsonFactory JSON = new JsonFactory();

    /** A plain class, so that Flink uses its own serializer and not Kryo. */
    public static class Event {
        public String id;
        public byte[] key, value;
        public int partition;
    }

    /** Parses only as far as the id. */
    static class Read implements KafkaRecordDeserializationSchema<Event> {
        public void deserialize(ConsumerRecord<byte[], byte[]> record, Collector<Event> out) throws IOException {
            Event event = new Event();
            event.key = record.key();
            event.value = record.value();
            event.partition = record.partition();
            try (JsonParser parser = JSON.createParser(event.value)) {
                parser.nextToken();
                for (String name; event.id == null && (name = parser.nextFieldName()) != null; parser.skipChildren()) {
                    parser.nextToken();
                    if (name.equals("id")) event.id = parser.getText();
                }
            }
            out.collect(event);
        }

        public TypeInformation<Event> getProducedType() {
            return Types.POJO(Event.class);
        }
    }

    static class First extends RichFilterFunction<Event> {
        transient ValueState<Boolean> seen;

        public void open(OpenContext context) {
            var descriptor = new ValueStateDescriptor<>("seen", Types.BOOLEAN);
            descriptor.enableTimeToLive(StateTtlConfig.newBuilder(WINDOW).build());
            seen = getRuntimeContext().getState(descriptor);
        }

        public boolean filter(Event event) throws IOException {
            if (seen.value() != null) return false;
            seen.update(true);
            return true;
        }
    }

    record Part(boolean isKey) implements SerializationSchema<Event> {
        public byte[] serialize(Event event) {
            return isKey ? event.key : event.value;
        }
    }

    public static void main(String[] args) throws Exception {
        String backend = args[0], name = args[2], brokers = args[3], output = args[5];
        Configuration settings = new Configuration();
        settings.setString("pipeline.object-reuse", "true");
        settings.setString("restart-strategy.type", "none");
        settings.setString("state.backend.type", backend);
        settings.setString("execution.checkpointing.interval", args[1] + " ms");
        settings.setString("execution.checkpointing.dir", "file://" + args[6] + "/checkpoints");
        settings.setString("execution.checkpointing.incremental", "true");
        settings.setString("state.backend.rocksdb.localdir", args[6] + "/rocksdb");
        settings.setString("state.backend.rocksdb.use-bloom-filter", "true"); // nine lookups in ten find nothing
        settings.setString("taskmanager.memory.managed.size", "1 gb");
        for (String server : new String[] {"rest.bind-address", "jobmanager.bind-host", "taskmanager.bind-host"}) {
            settings.setString(server, "127.0.0.1");
        }
        settings.setString("rest.address", "127.0.0.1");
        settings.setString("io.tmp.dirs", args[6]);

        var source = KafkaSource.<Event>builder()
                .setBootstrapServers(brokers).setGroupId(name).setTopics(args[4]).setDeserializer(new Read())
                .setProperty("isolation.level", "read_committed")
                .setProperty("max.poll.records", "2000")
                .setProperty("register.consumer.metrics", "false")
                .build();
        KafkaRecordSerializationSchema<Event> write = KafkaRecordSerializationSchema.<Event>builder().setTopic(output)
                .setKeySerializationSchema(new Part(true))
                .setValueSerializationSchema(new Part(false))
                .setPartitioner((KafkaPartitioner<Event>) (event, key, value, topic, partitions) -> event.partition)
                .build();
        var sink = KafkaSink.<Event>builder()
                .setBootstrapServers(brokers).setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
                .setTransactionalIdPrefix(name).setTransactionNamingStrategy(TransactionNamingStrategy.POOLING)
                .setRecordSerializer(write)
                .setProperty("transaction.timeout.ms", "60000")
                .setProperty("compression.type", "lz4")
                .setProperty("batch.size", String.valueOf(256 * 1024))
                .setProperty("linger.ms", "50")
                .setProperty("register.producer.metrics", "false")
                .build();

        var environment = StreamExecutionEnvironment.createLocalEnvironment(1, settings);
        environment.fromSource(source, WatermarkStrategy.noWatermarks(), "input")
                .keyBy(event -> event.id, Types.STRING).filter(new First()).sinkTo(sink);
        Runtime runtime = Runtime.getRuntime();
        runtime.addShutdownHook(new Thread(() -> {
            System.gc();
            System.out.println("heap-bytes " + (runtime.totalMemory() - runtime.freeMemory()));
        }));
        environment.execute(name);
    }
}
