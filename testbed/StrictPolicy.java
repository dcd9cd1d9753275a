import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Allows only the few topic settings that the strictest managed services do. */
public class StrictPolicy implements CreateTopicPolicy {
    private static final Set<String> ALLOWED =
        Set.of("cleanup.policy", "max.message.bytes", "message.timestamp.type", "retention.bytes", "retention.ms");

    @Override
    public void validate(RequestMetadata request) {
        if (request.topic().startsWith("__")) {
            return;
        }
        for (String name : request.configs().keySet()) {
            if (!ALLOWED.contains(name)) {
                throw new PolicyViolationException("The setting " + name + " is not allowed");
            }
        }
    }

    @Override
    public void configure(Map<String, ?> settings) {}

    @Override
    public void close() {}
}
