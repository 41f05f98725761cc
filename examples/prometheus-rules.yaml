# Alerts on the service itself. Load them with `rule_files`. They expect the scrape job `syncward`.
# Every process reports the database's gauges alike, so those are never summed.
groups:
  - name: syncward
    rules:
      - alert: SyncwardDown
        expr: up{job="syncward"} == 0 or absent(up{job="syncward"})
        for: 2m
        labels: {severity: page}
        annotations:
          summary: A Syncward process does not answer, or its scrape token is wrong.

      - alert: SyncwardDatabaseUnreachable
        expr: syncward_database_up == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: A process cannot reach the database. Its runs wait and its API answers 503.

      - alert: SyncwardNoWorker
        expr: min(syncward_worker_heartbeat_age_seconds) > 120
        for: 2m
        labels: {severity: page}
        annotations:
          summary: No process is running syncs, so opt-outs are not carried and no alert is sent.

      - alert: SyncwardQueueStuck
        expr: max(syncward_queue_oldest_seconds) > 300
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: Runs wait over five minutes for a worker. Add a process or raise MAX_RUNS.

      - alert: SyncwardManyRunsFail
        expr: >-
          sum(increase(syncward_runs_total{status="failed"}[1h])) > 10
          and sum(rate(syncward_runs_total{status="failed"}[1h])) / sum(rate(syncward_runs_total[1h])) > 0.25
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: Over a quarter of runs fail. GET /v1/admin/runs?status=failed shows why.

      - alert: SyncwardServerErrors
        expr: >-
          sum(rate(syncward_http_requests_total{status=~"5.."}[10m]))
          / sum(rate(syncward_http_requests_total[10m])) > 0.02
        for: 10m
        labels: {severity: page}
        annotations:
          summary: Over 2% of requests end in a 5xx. Search the log for "request failed".

      - alert: SyncwardNotificationsBackedUp
        expr: max(syncward_notification_backlog{stage="first"}) > 1000
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: Notifications pile up unsent, so tenants may not have heard of their alerts.

      - alert: SyncwardSilentWorkspaces
        expr: max(syncward_open_alerts{kind="workspace_silent"}) > 0
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: No run succeeds in some workspace. GET /v1/admin/alerts?state=open names it.
