rule_files: [rules.yaml]
tests:
  - name: a healthy node, beside another target that is down, raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="r", instance="a"}', values: 1x30}
      - {series: 'up{job="other", instance="b"}', values: 0x30}
      - {series: 'ratewatch_build_info{job="r", instance="a"}', values: 1x30}
      - {series: 'ratewatch_envoy_connections{job="r", instance="a"}', values: 2x30}
      - {series: 'ratewatch_config_ok{job="r", instance="a"}', values: 1x30}
      - {series: 'ratewatch_deliveries_total{job="r", state="accepted"}', values: 0+9x30}
      - {series: 'ratewatch_delivery_oldest_age_seconds{job="r", channel="c", lane="bulk"}', values: 9000x30}
      - {series: 'ratewatch_lane_paused{job="r", lane="bulk"}', values: 1x30}
      - {series: 'ratewatch_notices{job="r", code="rule_idle"}', values: 1x30}
      - {series: 'ratewatch_notices{job="r", code="keyless_route"}', values: 1x30}
      # One short restart.
      - {series: 'envoy_http_ext_proc_failure_mode_allowed{job="e", instance="e"}', values: 0x9 500x20}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[30m])', eval_time: 30m, exp_samples: []}

  - name: a dead node is reported from both sides
    interval: 1m
    input_series:
      - {series: 'up{job="r", instance="a"}', values: 1 0x30}
      - {series: 'ratewatch_build_info{job="r", instance="a"}', values: 1 stale}
      - {series: 'envoy_http_ext_proc_failure_mode_allowed{job="e", instance="e"}', values: 0+600x30}
      - {series: 'envoy_cluster_upstream_cx_connect_fail{envoy_cluster_name="ratewatch"}', values: 0+5x30}
    alert_rule_test:
      - alertname: RatewatchMissesRequests
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: e, instance: e}
            exp_annotations: {summary: Envoy at e passes 10 requests a second without showing them to ratewatch.}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 10m, exp_samples: [{labels: "{}", value: 4}]}

  - name: each other rule fires on its fault
    interval: 1m
    input_series:
      - {series: ratewatch_build_info, values: 1x30}
      - {series: ratewatch_envoy_connections, values: 0x30}
      - {series: ratewatch_late_counts_total, values: 0+1x30}
      - {series: ratewatch_notices, values: 1x30}
      - {series: ratewatch_config_ok, values: 0x30}
      - {series: ratewatch_busy_evictions_total, values: 0+1x30}
      - {series: ratewatch_alerts_overflowed_total, values: 0+1x30}
      - {series: ratewatch_alert_store_failures_total, values: 0+1x30}
      - {series: 'ratewatch_delivery_oldest_age_seconds{lane="critical"}', values: 90x30}
      - {series: 'ratewatch_delivery_oldest_age_seconds{lane="bulk"}', values: 9000x30}
      - {series: 'ratewatch_deliveries_total{state="failed"}', values: 0+1x30}
      - {series: ratewatch_fleet_degraded, values: 1x30}
      - {series: ratewatch_envoy_clock_skew_seconds, values: 2x30}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 25m, exp_samples: [{labels: "{}", value: 12}]}
