# The whole system on one machine, with simulated traffic. docs/operations.md explains it.
name: freshrecall

x-freshrecall: &freshrecall
  build:
    context: .
    dockerfile: ops/deploy/Dockerfile
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  kafka:
    image: apache/kafka:4.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/19092"]
      interval: 3s
      retries: 40

  # Workers listen on the containers' network, so they need tokens. This makes random ones, once.
  # /secrets/token allows everything, and docs/http.md says what the others allow. Prometheus sees only its own.
  token:
    <<: *freshrecall
    restart: "no"
    volumes: ["secrets:/secrets", "scrape:/scrape"]
    entrypoint: [sh, -c]
    command:
      - |
        set -e
        for file in /secrets/token /secrets/read /secrets/history /secrets/events /secrets/catalog /secrets/identity /scrape/token; do
          test -s $$file || python -c 'import secrets; print(secrets.token_hex(24))' > $$file
        done

  worker:
    <<: *freshrecall
    depends_on:
      kafka: { condition: service_healthy }
      token: { condition: service_completed_successfully }
    ports: ["127.0.0.1:8080-8085:8080"]
    volumes:
      - secrets:/secrets:ro
      - scrape:/scrape:ro
      - /data # anonymous, so that each replica has its own
      - backups:/backups
    environment:
      FRESHRECALL_BROKERS: kafka:19092
      FRESHRECALL_WORKER_PEERS: http://worker:8080
      FRESHRECALL_BACKUP_LOCATION: /backups
      FRESHRECALL_MILVUS_URI: # passed on if it is set; see the milvus service
    entrypoint: [sh, -c]
    command:
      - |
        set -ae
        FRESHRECALL_HTTP_TOKEN=$$(cat /secrets/token)
        FRESHRECALL_HTTP_READ_TOKENS=$$(cat /secrets/read)
        FRESHRECALL_HTTP_HISTORY_TOKENS=$$(cat /secrets/history)
        FRESHRECALL_HTTP_EVENTS_TOKENS=$$(cat /secrets/events)
        FRESHRECALL_HTTP_CATALOG_TOKENS=$$(cat /secrets/catalog)
        FRESHRECALL_HTTP_IDENTITY_TOKENS=$$(cat /secrets/identity)
        FRESHRECALL_HTTP_MONITOR_TOKENS=$$(cat /scrape/token)
        exec freshrecall serve --http 0.0.0.0:8080
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8080/readyz')"]
      interval: 5s
      start_period: 5m

  simulator:
    <<: *freshrecall
    depends_on:
      worker: { condition: service_healthy }
    command: [simulate, --brokers, "kafka:19092", --rate, "500"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    depends_on:
      token: { condition: service_completed_successfully }
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./ops/deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./ops/deploy/alerts.yml:/etc/prometheus/alerts.yml:ro
      - scrape:/scrape:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    depends_on: [prometheus]
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./ops/deploy/grafana/datasource.yml:/etc/grafana/provisioning/datasources/freshrecall.yml:ro
      - ./ops/deploy/grafana/provider.yml:/etc/grafana/provisioning/dashboards/freshrecall.yml:ro
      - ./ops/deploy/grafana/dashboard.json:/etc/grafana/dashboards/freshrecall.json:ro
    environment:
      # Anyone on this machine may look, and nobody can log in with the default admin password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/freshrecall.json

  # A new volume belongs to root, and Milvus does not run as root.
  milvus-volume:
    profiles: [milvus]
    image: &milvus-image milvusdb/milvus:v3.0.0
    user: root
    volumes: ["milvus:/var/lib/milvus"]
    entrypoint: [chown, "milvus:milvus", /var/lib/milvus]

  # FRESHRECALL_MILVUS_URI=http://milvus:19530 docker compose --profile milvus up
  milvus:
    profiles: [milvus]
    image: *milvus-image
    restart: unless-stopped
    depends_on:
      milvus-volume: { condition: service_completed_successfully }
    command: [milvus, run, standalone]
    ports: ["127.0.0.1:19530:19530"]
    volumes: ["milvus:/var/lib/milvus"]
    environment:
      DEPLOY_MODE: STANDALONE
      ETCD_USE_EMBED: "true"
      ETCD_DATA_DIR: /var/lib/milvus/etcd
      COMMON_STORAGETYPE: local

volumes:
  backups:
  kafka:
  milvus:
  prometheus:
  scrape:
  secrets:
