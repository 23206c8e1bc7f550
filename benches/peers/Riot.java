import java.io.IOException;
import java.io.OutputStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.time.Instant;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.MapFunction;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichFlatMapFunction;
import org.apache.flink.api.common.serialization.Encoder;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.java.functions.KeySelector;
import org.apache.flink.connector.file.sink.FileSink;
import org.apache.flink.connector.file.src.FileSource;
import org.apache.flink.connector.file.src.reader.TextLineInputFormat;
import org.apache.flink.core.fs.Path;
import org.apache.flink.shaded.guava33.com.google.common.hash.BloomFilter;
import org.apache.flink.shaded.guava33.com.google.common.hash.Funnels;
import org.apache.flink.shaded.guava33.com.google.common.hash.Hashing;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonFactory;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonGenerator;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonParser;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonToken;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.StreamWriteFeature;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.io.NumberInput;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.DataStreamUtils;
import org.apache.flink.streaming.api.datastream.KeyedStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.util.Collector;

/**
 * RIoTBench's ETL and STATS on CITY for Apache Flink: `Riot etl|stats FILE PARALLELISM`.
 *
 * <p>It is written for speed: streaming JSON with the fast routines for numbers, state on the heap, objects reused, no
 * checkpoints, and at a parallelism of 1 no exchange between operators.
 */
public class Riot {
    static final String[] NAMES = {"longitude", "latitude", "temperature", "humidity", "light", "dust", "airquality_raw"};
    /** The readings are the values from this one on. */
    static final int FIRST = 2;
    static final int READINGS = 5;
    static final double[] LOW = {-12.5, 10.7, 1345, 186.61, 17};
    static final double[] HIGH = {43.1, 95.2, 26282, 5188.21, 363};
    static final JsonFactory JSON = JsonFactory.builder()
            .enable(StreamWriteFeature.USE_FAST_DOUBLE_WRITER)
            .disable(StreamWriteFeature.FLUSH_PASSED_TO_STREAM)
            .disable(StreamWriteFeature.AUTO_CLOSE_TARGET)
            .build();

    /** A missing value is NaN. */
    public static class Message {
        public String source;
        public long time;
        public long extra;
        public double[] values;
        public String location;
        public String type;

        Message with(double[] values, long extra) {
            Message copy = new Message();
            copy.source = source;
            copy.time = time;
            copy.values = values;
            copy.extra = extra;
            return copy;
        }
    }

    static Message parse(String line) throws IOException {
        Message message = new Message();
        message.values = new double[NAMES.length];
        Arrays.fill(message.values, Double.NaN);
        try (JsonParser json = JSON.createParser(line.substring(line.indexOf(',') + 1))) {
            String name = null, value = null;
            for (JsonToken token = json.nextToken(); token != null; token = json.nextToken()) {
                if (token == JsonToken.FIELD_NAME) {
                    switch (json.currentName()) {
                        case "n" -> name = json.nextTextValue();
                        case "v", "sv" -> value = json.nextTextValue();
                        case "bt" -> message.time = json.nextLongValue(0);
                        default -> {}
                    }
                } else if (token == JsonToken.END_OBJECT && name != null) {
                    int at = Arrays.asList(NAMES).indexOf(name);
                    if (at >= 0) message.values[at] = NumberInput.parseDouble(value, true);
                    else if (name.equals("source")) message.source = value;
                    name = null;
                }
            }
        }
        return message;
    }

    /** A step with an array of numbers for each sensor. */
    abstract static class PerSensor extends RichFlatMapFunction<Message, Message> {
        transient ValueState<double[]> state;

        @Override
        public void open(OpenContext context) {
            state = getRuntimeContext().getState(new ValueStateDescriptor<>("memory", double[].class));
        }

        double[] memory(int length) throws IOException {
            double[] memory = state.value();
            if (memory == null) state.update(memory = new double[length]);
            return memory;
        }
    }

    /** For each reading, how many values there were, and the last five. */
    static class Interpolate extends PerSensor {
        @Override
        public void flatMap(Message message, Collector<Message> out) throws IOException {
            double[] memory = memory(6 * READINGS);
            for (int at = 0; at < READINGS; at++) {
                int count = (int) memory[6 * at];
                if (Double.isNaN(message.values[FIRST + at])) {
                    double sum = 0;
                    for (int past = Math.max(0, count - 5); past < count; past++) sum += memory[6 * at + 1 + past % 5];
                    message.values[FIRST + at] = sum / Math.min(count, 5);
                } else {
                    memory[6 * at + 1 + count % 5] = message.values[FIRST + at];
                    memory[6 * at]++;
                }
            }
            out.collect(message);
        }
    }

