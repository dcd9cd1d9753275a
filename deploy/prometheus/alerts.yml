# docs/runbook.md has a section for each alert. After a change: promtool test rules deploy/prometheus/alerts.test.yml
groups:
  - name: firstseen
    rules:
      - alert: FirstseenDown
        # An instance that cannot start serves no metrics, so no other alert would fire.
        expr: absent(up{job="firstseen"} == 1)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No firstseen instance answers scrapes.

      - alert: FirstseenCommandDown
        expr: up{job="firstseen"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The firstseen instance at {{ $labels.instance }} answers no scrapes."

      - alert: FirstseenWaiting
        expr: sum by (pipeline) (firstseen_workers{state="waiting"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Workers of {{ $labels.pipeline }} are waiting for a server."

      - alert: FirstseenWorkerHung
        expr: max by (pipeline, instance) (firstseen_worker_silence_seconds) > 120
        labels: {severity: critical}
        annotations:
          summary: "A worker of {{ $labels.pipeline }} at {{ $labels.instance }} is hung."

      - alert: FirstseenBehind
        expr: min by (pipeline) (firstseen_horizon_age_seconds) > max by (pipeline) (firstseen_grace_seconds)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} is further behind than its grace period."

      - alert: FirstseenTopicHeld
        # The other topics flow and the workers are healthy, so this may be the only sign.
        expr: max by (pipeline, topic) (firstseen_topic_held) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} holds the topic {{ $labels.topic }}, and publishes nothing of it."

      - alert: FirstseenOffsetsSkipped
        # Not increase(): most skips come as an instance starts, before its first scrape.
        expr: >
          sum by (pipeline) (
            firstseen_skipped_offsets_total
            unless firstseen_skipped_offsets_total == firstseen_skipped_offsets_total offset 1h
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: "Input of {{ $labels.pipeline }} was never read."

      - alert: FirstseenRedisNearlyFull
        expr: max by (pipeline) (firstseen_redis_used_bytes / (firstseen_redis_max_bytes > 0)) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The Redis of {{ $labels.pipeline }} uses over 90% of its maxmemory."

      - alert: FirstseenShedding
        # A backlog sheds too, and that needs no person.
        expr: >
          sum by (pipeline) (increase(firstseen_restores_total{reason="full"}[1h])) > 1.5
          unless min by (pipeline) (max_over_time(firstseen_horizon_age_seconds[1h]))
            > max by (pipeline) (firstseen_grace_seconds)
        labels: {severity: warning}
        annotations:
          summary: "A window of {{ $labels.pipeline }} does not fit in Redis."

      - alert: FirstseenRestoreSlow
        expr: sum by (pipeline) (firstseen_workers{state="restoring"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} has been paused for a restore for 10 minutes."

      - alert: FirstseenStandingBy
        expr: sum by (pipeline) (firstseen_workers{state="standing_by"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "New settings of {{ $labels.pipeline }} have been waiting for 30 minutes."

      - alert: FirstseenRestoringOften
        expr: sum by (pipeline) (increase(firstseen_restores_total{reason!~"created|full|settings|rekeyed|recovered|forgotten"}[1h])) > 3.5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} has rebuilt Redis four times or more in an hour."

      - alert: FirstseenWorkersRestarting
        expr: sum by (pipeline) (increase(firstseen_worker_restarts_total[15m])) > 2.5
        labels: {severity: warning}
        annotations:
          summary: "Workers of {{ $labels.pipeline }} keep dying."

      - alert: FirstseenAborting
        expr: >
          sum by (pipeline) (rate(firstseen_aborts_total[5m]))
          > 0.1 * sum by (pipeline) (rate(firstseen_commits_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} gives up many of its transactions."

      - alert: FirstseenDeadLetters
        expr: sum by (pipeline) (increase(firstseen_records_total{verdict="dead_letter"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} has sent records to its dead-letter topic."

      - alert: FirstseenKeyless
        expr: >
          sum by (pipeline) (rate(firstseen_records_total{verdict="keyless"}[5m]))
          > 0.01 * sum by (pipeline) (rate(firstseen_records_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the records of {{ $labels.pipeline }} have no key, and pass unchecked."

      - alert: FirstseenConflicts
        # Even one may be an event that the output lacks. Not increase(), which misses those before the first scrape.
        expr: >
          sum by (pipeline) (
            firstseen_oddities_total{kind="conflict"}
            unless firstseen_oddities_total == firstseen_oddities_total offset 1h
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} has met records with a kept record's key but other content."
