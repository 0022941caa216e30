# Prometheus alert rules for the outbox. docs/runbook.md has a section for each.
#
# Every process that watches a database reports the same gauges, so the rules take the highest.
groups:
  - name: outbox
    rules:
      - alert: OutboxLagHigh
        expr: max by (outbox) (outbox_max_lag_seconds) > 10
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The oldest pending event of {{ $labels.outbox }} has waited {{ $value | humanizeDuration }}"
          runbook: docs/runbook.md#outboxlaghigh

      - alert: OutboxBacklogGrowing
        # Even the lowest point of the last 5 minutes is well above that of the 5 before.
        expr: >
          max by (outbox) (min_over_time(outbox_pending_events[5m]))
          - max by (outbox) (min_over_time(outbox_pending_events[5m] offset 5m)) > 100
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The backlog of {{ $labels.outbox }} grew by {{ $value }} events in 5 minutes"
          runbook: docs/runbook.md#outboxbackloggrowing

      - alert: OutboxKeysHeld
        expr: max by (outbox) (outbox_relay_held_keys) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The broker does not take the next event of {{ $value }} keys of {{ $labels.outbox }}"
          runbook: docs/runbook.md#outboxkeysheld

      - alert: OutboxScheduledOverdue
        expr: max by (outbox) (outbox_scheduled_overdue_seconds) > 60
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "A scheduled event of {{ $labels.outbox }} is overdue by {{ $value | humanizeDuration }}"
          runbook: docs/runbook.md#outboxscheduledoverdue

      - alert: OutboxDeadMessages
        expr: max by (outbox) (outbox_dead_messages) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.outbox }} has {{ $value }} dead messages"
          runbook: docs/runbook.md#outboxdeadmessages

      - alert: OutboxMessagesStayParked
        # Even the lowest point of the last 15 minutes is not below that of the 15 before.
        expr: >
          max by (outbox, group) (min_over_time(outbox_parked_messages[15m]))
          >= (max by (outbox, group) (min_over_time(outbox_parked_messages[15m] offset 15m)) > 0)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Group {{ $labels.group }} has {{ $value }} parked messages or more, and they do not fall"
          runbook: docs/runbook.md#outboxmessagesstayparked

      - alert: OutboxNoLiveRelay
        # A dead relay exports nothing, so this remembers that there was one: for a day, and then for
        # as long as it fires. A service that only consumes has had none, and has nothing pending.
        expr: >
          (
            max by (outbox) (max_over_time(outbox_live_relays[1d])) > 0
            or max by (outbox) (outbox_pending_events) > 0
            or max by (outbox) (max_over_time(ALERTS{alertname="OutboxNoLiveRelay", alertstate="firing"}[1h]))
          )
          unless max by (outbox) (outbox_live_relays) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No relay is sending the events of {{ $labels.outbox }}"
          runbook: docs/runbook.md#outboxnoliverelay

      - alert: OutboxNoLiveConsumer
        # It remembers a group in the same way, until a process on its database reports its removal.
        expr: >
          (
            count by (group) (count_over_time(outbox_group_consumers[1d]))
            or max by (group) (max_over_time(ALERTS{alertname="OutboxNoLiveConsumer", alertstate="firing"}[1h]))
          )
          unless max by (group) (outbox_group_consumers) > 0
          unless min by (group) (outbox_group_removed) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No consumer is taking the events of group {{ $labels.group }}"
          runbook: docs/runbook.md#outboxnoliveconsumer

      - alert: OutboxEventsDeletedUnread
        # A restart sets the gauge to 0, so this remembers it for an hour.
        expr: max by (group) (max_over_time(outbox_topic_gaps[1h])) > 0
        labels: { severity: critical }
        annotations:
          summary: "Kafka has deleted events that group {{ $labels.group }} had not read"
          runbook: docs/runbook.md#outboxeventsdeletedunread

      - alert: OutboxTopicUnsafe
        expr: max by (group) (outbox_unsafe_topics) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} topics or streams of group {{ $labels.group }} can lose or reorder events"
          runbook: docs/runbook.md#outboxtopicunsafe

      - alert: OutboxDatabaseDown
        expr: max by (outbox) (outbox_database_up) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The database of {{ $labels.outbox }} cannot be read, so its other gauges are stale"
          runbook: docs/runbook.md#outboxdatabasedown

      - alert: OutboxConnectorDown
        expr: max by (outbox) (outbox_connector_down) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Debezium is not sending the events of {{ $labels.outbox }}"
          runbook: docs/runbook.md#outboxconnectordown

      - alert: OutboxSlotKeepsWal
        expr: max by (outbox) (outbox_slot_wal_bytes) > 2 * 1024 ^ 3
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A replication slot of {{ $labels.outbox }} keeps {{ $value | humanize1024 }}B of WAL"
          runbook: docs/runbook.md#outboxslotkeepswal

      - alert: OutboxMissingEvents
        expr: max by (outbox, group) (outbox_missing_events) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} published events never reached group {{ $labels.group }}"
          runbook: docs/runbook.md#outboxmissingevents

      - alert: OutboxAuditFailing
        expr: sum by (group) (increase(outbox_audit_failures_total[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Group {{ $labels.group }} cannot be audited"
          runbook: docs/runbook.md#outboxauditfailing

      - alert: OutboxGroupBehind
        expr: max by (outbox, group) (outbox_group_behind_seconds) > 900
        labels: { severity: warning }
        annotations:
          summary: "Group {{ $labels.group }} last caught up {{ $value | humanizeDuration }} ago"
          runbook: docs/runbook.md#outboxgroupbehind

      - alert: OutboxDeadLetters
        expr: max by (outbox, group) (outbox_dead_letters) > 0
        labels: { severity: critical }
        annotations:
          summary: "RabbitMQ has taken {{ $value }} messages away from group {{ $labels.group }}"
          runbook: docs/runbook.md#outboxdeadletters

      - alert: OutboxCopiesKept
        expr: max by (outbox, group) (outbox_kept_messages) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "Group {{ $labels.group }} keeps {{ $value }} events for a handler that is not running"
          runbook: docs/runbook.md#outboxcopieskept
