import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import io.debezium.bindings.kafka.KafkaDebeziumSinkRecord;
import io.debezium.config.Configuration;
import io.debezium.data.Envelope;
import io.debezium.data.VariableScaleDecimal;
import io.debezium.schema.SchemaFactory;
import io.debezium.time.Date;
import io.debezium.time.MicroTime;
import io.debezium.time.MicroTimestamp;
import io.debezium.time.ZonedTime;
import io.debezium.time.ZonedTimestamp;
import io.debezium.transforms.ExtractNewRecordState;
import io.debezium.transforms.SmtManager;
import java.io.IOException;
import java.math.BigDecimal;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.time.OffsetDateTime;
import java.time.OffsetTime;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.apache.kafka.connect.data.ConnectSchema;
import org.apache.kafka.connect.data.Decimal;
import org.apache.kafka.connect.data.Field;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.data.SchemaAndValue;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.sink.SinkRecord;

/**
 * Reads records as a Kafka Connect sink does, and reports what Debezium's classes make of them.
 *
 * <p>Standard input is a JSON array of {topic, key, value}, with the key and the value in hexadecimal or null.
 * Standard output is a JSON array in UTF-8, with one report for each record. debezium_classes.py describes a report.
 */
public class Consume {
    private static final List<String> REPORT_MEMBERS = List.of(
            "key", "row", "passed", "is_delete", "is_tombstone", "is_debezium", "is_schema_change", "is_heartbeat",
            "source_members_lacking", "error");
    private static final String CLOUD_EVENTS_PATTERN = ".*CloudEvents\\.Envelope$";
    private static final LocalDateTime EPOCH = LocalDate.EPOCH.atStartOfDay();

    private final JsonConverter keys = new JsonConverter();
    private final JsonConverter values = new JsonConverter();
    private final ExtractNewRecordState<SinkRecord> flatten = new ExtractNewRecordState<>();
    private final SmtManager<SinkRecord> manager = new SmtManager<>(Configuration.empty());

    private Consume() {
        keys.configure(Map.of("schemas.enable", "true"), true);
        values.configure(Map.of("schemas.enable", "true"), false);
        flatten.configure(Map.of(
                "delete.tombstone.handling.mode", "rewrite-with-tombstone",
                "add.fields", "op,table,source.ts_ms,source.snapshot,source.db"));
    }

    public static void main(String[] arguments) throws IOException {
        ObjectMapper json = new ObjectMapper();
        Consume consumer = new Consume();
        List<Map<String, Object>> reports = new ArrayList<>();
        for (JsonNode input : json.readTree(System.in)) {
            reports.add(consumer.report(input, reports.size()));
        }
        json.writeValue(System.out, reports);
    }

    private Map<String, Object> report(JsonNode input, long offset) {
        Map<String, Object> report = new LinkedHashMap<>();
        REPORT_MEMBERS.forEach(name -> report.put(name, null));
        try {
            String topic = input.get("topic").asText();
            SchemaAndValue key = convert(keys, topic, input.get("key"));
            SchemaAndValue value = convert(values, topic, input.get("value"));
            var record = new SinkRecord(topic, 0, key.schema(), key.value(), value.schema(), value.value(), offset);
            describe(record, report);
        } catch (RuntimeException error) {
            report.put("error", withCauses(error));
        }
        return report;
    }

    private static SchemaAndValue convert(JsonConverter converter, String topic, JsonNode hex) {
        byte[] bytes = hex.isNull() ? null : HexFormat.of().parseHex(hex.asText());
        SchemaAndValue converted = converter.toConnectData(topic, bytes);
        if (converted.schema() != null) {
            ConnectSchema.validateValue(converted.schema(), converted.value()); // this calls Struct.validate
        }
        return converted;
    }

    private void describe(SinkRecord record, Map<String, Object> report) {
        report.put("key", render(record.keySchema(), record.key()));

        KafkaDebeziumSinkRecord sink = new KafkaDebeziumSinkRecord(record, CLOUD_EVENTS_PATTERN);
        report.put("is_delete", sink.isDelete());
        report.put("is_tombstone", sink.isTombstone());
        report.put("is_debezium", sink.isDebeziumMessage());
        report.put("is_schema_change", sink.isSchemaChange());
        report.put("is_heartbeat", manager.isValidHeartBeat(record));
        report.put("source_members_lacking", sourceMembersLacking(record.valueSchema()));

        // Rendering an envelope shows a bad logical value in `before` too, which the transform may leave out.
        render(record.valueSchema(), record.value());
        SinkRecord flat = flatten.apply(record);
        if (flat == null) { // the transform drops a truncation
            report.put("passed", false);
            return;
        }
        report.put("passed", record.value() != null && record.value().equals(flat.value()));
        report.put("row", render(flat.valueSchema(), flat.value()));
    }

    /** Compares the `source` schema with the one that all connectors extend. A value without `source` lacks nothing. */
    private static List<String> sourceMembersLacking(Schema value) {
        List<String> lacking = new ArrayList<>();
        if (value == null || value.type() != Schema.Type.STRUCT || value.field(Envelope.FieldName.SOURCE) == null) {
            return lacking;
        }
        Schema source = value.field(Envelope.FieldName.SOURCE).schema();
        for (Field common : SchemaFactory.get().sourceInfoSchemaBuilder().fields()) {
            Field actual = source.field(common.name());
            if (actual == null || actual.schema().type() != common.schema().type()) {
                lacking.add(common.name());
            }
        }
        return lacking;
    }

    /** Turns a value into what Jackson can write, by the logical type that its schema names. */
    private static Object render(Schema schema, Object value) {
        if (value == null || schema == null) {
            return value;
        }
        return switch (Objects.toString(schema.name(), "")) {
            case Decimal.LOGICAL_NAME -> ((BigDecimal) value).toString();
            case VariableScaleDecimal.LOGICAL_NAME ->
                    VariableScaleDecimal.toLogical((Struct) value).getDecimalValue().orElseThrow().toString();
            case Date.SCHEMA_NAME -> LocalDate.ofEpochDay((Integer) value).toString();
            case MicroTime.SCHEMA_NAME -> LocalTime.ofNanoOfDay(Math.multiplyExact((Long) value, 1000L)).toString();
            case MicroTimestamp.SCHEMA_NAME -> EPOCH.plus((Long) value, ChronoUnit.MICROS).toString();
            case ZonedTimestamp.SCHEMA_NAME ->
                    OffsetDateTime.parse((String) value, ZonedTimestamp.FORMATTER).toString();
            case ZonedTime.SCHEMA_NAME -> OffsetTime.parse((String) value, ZonedTime.FORMATTER).toString();
            default -> renderPlain(schema, value);
        };
    }

    private static Object renderPlain(Schema schema, Object value) {
        return switch (schema.type()) {
            case STRUCT -> renderStruct((Struct) value);
            case ARRAY -> ((List<?>) value).stream().map(item -> render(schema.valueSchema(), item)).toList();
            case BYTES -> HexFormat.of().formatHex((byte[]) value);
            case FLOAT32, FLOAT64 -> String.valueOf(value);
            default -> value;
        };
    }

    private static Map<String, Object> renderStruct(Struct struct) {
        Map<String, Object> members = new LinkedHashMap<>();
        for (Field field : struct.schema().fields()) {
            members.put(field.name(), render(field.schema(), struct.get(field)));
        }
        return members;
    }

    private static String withCauses(Throwable error) {
        if (error.getCause() == null) {
            return error.toString();
        }
        return error + "; caused by " + withCauses(error.getCause());
    }
}