    /** The sums, their count, and the time of the first. */
    static class Average extends PerSensor {
        @Override
        public void flatMap(Message message, Collector<Message> out) throws IOException {
            double[] memory = memory(READINGS + 2);
            if (memory[READINGS]++ == 0) memory[READINGS + 1] = message.time;
            for (int at = 0; at < READINGS; at++) memory[at] += message.values[FIRST + at];
            if (memory[READINGS] == 5) {
                double[] means = new double[READINGS];
                Arrays.setAll(means, at -> memory[at] / 5);
                out.collect(message.with(means, (long) memory[READINGS + 1]));
                Arrays.fill(memory, 0);
            }
        }
    }

    /** A Kalman filter into a sliding regression. For each reading, the estimate, its variance and the last ten. */
    static class Forecast extends PerSensor {
        @Override
        public void flatMap(Message message, Collector<Message> out) throws IOException {
            double[] memory = memory(12 * READINGS + 1);
            double[] values = Arrays.copyOf(message.values, NAMES.length + 2 * READINGS);
            int count = (int) memory[12 * READINGS]++;
            for (int at = 0; at < READINGS; at++) {
                int own = 12 * at;
                double error = (count == 0 ? 30 : memory[own + 1]) + 0.125, gain = error / (error + 0.32);
                memory[own] += gain * (values[FIRST + at] - memory[own]);
                memory[own + 1] = (1 - gain) * error;
                values[FIRST + at] = memory[own + 2 + count % 10] = memory[own];
                double sum = 0, moment = 0;
                for (int place = 0; place < 10; place++) {
                    double value = memory[own + 2 + (count + 1 + place) % 10] - memory[own];
                    sum += value;
                    moment += (place - 4.5) * value;
                }
                double slope = count < 9 ? Double.NaN : moment / 82.5;
                values[NAMES.length + 2 * at] = slope;
                values[NAMES.length + 2 * at + 1] = memory[own] + sum / 10 + 14.5 * slope;
            }
            out.collect(message.with(values, 0));
        }
    }

    /** HyperLogLog with 2^14 registers. */
    static class Distinct implements MapFunction<Message, Message> {
        static final int SIZE = 1 << 14;
        final byte[] registers = new byte[SIZE];
        double sum = SIZE, zeros = SIZE;
        long estimate;

        @Override
        public Message map(Message message) {
            long hash = Hashing.murmur3_128().hashUnencodedChars(message.source).asLong();
            int at = (int) hash & (SIZE - 1), rank = Long.numberOfLeadingZeros(hash | (SIZE - 1)) + 1;
            if (rank > registers[at]) {
                zeros -= registers[at] == 0 ? 1 : 0;
                sum += Math.scalb(1.0, -rank) - Math.scalb(1.0, -registers[at]);
                registers[at] = (byte) rank;
                double raw = 0.7213 * SIZE * SIZE / sum;
                estimate = Math.round(raw < 2.5 * SIZE && zeros > 0 ? SIZE * Math.log(SIZE / zeros) : raw);
            }
            return message.with(null, estimate);
        }
    }

    interface Line extends Encoder<Message> {
        void write(Message message, JsonGenerator json) throws IOException;

        @Override
        default void encode(Message message, OutputStream to) throws IOException {
            try (JsonGenerator json = JSON.createGenerator(to)) {
                write(message, json);
                json.writeRaw('\n');
            }
        }
    }

    static void sink(DataStream<Message> stream, String folder, Line line) {
        stream.sinkTo(FileSink.forRowFormat(new Path(folder), line).build()).setParallelism(stream.getParallelism());
    }

    static void numbers(JsonGenerator json, String[] names, double[] values) throws IOException {
        for (int at = 0; at < values.length; at++) {
            if (Double.isNaN(values[at])) json.writeNullField(names[at]);
            else json.writeNumberField(names[at], values[at]);
        }
    }

    static void text(JsonGenerator json, String name, String text) throws IOException {
        json.writeStringField("n", name);
        json.writeStringField("vs", text);
        json.writeEndObject();
    }

