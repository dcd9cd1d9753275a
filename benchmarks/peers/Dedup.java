import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.Repartitioned;
import org.apache.kafka.streams.processor.api.ContextualFixedKeyProcessor;
import org.apache.kafka.streams.processor.api.FixedKeyRecord;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;
import org.apache.kafka.streams.state.WindowStore;

/** Deduplication in Kafka Streams. Arguments: memory|rocksdb|repartition|window, tuned|default, name, brokers, input, output, state folder. */
public class Dedup {
    static final Duration WINDOW = Duration.ofHours(1);
    static final JsonFactory JSON = new JsonFactory();

    /** Parses only as far as the id. */
    static String id(byte[] value) {
        try (JsonParser parser = JSON.createParser(value)) {
            parser.nextToken();
            for (String name; (name = parser.nextFieldName()) != null; parser.skipChildren()) {
                parser.nextToken();
                if (name.equals("id")) return parser.getText();
            }
            throw new IOException("no id");
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    /** The fastest way. It never expires a key. */
    static class ByKey extends ContextualFixedKeyProcessor<byte[], byte[], byte[]> {
        KeyValueStore<String, Long> seen;

        public void process(FixedKeyRecord<byte[], byte[]> record) {
            if (seen == null) seen = context().getStateStore("seen");
            String id = id(record.value());
            Long kept = seen.get(id);
            if (kept == null || Math.abs(record.timestamp() - kept) >= WINDOW.toMillis()) {
                seen.put(id, record.timestamp());
                context().forward(record);
            }
        }
    }

    /** The usual recipe, whose keys expire. */
    static class ByWindow extends ContextualFixedKeyProcessor<byte[], byte[], byte[]> {
        WindowStore<String, Long> seen;

        public void process(FixedKeyRecord<byte[], byte[]> record) {
            if (seen == null) seen = context().getStateStore("seen");
            String id = id(record.value());
            long time = record.timestamp(), reach = WINDOW.toMillis() - 1;
            try (var near = seen.fetch(id, time - reach, time + reach)) {
                if (near.hasNext()) return;
            }
            seen.put(id, time, time);
            context().forward(record);
        }
    }

    public static void main(String[] args) {
        String kind = args[0];
        Properties settings = new Properties();
        settings.put("application.id", args[2]);
        settings.put("bootstrap.servers", args[3]);
        settings.put("state.dir", args[6]);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("statestore.cache.max.bytes", 0);
        settings.put("producer.compression.type", "lz4");
        if (args[1].equals("tuned")) {
            settings.put("commit.interval.ms", 1000);
            settings.put("producer.batch.size", 256 * 1024);
            settings.put("consumer.max.poll.records", 2000);
        }

        StreamsBuilder builder = new StreamsBuilder();
        if (kind.equals("window")) {
            var store = Stores.persistentWindowStore("seen", WINDOW.multipliedBy(2), WINDOW, false);
            builder.addStateStore(Stores.windowStoreBuilder(store, Serdes.String(), Serdes.Long()));
        } else {
            var store = kind.equals("memory") ? Stores.inMemoryKeyValueStore("seen") : Stores.persistentKeyValueStore("seen");
            builder.addStateStore(Stores.keyValueStoreBuilder(store, Serdes.String(), Serdes.Long()));
        }
        var bytes = Serdes.ByteArray();
        KStream<byte[], byte[]> stream = builder.stream(args[4], Consumed.with(bytes, bytes));
        if (kind.equals("repartition")) {
            stream = stream.selectKey((key, value) -> id(value).getBytes()).repartition(Repartitioned.with(bytes, bytes));
        }
        stream.<byte[]>processValues(() -> kind.equals("window") ? new ByWindow() : new ByKey(), "seen")
                .to(args[5], Produced.with(bytes, bytes));

        KafkaStreams streams = new KafkaStreams(builder.build(), settings);
        Runtime runtime = Runtime.getRuntime();
        runtime.addShutdownHook(new Thread(() -> {
            System.gc();
            long withState = runtime.totalMemory() - runtime.freeMemory();
            streams.close(Duration.ofSeconds(30));
            System.out.println("heap-bytes " + withState);
        }));
        streams.start();
    }
}
