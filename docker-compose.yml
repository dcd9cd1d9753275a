# A trial on one machine. It has no passwords, so its ports are published on loopback only. See docs/servers.md.
name: firstseen

x-firstseen: &firstseen
  build:
    context: .
    dockerfile: deploy/Dockerfile
  init: true
  read_only: true
  volumes: [/tmp] # for the index of claims that do not fit in Redis
  cap_drop: [ALL]

x-sample: &sample
  <<: *firstseen
  entrypoint: [python, /sample_producer.py, --brokers, "kafka:19092", --topic, orders.raw]
  volumes: ["./deploy/sample_producer.py:/sample_producer.py:ro"]

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      CLUSTER_ID: Zmlyc3RzZWVuLXRyaWFsLg
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LISTENERS: INTERNAL://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092,HOST://localhost:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_LOG_RETENTION_HOURS: "24"
      # With the default of three replicas, one broker could start no group and no transaction.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      # A quick start.
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: "1"
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/kafka/19092"]
      interval: 2s
      retries: 60

  redis:
    image: redis:7.4.6
    restart: unless-stopped
    # Nothing is saved: firstseen rebuilds Redis from Kafka.
    command: [redis-server, --maxmemory, 512mb, --maxmemory-policy, noeviction, --save, ""]
    ports: ["127.0.0.1:6379:6379"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      retries: 30

  input-topic:
    <<: *sample
    command: [--count, "0"]
    restart: on-failure
    depends_on:
      kafka: {condition: service_healthy}

  producer:
    <<: *sample
    command: [--rate, "200"]
    restart: unless-stopped
    depends_on:
      input-topic: {condition: service_completed_successfully}

  worker:
    <<: *firstseen
    command: [run]
    # As variables, the settings also reach `docker compose exec worker firstseen status`.
    environment:
      FIRSTSEEN_BROKERS: kafka:19092
      FIRSTSEEN_REDIS: redis://redis:6379
      FIRSTSEEN_INPUT: orders.raw
      FIRSTSEEN_OUTPUT: orders
      FIRSTSEEN_KEY: event_id
      FIRSTSEEN_WINDOW: 10m
      FIRSTSEEN_METRICS: 0.0.0.0:9464
    deploy:
      replicas: 2
    # `run` exits if a server is down when it starts, and after a reboot Docker does not keep to depends_on.
    restart: unless-stopped
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://localhost:9464/healthz')"]
      interval: 10s
      timeout: 5s
    depends_on:
      input-topic: {condition: service_completed_successfully}
      redis: {condition: service_healthy}

  prometheus:
    image: prom/prometheus:v3.5.0
    profiles: [monitoring]
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro

  grafana:
    image: grafana/grafana:12.1.0
    profiles: [monitoring]
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/firstseen.json
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    depends_on: [prometheus]

volumes:
  kafka:
