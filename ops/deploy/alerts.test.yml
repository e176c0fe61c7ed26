# promtool test rules ops/deploy/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: NoWorker fires once the last worker is gone
    interval: 1m
    input_series:
      - { series: 'up{job="freshrecall", instance="a"}', values: 0x20 }
      - { series: 'up{job="freshrecall", instance="b"}', values: 1x9 0x10 }
    alert_rule_test:
      - { alertname: FreshrecallNoWorker, eval_time: 9m, exp_alerts: [] }
      - alertname: FreshrecallNoWorker
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "No worker answers, so no list is being refreshed" }

  - name: WorkerDown fires for the troubled one only, and not at once
    interval: 1m
    input_series:
      - { series: 'up{job="freshrecall", instance="a"}', values: 0x20 }
      - { series: 'up{job="freshrecall", instance="b"}', values: 1 0 0 1x10 }
    alert_rule_test:
      - { alertname: FreshrecallWorkerDown, eval_time: 4m, exp_alerts: [] }
      - alertname: FreshrecallWorkerDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, job: freshrecall, instance: a }
            exp_annotations: { summary: "a does not answer" }

  - name: NotReady fires for the troubled one only, and not at once
    interval: 1m
    input_series:
      - { series: 'freshrecall_ready{job="troubled", instance="a"}', values: 0x20 }
      - { series: 'freshrecall_ready{job="healthy", instance="b"}', values: 0x5 1x15 }
    alert_rule_test:
      - { alertname: FreshrecallNotReady, eval_time: 14m, exp_alerts: [] }
      - alertname: FreshrecallNotReady
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, job: troubled, instance: a }
            exp_annotations: { summary: "a has not caught up" }

  - name: KafkaAway fires for the troubled one only, and not at once
    interval: 1m
    input_series:
      - { series: 'freshrecall_broker_up{job="troubled", instance="a"}', values: 1x4 0x10 }
      - { series: 'freshrecall_broker_up{job="healthy", instance="b"}', values: 1x15 }
    alert_rule_test:
      - { alertname: FreshrecallKafkaAway, eval_time: 4m, exp_alerts: [] }
      - alertname: FreshrecallKafkaAway
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical, job: troubled, instance: a }
            exp_annotations: { summary: "a cannot reach Kafka" }

  - name: LagHigh fires for the troubled one only, and not at once
    interval: 1m
    input_series:
      - { series: 'freshrecall_lag_seconds{job="troubled", instance="a"}', values: 90x10 }
      - { series: 'freshrecall_lag_seconds{job="healthy", instance="b"}', values: 90 90 0x8 }
    alert_rule_test:
      - { alertname: FreshrecallLagHigh, eval_time: 4m, exp_alerts: [] }
      - alertname: FreshrecallLagHigh
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, job: troubled }
            exp_annotations: { summary: "Lists are 1m 30s behind the clicks" }

  - name: Stalled fires for the troubled one only, and not at once
    interval: 1m
    input_series:
      - { series: 'freshrecall_lag_records{job="troubled", instance="a"}', values: 40x20 }
      - { series: 'freshrecall_records_total{job="troubled", instance="a"}', values: 7x20 }
      - { series: 'freshrecall_delivered_lists_total{job="troubled", instance="a"}', values: 7x20 }
      - { series: 'freshrecall_lag_records{job="healthy", instance="b"}', values: 40x20 }
      - { series: 'freshrecall_records_total{job="healthy", instance="b"}', values: 0+100x20 }
      - { series: 'freshrecall_delivered_lists_total{job="healthy", instance="b"}', values: 7x20 }
    alert_rule_test:
      - { alertname: FreshrecallStalled, eval_time: 1m, exp_alerts: [] }
      - alertname: FreshrecallStalled
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, job: troubled }
            exp_annotations: { summary: "Records are waiting and no worker is taking them" }

  - name: LatencyHigh fires for the troubled one only, and not at once
    interval: 1m
    input_series:
      - { series: 'freshrecall_click_to_candidate_seconds_bucket{job="troubled", instance="a", le="1.0"}', values: 0+50x30 }
      - { series: 'freshrecall_click_to_candidate_seconds_bucket{job="troubled", instance="a", le="2.5"}', values: 0+90x30 }
      - { series: 'freshrecall_click_to_candidate_seconds_bucket{job="troubled", instance="a", le="+Inf"}', values: 0+100x30 }
      - { series: 'freshrecall_click_to_candidate_seconds_bucket{job="healthy", instance="b", le="1.0"}', values: 0+100x30 }
      - { series: 'freshrecall_click_to_candidate_seconds_bucket{job="healthy", instance="b", le="2.5"}', values: 0+100x30 }
      - { series: 'freshrecall_click_to_candidate_seconds_bucket{job="healthy", instance="b", le="+Inf"}', values: 0+100x30 }
    alert_rule_test:
      - { alertname: FreshrecallLatencyHigh, eval_time: 14m, exp_alerts: [] }
      - alertname: FreshrecallLatencyHigh
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: troubled }
            exp_annotations: { summary: "The slowest 1% of clicks wait 2.5s or more for their list" }

  - name: NoEvents fires for the troubled one only, and not at once
    interval: 1m
    input_series:
      - { series: 'freshrecall_events_total{job="troubled", instance="a"}', values: 0+10x10 100x40 }
      - { series: 'freshrecall_events_total{job="healthy", instance="b"}', values: 0+10x50 }
    alert_rule_test:
      - { alertname: FreshrecallNoEvents, eval_time: 30m, exp_alerts: [] }
      - alertname: FreshrecallNoEvents
        eval_time: 45m
        exp_alerts:
          - exp_labels: { severity: warning, job: troubled }
            exp_annotations: { summary: "No event has been learned for a quarter of an hour or more" }

  - name: DeadLetters fires for the troubled one only, and not at once
    interval: 1m
    input_series:
      - { series: 'freshrecall_dead_letters_total{job="troubled", instance="a", cause="not_json"}', values: 0+50x20 }
      - { series: 'freshrecall_records_total{job="troubled", instance="a"}', values: 0+1000x20 }
      - { series: 'freshrecall_dead_letters_total{job="healthy", instance="b", cause="not_json"}', values: 0+1x20 }
      - { series: 'freshrecall_records_total{job="healthy", instance="b"}', values: 0+1000x20 }
    alert_rule_test:
      - { alertname: FreshrecallDeadLetters, eval_time: 9m, exp_alerts: [] }
      - alertname: FreshrecallDeadLetters
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, job: troubled }
            exp_annotations: { summary: "More than 1% of records are being refused" }

  - name: RecordsLost fires for the troubled one only, and only for an hour
    interval: 1m
    input_series:
      - { series: 'freshrecall_dead_letters_total{job="troubled", instance="a", cause="lost"}', values: 1x80 }
      - { series: 'freshrecall_dead_letters_total{job="healthy", instance="b", cause="lost"}', values: 0x80 }
    alert_rule_test:
      - { alertname: FreshrecallRecordsLost, eval_time: 70m, exp_alerts: [] }
      - alertname: FreshrecallRecordsLost
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical, job: troubled, instance: a, cause: lost }
            exp_annotations: { summary: "Kafka deleted records before they were learned" }

  - name: CheckpointOld fires for the troubled one only, and not at once
    interval: 1m
    input_series:
      - { series: 'freshrecall_checkpoint_age_seconds{job="troubled", instance="a"}', values: 0+60x50 }
      - { series: 'freshrecall_ready{job="troubled", instance="a"}', values: 1x50 }
      - { series: 'freshrecall_checkpoint_age_seconds{job="healthy", instance="b"}', values: 60x50 }
      - { series: 'freshrecall_ready{job="healthy", instance="b"}', values: 1x50 }
    alert_rule_test:
      - { alertname: FreshrecallCheckpointOld, eval_time: 34m, exp_alerts: [] }
      - alertname: FreshrecallCheckpointOld
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning, job: troubled, instance: a }
            exp_annotations: { summary: "a has written no checkpoint for half an hour" }

  - name: DiskLow fires for the troubled one only, and not at once
    interval: 1m
    input_series:
      - { series: 'freshrecall_disk_free_bytes{job="troubled", instance="a"}', values: 3000000000x20 }
      - { series: 'freshrecall_memory_bytes{job="troubled", instance="a", store="history"}', values: 1000000000x20 }
      - { series: 'freshrecall_disk_free_bytes{job="healthy", instance="b"}', values: 9000000000x20 }
      - { series: 'freshrecall_memory_bytes{job="healthy", instance="b", store="history"}', values: 1000000000x20 }
    alert_rule_test:
      - { alertname: FreshrecallDiskLow, eval_time: 9m, exp_alerts: [] }
      - alertname: FreshrecallDiskLow
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, job: troubled, instance: a }
            exp_annotations: { summary: "a is running out of room for checkpoints" }

  - name: MilvusBehind fires for the troubled one only, and not at once
    interval: 1m
    input_series:
      - { series: 'freshrecall_milvus_up{job="troubled", instance="a"}', values: 0x8 1x12 }
      - { series: 'freshrecall_milvus_lag_seconds{job="troubled", instance="a"}', values: 0+60x20 }
      - { series: 'freshrecall_milvus_up{job="healthy", instance="b"}', values: 1x20 }
      - { series: 'freshrecall_milvus_lag_seconds{job="healthy", instance="b"}', values: 2x20 }
    alert_rule_test:
      - { alertname: FreshrecallMilvusBehind, eval_time: 14m, exp_alerts: [] }
      - alertname: FreshrecallMilvusBehind
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, job: troubled, instance: a }
            exp_annotations: { summary: "The vectors that a publishes to Milvus are out of date" }

  - name: RecallDropped fires for the troubled one only, and not at once
    interval: 1m
    input_series:
      - { series: 'freshrecall_recall_ratio{job="troubled", instance="a", channel="blend"}', values: 0.4x600 0.2x100 }
      - { series: 'freshrecall_recall_trials_total{job="troubled", instance="a"}', values: 0+10x700 }
      - { series: 'freshrecall_recall_ratio{job="healthy", instance="b", channel="blend"}', values: 0.4x600 0.35x100 }
      - { series: 'freshrecall_recall_trials_total{job="healthy", instance="b"}', values: 0+10x700 }
      - { series: 'freshrecall_recall_ratio{job="restarted", channel="blend"}', values: 0.4x600 0.2x100 }
      - { series: 'freshrecall_recall_trials_total{job="restarted"}', values: 0+10x600 0+1x100 }
    alert_rule_test:
      - { alertname: FreshrecallRecallDropped, eval_time: 10h, exp_alerts: [] }
      - alertname: FreshrecallRecallDropped
        eval_time: 11h30m
        exp_alerts:
          - exp_labels: { severity: warning, job: troubled }
            exp_annotations: { summary: "Live recall is under 70% of its mean over the last day" }

  - name: HttpErrors fires for the troubled one only, and not at once
    interval: 1m
    input_series:
      - { series: 'freshrecall_http_request_duration_seconds_count{job="troubled", instance="a", route="post_events", code="200"}', values: 0+100x20 }
      - { series: 'freshrecall_http_request_duration_seconds_count{job="troubled", instance="a", route="post_events", code="503"}', values: 0+10x20 }
      - { series: 'freshrecall_http_request_duration_seconds_count{job="troubled", instance="a", route="readyz", code="503"}', values: 0x20 }
      - { series: 'freshrecall_http_request_duration_seconds_count{job="healthy", instance="b", route="post_events", code="200"}', values: 0+100x20 }
      - { series: 'freshrecall_http_request_duration_seconds_count{job="healthy", instance="b", route="post_events", code="503"}', values: 0x20 }
      - { series: 'freshrecall_http_request_duration_seconds_count{job="healthy", instance="b", route="readyz", code="503"}', values: 0+10x20 }
      - { series: 'freshrecall_http_request_duration_seconds_count{job="healthy", instance="b", route="lag", code="503"}', values: 0+10x20 }
    alert_rule_test:
      - { alertname: FreshrecallHttpErrors, eval_time: 4m, exp_alerts: [] }
      - alertname: FreshrecallHttpErrors
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, job: troubled }
            exp_annotations: { summary: "More than 1% of HTTP requests fail" }

  - name: WorkerStalled fires for the troubled one only, and not at once
    interval: 1m
    input_series:
      - { series: 'freshrecall_stalled{job="troubled", instance="a", stage="transaction"}', values: 1x20 }
      - { series: 'freshrecall_stalled{job="healthy", instance="b", stage="transaction"}', values: 0 1 0x18 }
    alert_rule_test:
      - { alertname: FreshrecallWorkerStalled, eval_time: 1m, exp_alerts: [] }
      - alertname: FreshrecallWorkerStalled
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, job: troubled, instance: a, stage: transaction }
            exp_annotations: { summary: "Records wait at the stage transaction on a, and do not move" }

  - name: ReplicaDrift fires for the troubled one only, and not at once
    interval: 1m
    input_series:
      - { series: 'freshrecall_replica_drifted{job="troubled", instance="a"}', values: 1x3 0x17 }
      - { series: 'freshrecall_replica_heals_total{job="troubled", instance="a"}', values: 0x3 1x17 }
      - { series: 'freshrecall_replica_drifted{job="healthy", instance="b"}', values: 0x20 }
      - { series: 'freshrecall_replica_heals_total{job="healthy", instance="b"}', values: 1x20 }
    alert_rule_test:
      - { alertname: FreshrecallReplicaDrift, eval_time: 1m, exp_alerts: [] }
      - alertname: FreshrecallReplicaDrift
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, job: troubled, instance: a }
            exp_annotations: { summary: "The model of a differs from the others', or did in the last hour" }

  - name: TopicsWeak fires for the troubled one only, and not at once
    interval: 1m
    input_series:
      - { series: 'freshrecall_topic_weaknesses{job="troubled", instance="a"}', values: 2x20 }
      - { series: 'freshrecall_topic_weaknesses{job="healthy", instance="b"}', values: 0x20 }
    alert_rule_test:
      - { alertname: FreshrecallTopicsWeak, eval_time: 5m, exp_alerts: [] }
      - alertname: FreshrecallTopicsWeak
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning, job: troubled, instance: a }
            exp_annotations: { summary: "a found settings of the topics that can lose records or stop the workers" }

  - name: BackupFailing fires for the troubled one only, and not at once
    interval: 1m
    input_series:
      - { series: 'freshrecall_backup_failing{job="troubled", instance="a"}', values: 1x20 }
      - { series: 'freshrecall_backup_failing{job="healthy", instance="b"}', values: 1x5 0x15 }
    alert_rule_test:
      - { alertname: FreshrecallBackupFailing, eval_time: 10m, exp_alerts: [] }
      - alertname: FreshrecallBackupFailing
        eval_time: 17m
        exp_alerts:
          - exp_labels: { severity: warning, job: troubled, instance: a }
            exp_annotations: { summary: "a cannot take backups" }

  - name: SweepFailing fires for the troubled one only, and not at once
    interval: 1m
    input_series:
      - { series: 'freshrecall_sweep_failing{job="troubled", instance="a"}', values: 1x20 }
      - { series: 'freshrecall_sweep_failing{job="healthy", instance="b"}', values: 1x5 0x15 }
    alert_rule_test:
      - { alertname: FreshrecallSweepFailing, eval_time: 5m, exp_alerts: [] }
      - alertname: FreshrecallSweepFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning, job: troubled, instance: a }
            exp_annotations: { summary: "a is not replacing lists that hold withdrawn items" }

  - name: NearCap fires for the troubled one only, and not at once
    interval: 1m
    input_series:
      - { series: 'freshrecall_rows{job="troubled", instance="a", table="items"}', values: 950x20 }
      - { series: 'freshrecall_rows_limit{job="troubled", instance="a", table="items"}', values: 1000x20 }
      - { series: 'freshrecall_rows{job="healthy", instance="b", table="users"}', values: 1000x20 }
      - { series: 'freshrecall_rows_limit{job="healthy", instance="b", table="users"}', values: 1000x20 }
      - { series: 'freshrecall_rows{job="healthy", instance="b", table="items"}', values: 850x20 }
      - { series: 'freshrecall_rows_limit{job="healthy", instance="b", table="items"}', values: 1000x20 }
    alert_rule_test:
      - { alertname: FreshrecallNearCap, eval_time: 5m, exp_alerts: [] }
      - alertname: FreshrecallNearCap
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning, job: troubled, instance: a, table: items }
            exp_annotations: { summary: "The items of a are near their cap, where eviction begins" }