    static void senml(Message message, JsonGenerator json) throws IOException {
        json.writeStartArray();
        json.writeStartObject();
        json.writeStringField("bn", message.source + ":");
        json.writeNumberField("bt", message.time / 1e3);
        text(json, "source", message.source);
        for (int at = 0; at < NAMES.length; at++) {
            if (Double.isNaN(message.values[at])) continue;
            json.writeStartObject();
            json.writeStringField("n", NAMES[at]);
            json.writeNumberField("v", message.values[at]);
            json.writeEndObject();
        }
        if (message.location != null) {
            json.writeStartObject();
            text(json, "location", message.location);
            json.writeStartObject();
            text(json, "type", message.type);
        }
        json.writeEndArray();
    }

    static KeyedStream<Message, String> bySensor(DataStream<Message> stream) {
        KeySelector<Message, String> sensor = message -> message.source;
        boolean isAlone = stream.getExecutionEnvironment().getParallelism() == 1;
        return isAlone ? DataStreamUtils.reinterpretAsKeyedStream(stream, sensor) : stream.keyBy(sensor);
    }

    static void etl(DataStream<Message> messages) throws IOException {
        Map<String, String[]> table = new HashMap<>();
        for (String line : Files.readAllLines(java.nio.file.Path.of("sensors.txt"))) {
            table.put(line.split(":")[0], line.split(":")[1].split(","));
        }
        BloomFilter<CharSequence> known = BloomFilter.create(Funnels.stringFunnel(StandardCharsets.UTF_8), table.size(), 0.01);
        table.keySet().forEach(known::put);
        DataStream<Message> checked = messages.map(message -> {
            for (int at = 0; at < READINGS; at++) {
                double value = message.values[FIRST + at];
                if (value < LOW[at] || value > HIGH[at]) message.values[FIRST + at] = Double.NaN;
            }
            return message;
        }).setParallelism(1).filter(message -> known.mightContain(message.source)).setParallelism(1);
        sink(bySensor(checked).flatMap(new Interpolate()).map(message -> {
            String[] row = table.get(message.source);
            if (row != null) {
                message.location = row[0];
                message.type = row[1];
            }
            return message;
        }), "etl.jsonl", Riot::senml);
    }

    static void stats(DataStream<Message> messages) {
        String[] readings = Arrays.copyOfRange(NAMES, FIRST, NAMES.length);
        String[] all = Arrays.copyOf(NAMES, NAMES.length + 2 * READINGS);
        for (int at = 0; at < 2 * READINGS; at++) all[NAMES.length + at] = readings[at / 2] + (at % 2 == 0 ? "_slope" : "_forecast");
        sink(bySensor(messages).flatMap(new Average()), "averages.jsonl", (message, json) -> {
            json.writeStartObject();
            json.writeStringField("key", message.source);
            json.writeStringField("time", Instant.ofEpochMilli(message.time).toString());
            json.writeStringField("start", Instant.ofEpochMilli(message.extra).toString());
            numbers(json, readings, message.values);
            json.writeEndObject();
        });
        sink(bySensor(messages).flatMap(new Forecast()), "forecasts.jsonl", (message, json) -> {
            json.writeStartObject();
            json.writeStringField("source", message.source);
            json.writeNumberField("time", message.time / 1e3);
            numbers(json, all, message.values);
            json.writeEndObject();
        });
        sink(messages.map(new Distinct()).setParallelism(1), "sensors.jsonl", (message, json) -> {
            json.writeStartObject();
            json.writeNumberField("time", message.time / 1e3);
            json.writeNumberField("distinct", message.extra);
            json.writeEndObject();
        });
    }

    public static void main(String[] arguments) throws Exception {
        StreamExecutionEnvironment flink = StreamExecutionEnvironment.createLocalEnvironment(Integer.parseInt(arguments[2]));
        flink.getConfig().enableObjectReuse();
        FileSource<String> file = FileSource.forRecordStreamFormat(new TextLineInputFormat(), new Path(arguments[1])).build();
        // One reader keeps each sensor's messages in order.
        DataStream<Message> messages =
                flink.fromSource(file, WatermarkStrategy.noWatermarks(), "lines").setParallelism(1).map(Riot::parse).setParallelism(1);
        if (arguments[0].equals("etl")) etl(messages);
        else stats(messages);
        flink.execute();
    }
}
