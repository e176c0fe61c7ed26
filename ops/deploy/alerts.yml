# Each alert has an entry of the same name in docs/runbook.md. One `job` is one deployment; the two rules on `up`
# expect it to be named freshrecall.
groups:
  - name: freshrecall
    rules:
      - alert: FreshrecallNoWorker
        expr: absent(up{job="freshrecall"} == 1)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No worker answers, so no list is being refreshed

      - alert: FreshrecallWorkerDown
        expr: up{job="freshrecall"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: FreshrecallNotReady
        expr: freshrecall_ready == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has not caught up"

      - alert: FreshrecallKafkaAway
        expr: freshrecall_broker_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach Kafka"

      - alert: FreshrecallLagHigh
        expr: max by (job) (freshrecall_lag_seconds) > 60
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Lists are {{ $value | humanizeDuration }} behind the clicks"

      - alert: FreshrecallStalled
        expr: >-
          max by (job) (min_over_time(freshrecall_lag_records[5m])) > 0
          and max by (job) (changes(freshrecall_records_total[5m])) == 0
          and max by (job) (changes(freshrecall_delivered_lists_total[5m])) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Records are waiting and no worker is taking them

      - alert: FreshrecallWorkerStalled
        expr: freshrecall_stalled == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Records wait at the stage {{ $labels.stage }} on {{ $labels.instance }}, and do not move"

      - alert: FreshrecallLatencyHigh
        expr: >-
          histogram_quantile(0.99, sum by (job, le) (rate(freshrecall_click_to_candidate_seconds_bucket[5m]))) > 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The slowest 1% of clicks wait {{ $value | humanizeDuration }} or more for their list"

      - alert: FreshrecallNoEvents
        expr: max by (job) (changes(freshrecall_events_total[15m])) == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: No event has been learned for a quarter of an hour or more

      - alert: FreshrecallDeadLetters
        expr: >-
          sum by (job) (rate(freshrecall_dead_letters_total[10m]))
          / (sum by (job) (rate(freshrecall_records_total[10m])) + sum by (job) (rate(freshrecall_dead_letters_total[10m])))
          > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: More than 1% of records are being refused

      - alert: FreshrecallRecordsLost
        # Not increase(): the loss is found at start-up, often before the first scrape.
        expr: >-
          freshrecall_dead_letters_total{cause="lost"} > 0
          unless freshrecall_dead_letters_total{cause="lost"} == freshrecall_dead_letters_total{cause="lost"} offset 1h
        labels: { severity: critical }
        annotations:
          summary: Kafka deleted records before they were learned

      - alert: FreshrecallReplicaDrift
        expr: freshrecall_replica_drifted == 1 or increase(freshrecall_replica_heals_total[1h]) > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The model of {{ $labels.instance }} differs from the others', or did in the last hour"

      - alert: FreshrecallTopicsWeak
        expr: freshrecall_topic_weaknesses > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} found settings of the topics that can lose records or stop the workers"

      - alert: FreshrecallCheckpointOld
        expr: freshrecall_checkpoint_age_seconds > 1800 and freshrecall_ready == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has written no checkpoint for half an hour"

      - alert: FreshrecallBackupFailing
        expr: freshrecall_backup_failing == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot take backups"

      - alert: FreshrecallDiskLow
        expr: freshrecall_disk_free_bytes < 2^30 + 2 * sum without (store) (freshrecall_memory_bytes)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is running out of room for checkpoints"

      - alert: FreshrecallSweepFailing
        expr: freshrecall_sweep_failing == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is not replacing lists that hold withdrawn items"

      - alert: FreshrecallNearCap
        expr: freshrecall_rows{table!="users"} > 0.9 * freshrecall_rows_limit
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.table }} of {{ $labels.instance }} are near their cap, where eviction begins"

      - alert: FreshrecallMilvusBehind
        expr: freshrecall_milvus_up == 0 or freshrecall_milvus_lag_seconds > 300
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The vectors that {{ $labels.instance }} publishes to Milvus are out of date"

      - alert: FreshrecallRecallDropped
        # After a restart the mean rests on few trials, and is noise.
        expr: >-
          avg by (job) (avg_over_time(freshrecall_recall_ratio{channel="blend"}[30m]))
          < 0.7 * avg by (job) (avg_over_time(freshrecall_recall_ratio{channel="blend"}[1d]))
          and min by (job) (freshrecall_recall_trials_total) >= 500
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Live recall is under 70% of its mean over the last day

      - alert: FreshrecallHttpErrors
        # An open live page polls the last two routes, which fail while Kafka is away.
        expr: >-
          sum by (job) (rate(freshrecall_http_request_duration_seconds_count{code=~"5..", route!~"readyz|healthz|lag|dead_letters"}[5m]))
          / sum by (job) (rate(freshrecall_http_request_duration_seconds_count{route!~"readyz|healthz|lag|dead_letters"}[5m]))
          > 0.01
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: More than 1% of HTTP requests fail
