# Prometheus rules for ratewatch's own health. Send them by a way that does not depend on ratewatch.
groups:
  - name: ratewatch
    rules:
      - alert: RatewatchDown
        # A target that has been ratewatch, whatever its job is called.
        expr: up == 0 and on (job, instance) last_over_time(ratewatch_build_info[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "ratewatch at {{ $labels.instance }} does not answer."

      - alert: RatewatchAbsent
        expr: absent(ratewatch_build_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus finds no ratewatch at all.

      - alert: RatewatchHasNoEnvoy
        expr: sum by (job) (ratewatch_envoy_connections) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No Envoy is connected, so no rule can fire.

      - alert: RatewatchMissesRequests
        expr: |
          sum by (job, instance) (
            rate(envoy_http_ext_proc_failure_mode_allowed[2m]) > 0
            or rate(envoy_access_logs_grpc_access_log_logs_dropped[2m]) > 0
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Envoy at {{ $labels.instance }} passes {{ $value | humanize }} requests a second without showing them to ratewatch."

      - alert: RatewatchUnreachable
        # Access log entries for a dead server vanish without being counted as dropped.
        expr: |
          rate(envoy_cluster_upstream_cx_connect_fail{envoy_cluster_name=~".*ratewatch.*"}[2m]) > 0
          or rate(envoy_cluster_upstream_cx_none_healthy{envoy_cluster_name=~".*ratewatch.*"}[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Envoy at {{ $labels.instance }} cannot connect to ratewatch."

      - alert: RatewatchLosesInput
        expr: rate(ratewatch_intake_faults_total[5m]) > 0 or rate(ratewatch_late_counts_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "ratewatch at {{ $labels.instance }} keeps getting messages that are unusable or too late to count."

      - alert: RatewatchNeedsAttention
        # Left out: what lasts for ever on a healthy node, such as a health check's route, and what has its own alert.
        expr: ratewatch_notices{code!~"rule_idle|keyless_route|reload_failed|too_many_alerts|degraded"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "ratewatch at {{ $labels.instance }} reports {{ $labels.code }}. Its console says what to do."

      - alert: RatewatchConfigRefused
        expr: ratewatch_config_ok == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "ratewatch at {{ $labels.instance }} runs on its old configuration, and could not start on the new one."

      - alert: RatewatchForgetsBusySubjects
        expr: increase(ratewatch_busy_evictions_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Subjects per {{ $labels.per }} were evicted halfway to a threshold. Raise max_subjects."

      - alert: RatewatchTooManyOpenAlerts
        expr: increase(ratewatch_alerts_overflowed_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Breaches found max_open_alerts reached, and raised no alert.

      - alert: RatewatchDatabaseFailing
        expr: rate(ratewatch_alert_store_failures_total[2m]) > 0 or rate(ratewatch_delivery_database_errors_total[2m]) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "ratewatch at {{ $labels.instance }} cannot use its database, so alerts reach only its log."

      - alert: RatewatchCriticalDeliveryLate
        expr: max by (job, channel) (ratewatch_delivery_oldest_age_seconds{lane="critical"}) > 60
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A critical delivery by {{ $labels.channel }} has waited {{ $value | humanizeDuration }}."

      - alert: RatewatchDeliveryLate
        expr: |
          max by (job, channel, lane) (ratewatch_delivery_oldest_age_seconds{lane="bulk"}) > 1800
          unless on (job, lane) ratewatch_lane_paused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A bulk delivery by {{ $labels.channel }} has waited {{ $value | humanizeDuration }}."

      - alert: RatewatchDeliveriesLost
        expr: sum by (job, channel, state) (increase(ratewatch_deliveries_total{state=~"failed|unknown|expired|dropped"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Deliveries by {{ $labels.channel }} ended as {{ $labels.state }}. `ratewatch deliveries` says why."

      - alert: RatewatchCutOffFromFleet
        expr: ratewatch_fleet_degraded == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "ratewatch at {{ $labels.instance }} judges only its own share of the traffic."

      - alert: RatewatchClocksDisagree
        expr: ratewatch_envoy_clock_skew_seconds > 0.1 or ratewatch_fleet_clock_uncertainty_seconds > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Clocks around {{ $labels.instance }} differ by up to {{ $value | humanizeDuration }}, which blurs short windows."
