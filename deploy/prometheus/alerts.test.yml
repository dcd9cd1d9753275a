# Each test shows that an alert is quiet too early, fires in time, and leaves a near miss alone.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: "One command that is up is enough"
    interval: 1m
    input_series:
      - {series: 'up{job="firstseen", instance="a"}', values: 1x9 0x20}
      - {series: 'up{job="firstseen", instance="b"}', values: 0x30}
    alert_rule_test:
      - {alertname: FirstseenDown, eval_time: 9m, exp_alerts: []}
      - alertname: FirstseenDown
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No firstseen instance answers scrapes."}

  - name: "A restart is no outage"
    interval: 1m
    input_series:
      - {series: 'up{job="firstseen", instance="a"}', values: 0x10}
      - {series: 'up{job="firstseen", instance="b"}', values: 1 1 1 0 0 1x5}
    alert_rule_test:
      - {alertname: FirstseenCommandDown, eval_time: 4m, exp_alerts: []}
      - alertname: FirstseenCommandDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: firstseen, instance: a, severity: warning}
            exp_annotations: {summary: "The firstseen instance at a answers no scrapes."}

  - name: "A failover is no outage"
    interval: 1m
    input_series:
      - {series: 'firstseen_workers{pipeline="bad", state="waiting"}', values: 0 1x10}
      - {series: 'firstseen_workers{pipeline="good", state="waiting"}', values: 0 0 0 2 2 0x5}
      - {series: 'firstseen_workers{pipeline="good", state="running"}', values: 2x10}
    alert_rule_test:
      - {alertname: FirstseenWaiting, eval_time: 2m, exp_alerts: []}
      - alertname: FirstseenWaiting
        eval_time: 4m
        exp_alerts:
          - exp_labels: {pipeline: bad, severity: critical}
            exp_annotations: {summary: "Workers of bad are waiting for a server."}

  - name: "A slow call is no hang"
    interval: 1m
    input_series:
      - {series: 'firstseen_worker_silence_seconds{pipeline="bad", instance="a"}', values: 0+60x5}
      - {series: 'firstseen_worker_silence_seconds{pipeline="good", instance="a"}', values: 45x5}
    alert_rule_test:
      - {alertname: FirstseenWorkerHung, eval_time: 2m, exp_alerts: []}
      - alertname: FirstseenWorkerHung
        eval_time: 3m
        exp_alerts:
          - exp_labels: {pipeline: bad, instance: a, severity: critical}
            exp_annotations: {summary: "A worker of bad at a is hung."}

  - name: "The bound is each pipeline's own grace period"
    interval: 1m
    input_series:
      - {series: 'firstseen_horizon_age_seconds{pipeline="bad"}', values: 10+60x20}
      - {series: 'firstseen_grace_seconds{pipeline="bad"}', values: 120x20}
      - {series: 'firstseen_horizon_age_seconds{pipeline="good"}', values: 10+60x20}
      - {series: 'firstseen_grace_seconds{pipeline="good"}', values: 3600x20}
    alert_rule_test:
      - {alertname: FirstseenBehind, eval_time: 11m, exp_alerts: []}
      - alertname: FirstseenBehind
        eval_time: 13m
        exp_alerts:
          - exp_labels: {pipeline: bad, severity: critical}
            exp_annotations: {summary: "bad is further behind than its grace period."}

  - name: "A skip before the first scrape counts, and an old one does not"
    interval: 1m
    input_series:
      - {series: 'firstseen_skipped_offsets_total{pipeline="bad"}', values: _x70 500x10}
      - {series: 'firstseen_skipped_offsets_total{pipeline="good"}', values: 0 7x80}
      - {series: 'firstseen_skipped_offsets_total{pipeline="new"}', values: _x70 0x10}
    alert_rule_test:
      - {alertname: FirstseenOffsetsSkipped, eval_time: 65m, exp_alerts: []}
      - alertname: FirstseenOffsetsSkipped
        eval_time: 75m
        exp_alerts:
          - exp_labels: {pipeline: bad, severity: critical}
            exp_annotations: {summary: "Input of bad was never read."}

  - name: "A Redis with no limit is never full"
    interval: 1m
    input_series:
      - {series: 'firstseen_redis_used_bytes{pipeline="bad"}', values: 85 95x10}
      - {series: 'firstseen_redis_max_bytes{pipeline="bad"}', values: 100x10}
      - {series: 'firstseen_redis_used_bytes{pipeline="good"}', values: 85x10}
      - {series: 'firstseen_redis_max_bytes{pipeline="good"}', values: 0x10}
    alert_rule_test:
      - {alertname: FirstseenRedisNearlyFull, eval_time: 5m, exp_alerts: []}
      - alertname: FirstseenRedisNearlyFull
        eval_time: 7m
        exp_alerts:
          - exp_labels: {pipeline: bad, severity: warning}
            exp_annotations: {summary: "The Redis of bad uses over 90% of its maxmemory."}

  - name: "A backlog may shed"
    interval: 1m
    input_series:
      - {series: 'firstseen_restores_total{pipeline="bad", reason="full"}', values: 0x60 1 2x10}
      - {series: 'firstseen_horizon_age_seconds{pipeline="bad"}', values: 5x72}
      - {series: 'firstseen_grace_seconds{pipeline="bad"}', values: 120x72}
      - {series: 'firstseen_restores_total{pipeline="good", reason="full"}', values: 0x60 1 2x10}
      - {series: 'firstseen_horizon_age_seconds{pipeline="good"}', values: 900x62 5x9}
      - {series: 'firstseen_grace_seconds{pipeline="good"}', values: 120x72}
    alert_rule_test:
      - {alertname: FirstseenShedding, eval_time: 61m, exp_alerts: []}
      - alertname: FirstseenShedding
        eval_time: 70m
        exp_alerts:
          - exp_labels: {pipeline: bad, severity: warning}
            exp_annotations: {summary: "A window of bad does not fit in Redis."}

  - name: "A short restore is routine"
    interval: 1m
    input_series:
      - {series: 'firstseen_workers{pipeline="bad", state="restoring"}', values: 2x15}
      - {series: 'firstseen_workers{pipeline="good", state="restoring"}', values: 0x8 2x6}
    alert_rule_test:
      - {alertname: FirstseenRestoreSlow, eval_time: 9m, exp_alerts: []}
      - alertname: FirstseenRestoreSlow
        eval_time: 11m
        exp_alerts:
          - exp_labels: {pipeline: bad, severity: warning}
            exp_annotations: {summary: "bad has been paused for a restore for 10 minutes."}

  - name: "A held topic is named once, however many instances report it"
    interval: 1m
    input_series:
      - {series: 'firstseen_topic_held{pipeline="bad", topic="billing", instance="a"}', values: 1x10}
      - {series: 'firstseen_topic_held{pipeline="bad", topic="billing", instance="b"}', values: 1x10}
      - {series: 'firstseen_topic_held{pipeline="good", topic="billing", instance="a"}', values: 1x2 stale}
    alert_rule_test:
      - alertname: FirstseenTopicHeld
        eval_time: 6m
        exp_alerts:
          - exp_labels: {pipeline: bad, topic: billing, severity: critical}
            exp_annotations: {summary: "bad holds the topic billing, and publishes nothing of it."}

  - name: "A rollout ends soon"
    interval: 1m
    input_series:
      - {series: 'firstseen_workers{pipeline="bad", state="standing_by"}', values: 1x35}
      - {series: 'firstseen_workers{pipeline="good", state="standing_by"}', values: 0x26 1x8}
    alert_rule_test:
      - alertname: FirstseenStandingBy
        eval_time: 31m
        exp_alerts:
          - exp_labels: {pipeline: bad, severity: warning}
            exp_annotations: {summary: "New settings of bad have been waiting for 30 minutes."}

  - name: "Reasons add up, but for those that were asked for"
    interval: 1m
    input_series:
      - {series: 'firstseen_restores_total{pipeline="bad", reason="evicted"}', values: 0x60 1 2x10}
      - {series: 'firstseen_restores_total{pipeline="bad", reason="missing"}', values: 0x62 1 2x10}
      - {series: 'firstseen_restores_total{pipeline="good", reason="settings"}', values: 0+1x70}
    alert_rule_test:
      - {alertname: FirstseenRestoringOften, eval_time: 63m, exp_alerts: []}
      - alertname: FirstseenRestoringOften
        eval_time: 65m
        exp_alerts:
          - exp_labels: {pipeline: bad, severity: warning}
            exp_annotations: {summary: "bad has rebuilt Redis four times or more in an hour."}

  - name: "One death is routine"
    interval: 1m
    input_series:
      - {series: 'firstseen_worker_restarts_total{pipeline="bad"}', values: 0x15 1 2 3}
      - {series: 'firstseen_worker_restarts_total{pipeline="good"}', values: 0x15 1 1 1}
    alert_rule_test:
      - {alertname: FirstseenWorkersRestarting, eval_time: 17m, exp_alerts: []}
      - alertname: FirstseenWorkersRestarting
        eval_time: 18m
        exp_alerts:
          - exp_labels: {pipeline: bad, severity: warning}
            exp_annotations: {summary: "Workers of bad keep dying."}

  - name: "A few aborts are routine"
    interval: 1m
    input_series:
      - {series: 'firstseen_aborts_total{pipeline="bad"}', values: 0+20x15}
      - {series: 'firstseen_commits_total{pipeline="bad"}', values: 0+100x15}
      - {series: 'firstseen_aborts_total{pipeline="good"}', values: 0+1x15}
      - {series: 'firstseen_commits_total{pipeline="good"}', values: 0+100x15}
    alert_rule_test:
      - {alertname: FirstseenAborting, eval_time: 9m, exp_alerts: []}
      - alertname: FirstseenAborting
        eval_time: 12m
        exp_alerts:
          - exp_labels: {pipeline: bad, severity: warning}
            exp_annotations: {summary: "bad gives up many of its transactions."}

  - name: "One dead letter is enough"
    interval: 1m
    input_series:
      - {series: 'firstseen_records_total{pipeline="bad", verdict="dead_letter"}', values: 0x4 1x5}
      - {series: 'firstseen_records_total{pipeline="good", verdict="kept"}', values: 0+100x10}
    alert_rule_test:
      - {alertname: FirstseenDeadLetters, eval_time: 4m, exp_alerts: []}
      - alertname: FirstseenDeadLetters
        eval_time: 6m
        exp_alerts:
          - exp_labels: {pipeline: bad, severity: warning}
            exp_annotations: {summary: "bad has sent records to its dead-letter topic."}

  - name: "It goes by the share, not the number"
    interval: 1m
    input_series:
      - {series: 'firstseen_records_total{pipeline="bad", verdict="keyless"}', values: 0+5x15}
      - {series: 'firstseen_records_total{pipeline="bad", verdict="kept"}', values: 0+95x15}
      - {series: 'firstseen_records_total{pipeline="good", verdict="keyless"}', values: 0+5x15}
      - {series: 'firstseen_records_total{pipeline="good", verdict="kept"}', values: 0+9995x15}
    alert_rule_test:
      - {alertname: FirstseenKeyless, eval_time: 9m, exp_alerts: []}
      - alertname: FirstseenKeyless
        eval_time: 12m
        exp_alerts:
          - exp_labels: {pipeline: bad, severity: warning}
            exp_annotations: {summary: "Over 1% of the records of bad have no key, and pass unchecked."}

  - name: "One conflict is enough, for an hour"
    interval: 1m
    input_series:
      - {series: 'firstseen_oddities_total{pipeline="bad", kind="conflict"}', values: 1x70}
      - {series: 'firstseen_oddities_total{pipeline="good", kind="conflict"}', values: 0x70}
    alert_rule_test:
      - {alertname: FirstseenConflicts, eval_time: 62m, exp_alerts: []}
      - alertname: FirstseenConflicts
        eval_time: 17m
        exp_alerts:
          - exp_labels: {pipeline: bad, severity: warning}
            exp_annotations: {summary: "bad has met records with a kept record's key but other content."}
