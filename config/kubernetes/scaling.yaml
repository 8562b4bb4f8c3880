apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: sluice-worker
spec:
  scaleTargetRef: {name: sluice-worker}
  minReplicaCount: 0
  # At most --partitions.
  maxReplicaCount: 8
  pollingInterval: 10
  cooldownPeriod: 600
  # The first worker creates the topics that the triggers read.
  initialCooldownPeriod: 1800
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # Each change pauses all of the model's streams for a moment, and a new worker takes time to load.
        scaleUp:
          stabilizationWindowSeconds: 30
        scaleDown:
          stabilizationWindowSeconds: 600
  triggers:
    # How many workers: one for each --max-num-seqs of queued and running jobs. KEDA's Redis scaler cannot do
    # this, since of the hash llm:queue-depth it reads only the number of fields.
    - type: prometheus
      name: queue-depth
      metadata:
        serverAddress: http://prometheus.monitoring.svc:9090
        # `namespace` is the one in Kubernetes that these pods run in.
        query: >-
          sum(sluice_queued_jobs{namespace="default",model_name="smol"})
          + sum(vllm:num_requests_running{namespace="default",model_name="smol"})
        threshold: "64"

    # Whether any: with no worker there are no metrics. The threshold is so high that these ask for only one.
    - type: kafka
      name: unread-requests
      metadata:
        bootstrapServers: kafka.kafka.svc:9092
        consumerGroup: llm.intake
        topic: llm.requests
        offsetResetPolicy: earliest
        lagThreshold: "1000000000"
    # Jobs that the last worker left unfinished, or that a worker of another model forwarded.
    - type: kafka
      name: unfinished-jobs
      metadata:
        bootstrapServers: kafka.kafka.svc:9092
        consumerGroup: llm.work.smol-ec2b18d8ea944f24
        topic: llm.work.smol-ec2b18d8ea944f24
        offsetResetPolicy: earliest
        lagThreshold: "1000000000"
    - type: kafka
      name: unfinished-batch-jobs
      metadata:
        bootstrapServers: kafka.kafka.svc:9092
        consumerGroup: llm.work.smol-ec2b18d8ea944f24
        topic: llm.batch.smol-ec2b18d8ea944f24
        offsetResetPolicy: earliest
        lagThreshold: "1000000000"
