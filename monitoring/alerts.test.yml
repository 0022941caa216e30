# promtool test rules monitoring/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a busy service with spikes, a restart and a consuming neighbour raises nothing
    interval: 1m
    input_series:
      - { series: 'outbox_max_lag_seconds{outbox="orders"}', values: "0x10 25 0 9x30" }
      - { series: 'outbox_pending_events{outbox="orders"}', values: "5x10 9000 4000 5x10 20000 40x20" }
      - { series: 'outbox_relay_held_keys{outbox="orders"}', values: "0x10 3 3 0x30" }
      - { series: 'outbox_dead_messages{outbox="orders"}', values: "0x40" }
      - { series: 'outbox_database_up{outbox="orders",instance="a"}', values: "1x40" }
      - { series: 'outbox_database_up{outbox="orders",instance="b"}', values: "0x40" }
      - { series: 'outbox_live_relays{outbox="orders",instance="a"}', values: "1x10 stale" }
      - { series: 'outbox_live_relays{outbox="orders",instance="b"}', values: "_x12 1x30" }
      - { series: 'outbox_live_relays{outbox="mailer"}', values: "0x40" }
      - { series: 'outbox_pending_events{outbox="mailer"}', values: "0x40" }
      - { series: 'outbox_group_consumers{group="mailer"}', values: "1x10 0 2x30" }
      - { series: 'outbox_parked_messages{outbox="mailer",group="mailer"}', values: "0x5 40x20 0x20" }
      - { series: 'outbox_topic_gaps{group="mailer"}', values: "0x40" }
      - { series: 'outbox_unsafe_topics{group="mailer"}', values: "0x40" }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[40m])', eval_time: 40m, exp_samples: [] }

  - name: lag over 10 s, as two relays report it
    interval: 1m
    input_series:
      - { series: 'outbox_max_lag_seconds{outbox="orders",instance="a"}', values: "0 11 71 131 0" }
      - { series: 'outbox_max_lag_seconds{outbox="orders",instance="b"}', values: "0 11 70 130 0" }
    alert_rule_test:
      - { alertname: OutboxLagHigh, eval_time: 1m, exp_alerts: [] }
      - alertname: OutboxLagHigh
        eval_time: 2m
        exp_alerts:
          - exp_labels: { outbox: orders, severity: critical }
            exp_annotations:
              summary: The oldest pending event of orders has waited 1m 11s
              runbook: docs/runbook.md#outboxlaghigh
      - { alertname: OutboxLagHigh, eval_time: 4m, exp_alerts: [] }

  - name: a backlog that grows, and then drains
    interval: 1m
    input_series:
      - { series: 'outbox_pending_events{outbox="orders"}', values: "0+100x30 2900-100x20" }
    alert_rule_test:
      - alertname: OutboxBacklogGrowing
        eval_time: 25m
        exp_alerts:
          - exp_labels: { outbox: orders, severity: warning }
            exp_annotations:
              summary: The backlog of orders grew by 500 events in 5 minutes
              runbook: docs/runbook.md#outboxbackloggrowing
      - { alertname: OutboxBacklogGrowing, eval_time: 40m, exp_alerts: [] }

  - name: held keys, dead messages and a database that is down
    interval: 1m
    input_series:
      - { series: 'outbox_relay_held_keys{outbox="orders"}', values: "3x10" }
      - { series: 'outbox_dead_messages{outbox="inventory"}', values: "0 2x10" }
      - { series: 'outbox_database_up{outbox="shipping"}', values: "1 0x10" }
    alert_rule_test:
      - alertname: OutboxKeysHeld
        eval_time: 5m
        exp_alerts:
          - exp_labels: { outbox: orders, severity: warning }
            exp_annotations:
              summary: The broker does not take the next event of 3 keys of orders
              runbook: docs/runbook.md#outboxkeysheld
      - alertname: OutboxDeadMessages
        eval_time: 1m
        exp_alerts:
          - exp_labels: { outbox: inventory, severity: critical }
            exp_annotations:
              summary: inventory has 2 dead messages
              runbook: docs/runbook.md#outboxdeadmessages
      - alertname: OutboxDatabaseDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: { outbox: shipping, severity: critical }
            exp_annotations:
              summary: The database of shipping cannot be read, so its other gauges are stale
              runbook: docs/runbook.md#outboxdatabasedown

  - name: a relay that died with its metrics, and one that never ran
    interval: 1m
    input_series:
      - { series: 'outbox_live_relays{outbox="orders"}', values: "1x3 stale" }
      - { series: 'outbox_live_relays{outbox="billing"}', values: "0x1800" }
      - { series: 'outbox_pending_events{outbox="billing"}', values: "7x1800" }
    alert_rule_test:
      - alertname: OutboxNoLiveRelay
        eval_time: 30h
        exp_alerts:
          - exp_labels: { outbox: orders, severity: critical }
            exp_annotations:
              summary: No relay is sending the events of orders
              runbook: docs/runbook.md#outboxnoliverelay
          - exp_labels: { outbox: billing, severity: critical }
            exp_annotations:
              summary: No relay is sending the events of billing
              runbook: docs/runbook.md#outboxnoliverelay

  - name: a consumer that died with its metrics, one that lost the broker, one that is removed and one that returns
    interval: 1m
    input_series:
      - { series: 'outbox_group_consumers{group="inventory"}', values: "1x3 stale" }
      - { series: 'outbox_group_consumers{group="shipping"}', values: "1x3 0x1800" }
      - { series: 'outbox_group_consumers{group="retired"}', values: "1x3 stale" }
      - { series: 'outbox_group_removed{outbox="shop",group="retired"}', values: "0x1600 1x200" }
      - { series: 'outbox_group_consumers{group="returned"}', values: "1x3 stale _x1600 1x200" }
    alert_rule_test:
      - alertname: OutboxNoLiveConsumer
        eval_time: 30h
        exp_alerts:
          - exp_labels: { group: inventory, severity: critical }
            exp_annotations:
              summary: No consumer is taking the events of group inventory
              runbook: docs/runbook.md#outboxnoliveconsumer
          - exp_labels: { group: shipping, severity: critical }
            exp_annotations:
              summary: No consumer is taking the events of group shipping
              runbook: docs/runbook.md#outboxnoliveconsumer

  - name: a consumer that finds a gap as it starts and is restarted, and a compacted topic
    interval: 1m
    input_series:
      - { series: 'outbox_topic_gaps{group="stock"}', values: "2 0x70" }
      - { series: 'outbox_unsafe_topics{group="stock"}', values: "0 1 1 0x10" }
    alert_rule_test:
      - alertname: OutboxEventsDeletedUnread
        eval_time: 30m
        exp_alerts:
          - exp_labels: { group: stock, severity: critical }
            exp_annotations:
              summary: Kafka has deleted events that group stock had not read
              runbook: docs/runbook.md#outboxeventsdeletedunread
      - { alertname: OutboxEventsDeletedUnread, eval_time: 65m, exp_alerts: [] }
      - alertname: OutboxTopicUnsafe
        eval_time: 2m
        exp_alerts:
          - exp_labels: { group: stock, severity: warning }
            exp_annotations:
              summary: 1 topics or streams of group stock can lose or reorder events
              runbook: docs/runbook.md#outboxtopicunsafe
      - { alertname: OutboxTopicUnsafe, eval_time: 4m, exp_alerts: [] }

  - name: a connector that restarts, then dies, and the WAL that it keeps
    interval: 1m
    input_series:
      - { series: 'outbox_connector_down{outbox="orders"}', values: "0 1 0 1x10" }
      - { series: 'outbox_slot_wal_bytes{outbox="orders"}', values: "1000x4 3221225472x10" }
    alert_rule_test:
      - { alertname: OutboxConnectorDown, eval_time: 2m, exp_alerts: [] }
      - alertname: OutboxConnectorDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { outbox: orders, severity: critical }
            exp_annotations:
              summary: Debezium is not sending the events of orders
              runbook: docs/runbook.md#outboxconnectordown
      - { alertname: OutboxSlotKeepsWal, eval_time: 7m, exp_alerts: [] }
      - alertname: OutboxSlotKeepsWal
        eval_time: 11m
        exp_alerts:
          - exp_labels: { outbox: orders, severity: warning }
            exp_annotations:
              summary: A replication slot of orders keeps 3GiB of WAL
              runbook: docs/runbook.md#outboxslotkeepswal

  - name: a group that loses events, falls behind, lacks a handler and cannot be audited
    interval: 1m
    input_series:
      - { series: 'outbox_missing_events{outbox="stock",group="stock"}', values: "0 7 7 0x70" }
      - { series: 'outbox_dead_letters{outbox="stock",group="stock"}', values: "0 2 2 0x70" }
      - { series: 'outbox_group_behind_seconds{outbox="stock",group="stock"}', values: "0+60x70" }
      - { series: 'outbox_kept_messages{outbox="stock",group="stock"}', values: "5x70" }
      - { series: 'outbox_audit_failures_total{group="stock"}', values: "0+2x70" }
    alert_rule_test:
      - alertname: OutboxMissingEvents
        eval_time: 1m
        exp_alerts:
          - exp_labels: { outbox: stock, group: stock, severity: critical }
            exp_annotations:
              summary: 7 published events never reached group stock
              runbook: docs/runbook.md#outboxmissingevents
      - { alertname: OutboxMissingEvents, eval_time: 3m, exp_alerts: [] }
      - alertname: OutboxDeadLetters
        eval_time: 1m
        exp_alerts:
          - exp_labels: { outbox: stock, group: stock, severity: critical }
            exp_annotations:
              summary: RabbitMQ has taken 2 messages away from group stock
              runbook: docs/runbook.md#outboxdeadletters
      - { alertname: OutboxGroupBehind, eval_time: 15m, exp_alerts: [] }
      - alertname: OutboxGroupBehind
        eval_time: 16m
        exp_alerts:
          - exp_labels: { outbox: stock, group: stock, severity: warning }
            exp_annotations:
              summary: Group stock last caught up 16m 0s ago
              runbook: docs/runbook.md#outboxgroupbehind
      - { alertname: OutboxCopiesKept, eval_time: 59m, exp_alerts: [] }
      - alertname: OutboxCopiesKept
        eval_time: 61m
        exp_alerts:
          - exp_labels: { outbox: stock, group: stock, severity: warning }
            exp_annotations:
              summary: Group stock keeps 5 events for a handler that is not running
              runbook: docs/runbook.md#outboxcopieskept
      - { alertname: OutboxAuditFailing, eval_time: 10m, exp_alerts: [] }
      - alertname: OutboxAuditFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { group: stock, severity: warning }
            exp_annotations:
              summary: Group stock cannot be audited
              runbook: docs/runbook.md#outboxauditfailing

  - name: parked messages that grow, stay for a day, and then drain
    interval: 1m
    input_series:
      - { series: 'outbox_parked_messages{outbox="stock",group="stock"}', values: "0+10x60 600x1440 590-10x58" }
    alert_rule_test:
      - alertname: OutboxMessagesStayParked
        eval_time: 25h
        exp_alerts:
          - exp_labels: { outbox: stock, group: stock, severity: warning }
            exp_annotations:
              summary: Group stock has 600 parked messages or more, and they do not fall
              runbook: docs/runbook.md#outboxmessagesstayparked
      - { alertname: OutboxMessagesStayParked, eval_time: 25h10m, exp_alerts: [] }
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 50m
        exp_samples: [{ labels: "{}", value: 1 }]

  - name: a burst of scheduled events passes, and one that stays does not
    interval: 1m
    input_series:
      - { series: 'outbox_scheduled_overdue_seconds{outbox="billing"}', values: "0 70 0 0 30+60x10" }
    alert_rule_test:
      - { alertname: OutboxScheduledOverdue, eval_time: 3m, exp_alerts: [] }
      - alertname: OutboxScheduledOverdue
        eval_time: 7m
        exp_alerts:
          - exp_labels: { outbox: billing, severity: critical }
            exp_annotations:
              summary: A scheduled event of billing is overdue by 3m 30s
              runbook: docs/runbook.md#outboxscheduledoverdue
