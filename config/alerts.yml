# Prometheus's alert rules for tensorstashd. They expect its scrape job to be called "tensorstash".
groups:
  - name: tensorstash
    rules:
      - alert: TensorstashDown
        expr: up{job="tensorstash"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: TensorstashRestarting
        expr: resets(tensorstash_uptime_seconds[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has restarted {{ $value }} times in half an hour."

      - alert: TensorstashDamage
        expr: tensorstash_unreadable_versions > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has damaged versions. Run tensorstash verify."

      - alert: TensorstashWritesFailing
        expr: increase(tensorstash_write_failures_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The disk of {{ $labels.instance }} fails writes."

      # Caches may fill all the room there is, so these two leave out what can be evicted.
      - alert: TensorstashNearItsLimit
        expr: (tensorstash_disk_bytes - tensorstash_evictable_bytes) / tensorstash_limit_bytes > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Kept datasets take {{ $value | humanizePercentage }} of the limit of {{ $labels.instance }}."

      - alert: TensorstashDiskNearlyFull
        expr: >
          tensorstash_free_bytes + tensorstash_evictable_bytes - tensorstash_reserve_bytes
          < 0.1 * (tensorstash_disk_bytes + tensorstash_free_bytes - tensorstash_reserve_bytes)
          or tensorstash_free_bytes + tensorstash_evictable_bytes < tensorstash_reserve_bytes
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} has little room left for kept datasets."

      - alert: TensorstashUserNearQuota
        expr: tensorstash_users_near_quota > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Users of {{ $labels.instance }} are near their quota. As an admin, tensorstash status shows who."

      - alert: TensorstashRemoteFailing
        expr: increase(tensorstash_remote_failures_total[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps failing to use its remote."

      - alert: TensorstashAccessRefusals
        expr: increase(tensorstash_access_refusals_total[10m]) > 100
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} refuses many requests. A job may hold a revoked token."
