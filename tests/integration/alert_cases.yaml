# For `promtool test rules`. Each model has one kind of trouble, but for "well", which must raise nothing.
rule_files: [../../config/prometheus-alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'sluice_partitions{model_name="well"}', values: 8x30}
      - {series: 'sluice_queued_jobs{model_name="well",priority="interactive"}', values: 2x30}
      - {series: 'sluice_queued_jobs{model_name="well",priority="batch"}', values: 9000x30}
      - {series: 'vllm:num_requests_running{model_name="well"}', values: 64x30}
      - {series: 'vllm:generation_tokens_total{model_name="well"}', values: 0+900x30}
      - {series: 'vllm:prompt_tokens_total{model_name="well"}', values: 0x30}
      - {series: 'sluice_kafka_jobs_total{model_name="well",outcome="done"}', values: 0+100x30}
      - {series: 'sluice_kafka_jobs_total{model_name="well",outcome="failed"}', values: 0+1x30}
      - {series: 'sluice_takeovers_total{model_name="well"}', values: 0x25 50x4}

      - {series: 'sluice_partitions{model_name="gone"}', values: 8x10 stale}
      - {series: 'sluice_partitions{model_name="gone",namespace="another"}', values: 8x30}
      - {series: 'sluice_queued_jobs{model_name="stuck",priority="batch"}', values: 5x30}
      - {series: 'vllm:generation_tokens_total{model_name="stuck"}', values: 70x30}
      - {series: 'vllm:prompt_tokens_total{model_name="stuck"}', values: 70x30}
      - {series: 'sluice_queued_jobs{model_name="busy",priority="interactive"}', values: 200x30}
      - {series: 'vllm:num_requests_running{model_name="busy"}', values: 64x30}
      - {series: 'sluice_kafka_jobs_total{model_name="failing",outcome="done"}', values: 0+9x30}
      - {series: 'sluice_kafka_jobs_total{model_name="failing",outcome="failed"}', values: 0+1x30}
      - {series: 'sluice_takeovers_total{model_name="crashing"}', values: 0+3x30}
      - {series: 'vllm:num_preemptions_total{model_name="cramped"}', values: 0+30x30}
      - {series: 'sluice_routed_jobs_total{model_name="blind",decided_by="blind"}', values: 0+30x30}
    promql_expr_test:
      - expr: count by (alertname, model_name) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="SluiceNoWorkers",model_name="gone"}', value: 1}
          - {labels: '{alertname="SluiceStalled",model_name="stuck"}', value: 1}
          - {labels: '{alertname="SluiceQueueIsLong",model_name="busy"}', value: 1}
          - {labels: '{alertname="SluiceJobsFail",model_name="failing"}', value: 1}
          - {labels: '{alertname="SluiceTakeoversGoOn",model_name="crashing"}', value: 1}
          - {labels: '{alertname="SluiceKvCacheIsShort",model_name="cramped"}', value: 1}
          - {labels: '{alertname="SluiceRoutesBlindly",model_name="blind"}', value: 1}
