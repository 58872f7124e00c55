# Prometheus rules for hotrow. Scrape the servers under the job name "hotrow".
# docs/failures.md has more on each remedy.
groups:
  - name: hotrow-records
    rules:
      - record: hotrow:tier_hit_ratio:rate5m
        expr: >-
          rate(hotrow_looked_up_keys_total[5m])
          / ignoring (tier) group_left sum without (tier) (rate(hotrow_looked_up_keys_total[5m]))
      - record: hotrow:cache_hit_ratio:rate5m
        expr: >-
          rate(hotrow_cache_hits_total[5m])
          / (rate(hotrow_cache_hits_total[5m]) + rate(hotrow_cache_misses_total[5m]))

  - name: hotrow-servers
    rules:
      - alert: HotrowServerDown
        expr: up{job="hotrow"} == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is dead, frozen or cut off. Start it, or mend the network."
      - alert: HotrowServerNotReady
        expr: hotrow_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs, but takes no calls. Its /readyz says why."
      - alert: HotrowDiskFailing
        expr: hotrow_store_problems > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The disk of {{ $labels.instance }} is full, fails or hangs. Mend it, or drain the node."
      - alert: HotrowDiskFillingUp
        expr: >-
          hotrow_disk_free_bytes < 0.1 * hotrow_disk_size_bytes
          or hotrow_disk_free_bytes < ignoring (tier) hotrow_tier_bytes{tier="ssd"} / 2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is running out of room to merge. Free space, or add a node."
      - alert: HotrowWritesSlow
        expr: histogram_quantile(0.9, rate(hotrow_call_duration_seconds_bucket{method="writeRows"}[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Writes to {{ $labels.instance }} take over a second. Its disk or a backup's is slow."
      - alert: HotrowDataCorrupt
        expr: increase(hotrow_call_failures_total{code="DATA_LOSS"}[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has read a damaged file. Run `hotrow verify`, and verify the checkpoints."
      - alert: HotrowOverloaded
        expr: rate(hotrow_refused_calls_total[5m]) + rate(hotrow_dropped_calls_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses or drops calls. Add nodes, or raise its limits."
      - alert: HotrowCertificateExpiring
        expr: last_over_time(hotrow_certificate_expiry_timestamp_seconds[1d]) - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} ends within two weeks. Renew it, and send SIGHUP."
      - alert: HotrowClientsDenied
        expr: rate(hotrow_denied_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps denying clients ({{ $labels.cause }}). Its log names them."

  - name: hotrow-cluster
    rules:
      - alert: HotrowPeerUnreachable
        expr: hotrow_peer_up == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach node {{ $labels.peer }}. Start that, or mend the network."
      - alert: HotrowShardsDown
        expr: hotrow_cluster_shards{state="down"} > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} sees shards that nobody serves. `hotrow status` names the node to start, or asks for `recover`."
      - alert: HotrowTooFewCopiesToWrite
        expr: hotrow_cluster_shards{state="below_min_copies"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} sees shards that refuse writes. Start the node that is down, or `hotrow remove` it."
      - alert: HotrowShardsUnderReplicated
        expr: hotrow_cluster_shards{state="under_replicated"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} sees shards that lack a copy. Start or add a node."
      - alert: HotrowReplicaBehind
        expr: hotrow_replica_lag_entries > 1000 and deriv(hotrow_replica_lag_entries[15m]) >= 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not catch up. Look at its disk and its network."
      - alert: HotrowMovesStuck
        expr: hotrow_cluster_shards{state="moving"} > 0 and ignoring (state) changes(hotrow_map_version[1h]) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has seen no move finish for an hour. See `hotrow status --shards`."
      - alert: HotrowEtcdDown
        expr: hotrow_etcd_up == 0 and hotrow_map_lost == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use etcd, or it is full, so no shard can fail over. See `hotrow status`."
      - alert: HotrowMapLost
        expr: hotrow_map_lost == 1
        labels: {severity: critical}
        annotations:
          summary: "etcd has lost the map of {{ $labels.instance }}. Start all nodes, then `hotrow recover`."
      - alert: HotrowClusterUnhealthy
        expr: hotrow_cluster_problems > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} reports a lasting problem, such as a nearly full etcd or two servers of one name. See `hotrow status`."

  - name: hotrow-workers
    rules:
      - alert: HotrowWorkerCutOff
        expr: hotrow_cache_fresh_shards < hotrow_cache_shards
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Cache {{ $labels.cache }} on {{ $labels.instance }} does not hear from some nodes. Mend the network."
