# For `promtool test rules`. In each test, instance "a" is in trouble and "b" is not.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{instance="a", job="tensorstash"}', values: 1 1 0x20}
      - {series: 'up{instance="b", job="tensorstash"}', values: 1 1 0 1x20}
    alert_rule_test:
      - alertname: TensorstashDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical, job: tensorstash}
            exp_annotations:
              summary: a does not answer.

  - interval: 1m
    input_series:
      - {series: 'tensorstash_uptime_seconds{instance="a"}', values: 60 5 65 5 65 5 65+60x10}
      - {series: 'tensorstash_uptime_seconds{instance="b"}', values: 60 5+60x15}
    alert_rule_test:
      - alertname: TensorstashRestarting
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: a has restarted 3 times in half an hour.

  - interval: 1m
    input_series:
      - {series: 'tensorstash_unreadable_versions{instance="a"}', values: 1x5}
      - {series: 'tensorstash_unreadable_versions{instance="b"}', values: 0x5}
    alert_rule_test:
      - alertname: TensorstashDamage
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: a has damaged versions. Run tensorstash verify.

  - interval: 1m
    input_series:
      - {series: 'tensorstash_write_failures_total{instance="a"}', values: 0x15 1x5}
      - {series: 'tensorstash_write_failures_total{instance="b"}', values: 0 1x20}
    alert_rule_test:
      - alertname: TensorstashWritesFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: The disk of a fails writes.

  - interval: 1m
    input_series:
      - {series: 'tensorstash_disk_bytes{instance="a"}', values: 100x20}
      - {series: 'tensorstash_disk_bytes{instance="b"}', values: 100x20}
      - {series: 'tensorstash_evictable_bytes{instance="a"}', values: 5x20}
      - {series: 'tensorstash_evictable_bytes{instance="b"}', values: 50x20}
      - {series: 'tensorstash_limit_bytes{instance="a"}', values: 100x20}
      - {series: 'tensorstash_limit_bytes{instance="b"}', values: 100x20}
    alert_rule_test:
      - alertname: TensorstashNearItsLimit
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: Kept datasets take 95% of the limit of a.

  - interval: 1m
    input_series:
      - {series: 'tensorstash_disk_bytes{instance="a"}', values: 100x20}
      - {series: 'tensorstash_disk_bytes{instance="b"}', values: 100x20}
      - {series: 'tensorstash_evictable_bytes{instance="a"}', values: 0x20}
      - {series: 'tensorstash_evictable_bytes{instance="b"}', values: 50x20}
      - {series: 'tensorstash_free_bytes{instance="a"}', values: 15x20}
      - {series: 'tensorstash_free_bytes{instance="b"}', values: 10x20}
      - {series: 'tensorstash_reserve_bytes{instance="a"}', values: 10x20}
      - {series: 'tensorstash_reserve_bytes{instance="b"}', values: 10x20}
    alert_rule_test:
      - alertname: TensorstashDiskNearlyFull
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: The disk of a has little room left for kept datasets.

  - interval: 1m
    input_series:
      - {series: 'tensorstash_users_near_quota{instance="a"}', values: 1x70}
      - {series: 'tensorstash_users_near_quota{instance="b"}', values: 0x40 1x30}
    alert_rule_test:
      - alertname: TensorstashUserNearQuota
        eval_time: 70m
        exp_alerts:
          - exp_labels: {instance: a, severity: info}
            exp_annotations:
              summary: Users of a are near their quota. As an admin, tensorstash status shows who.

  - interval: 1m
    input_series:
      - {series: 'tensorstash_remote_failures_total{instance="a"}', values: 0+1x25}
      - {series: 'tensorstash_remote_failures_total{instance="b"}', values: 0x18 3x7}
    alert_rule_test:
      - alertname: TensorstashRemoteFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: a keeps failing to use its remote.

  - interval: 1m
    input_series:
      - {series: 'tensorstash_access_refusals_total{instance="a"}', values: 0+60x10}
      - {series: 'tensorstash_access_refusals_total{instance="b"}', values: 0+1x10}
    alert_rule_test:
      - alertname: TensorstashAccessRefusals
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: a, severity: info}
            exp_annotations:
              summary: a refuses many requests. A job may hold a revoked token.
