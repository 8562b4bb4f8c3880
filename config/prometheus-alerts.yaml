# Prometheus rules over the metrics of docs/metrics.md. Set the thresholds to your own service levels.
# `namespace` is Kubernetes' label, which keeps apart the fleets that share a Prometheus. It may be absent.
groups:
  - name: sluice
    rules:
      # Take this one out if the fleet scales to zero.
      - alert: SluiceNoWorkers
        expr: >-
          count by (namespace, model_name) (max_over_time(sluice_partitions[1d]))
          unless count by (namespace, model_name) (sluice_partitions > 0)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker takes the jobs of {{ $labels.model_name }}.

      - alert: SluiceStalled
        expr: >-
          sum by (namespace, model_name) (sluice_queued_jobs) > 0
          and sum by (namespace, model_name) (rate(vllm:generation_tokens_total[5m])) == 0
          and sum by (namespace, model_name) (rate(vllm:prompt_tokens_total[5m])) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Jobs wait for {{ $labels.model_name }}, but none moves. Check the broker.

      - alert: SluiceQueueIsLong
        expr: >-
          sum by (namespace, model_name) (sluice_queued_jobs{priority="interactive"})
          > sum by (namespace, model_name) (vllm:num_requests_running)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More interactive jobs wait for {{ $labels.model_name }} than run. Add workers.

      - alert: SluiceJobsFail
        expr: >-
          sum by (namespace, model_name) (rate(sluice_kafka_jobs_total{outcome="failed"}[10m]))
          / sum by (namespace, model_name) (rate(sluice_kafka_jobs_total[10m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of the jobs of {{ $labels.model_name }} fail. Read their error records.

      - alert: SluiceTakeoversGoOn
        expr: sum by (namespace, model_name) (rate(sluice_takeovers_total[5m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Workers of {{ $labels.model_name }} keep dying, joining or leaving.

      - alert: SluiceKvCacheIsShort
        expr: sum by (namespace, model_name) (rate(vllm:num_preemptions_total[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Sequences of {{ $labels.model_name }} are preempted. Enlarge the KV pool, or lower --max-num-seqs.

      - alert: SluiceRoutesBlindly
        expr: >-
          sum by (namespace, model_name) (rate(sluice_routed_jobs_total{decided_by="blind"}[5m]))
          / sum by (namespace, model_name) (rate(sluice_routed_jobs_total[5m])) > 0.5
        for: 15m
        labels: {severity: info}
        annotations:
          summary: Workers of {{ $labels.model_name }} route without Redis. Check it, if they should have one.
